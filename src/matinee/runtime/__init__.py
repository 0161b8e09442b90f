"""Where code runs: devices, the compile cache, processes and Ray."""
