"""Other libraries' environments behind `VectorEnvironment`, and compiled ones behind Gymnasium's API."""
