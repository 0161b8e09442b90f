"""A short, seeded look at an environment before training, to check what would otherwise be a guess.

It never raises for a fault of the environment's. Training meets that too, and reports it with its step.
"""
