"""One timing of Matinee: `side_matinee.py WORKLOAD`."""

import sys

from workloads import WORKLOADS, report

import matinee as mt

workload = WORKLOADS[sys.argv[1]]
config = getattr(mt, workload.algorithm.upper())(**workload.settings)
backend = "compiled" if workload.compiled else "gymnasium"
mt.train(config, workload.env, steps=1, backend=backend)  # compiles

# The whole call is timed: making environments and networks, normalising, logging and checks.
report(lambda: mt.train(config, workload.env, steps=workload.steps["matinee"], backend=backend).steps)
