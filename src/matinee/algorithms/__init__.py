"""The algorithms: one file each, as pure functions over a declared state."""
