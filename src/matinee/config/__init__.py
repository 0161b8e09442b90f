"""Frozen configs and presets. Nothing here imports JAX."""
