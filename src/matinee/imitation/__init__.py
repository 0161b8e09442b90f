"""Learning to act as a teacher does: a function, a policy or a log."""
