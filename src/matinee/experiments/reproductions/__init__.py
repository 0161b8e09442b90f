"""Known experiments, which `matinee reproduce` runs."""
