"""The built-in simulators, written in JAX."""
