"""The compiled-environment protocol, the built-ins, and adapters to outside environments."""
