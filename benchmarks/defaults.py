"""How much of the gap from a poor policy to a good one the defaults close on home-made simulators.

python benchmarks/defaults.py [SEEDS]
"""

import sys
from pathlib import Path

import matinee as mt

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import messy
import plants

for simulators, gap_closed in ((plants.PLANTS, plants.gap_closed), (messy.MESSY, messy.gap_closed)):
    for name, simulator in simulators.items():
        cells = []
        for config in (mt.PPO(steps=200_000), mt.SAC(steps=30_000)):
            try:
                runs = mt.sweep(config, simulator, seeds=int(sys.argv[1]) if sys.argv[1:] else 3).runs
            except mt.UsageError:  # SAC needs real bounds
                runs = []
            cells.append(", ".join(f"{gap_closed(run.policy, simulator):.0%}" for run in runs))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
