"""The command line: parsing arguments and printing. JAX is imported only once a command runs."""
