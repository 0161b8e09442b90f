"""Experience replay: the buffer, how it is sampled, and when updates are due."""
