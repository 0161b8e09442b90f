"""A reimplementation of Unity's Reacher task. docs/reacher.md says how faithful it is."""
