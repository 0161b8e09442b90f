"""How much of the gap from a poor policy to a good one the defaults close on home-made simulators.

python benchmarks/defaults.py [SEEDS]
"""

import sys
from pathlib import Path

import matinee as mt

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import messy
import plants

seeds = int(sys.argv[1]) if sys.argv[1:] else 3


def cell(algorithm, steps, simulator, gap_closed):
    runs = mt.sweep(algorithm, simulator, steps=steps, seeds=seeds).runs
    return ", ".join(f"{gap_closed(run.policy, simulator):.0%}" for run in runs)


for name, plant in plants.PLANTS.items():  # suite.py has `auto` on these
    print(f"| {name} | {cell('ppo', 200_000, plant, plants.gap_closed)} | |", flush=True)
for name, simulator in messy.MESSY.items():
    cells = (cell(*each, simulator, messy.gap_closed) for each in (("ppo", 200_000), ("auto", 15_000)))
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
