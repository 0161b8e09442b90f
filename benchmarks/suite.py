"""`auto` on its suite of tasks, and the ablation of its parts, for the tables in docs/results.md.

python benchmarks/suite.py [--ablation [VARIANT ...]] [--tasks Ant-v5 ...] [--seeds 0 1 2] [--parallel 2]
python benchmarks/suite.py --show   # the table and the figure so far, while it runs

Each finished run is kept in benchmarks/.results/suite, so the same command goes on where it stopped. It needs
the extras mujoco and box2d, and for walker-walk the packages shimmy and dm_control.
"""

import argparse
import functools
import json
import math
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from tables import SEEDS, table

import matinee as mt

ROOT = Path(__file__).parent.parent
RESULTS, FIGURE = ROOT / "benchmarks/.results/suite", ROOT / "docs/images/auto.png"
CURVE_POINTS = 25
sys.path.append(str(ROOT / "tests"))
import plants  # noqa: E402
import toy_tasks  # noqa: E402


class Task(NamedTuple):
    env: object
    steps: int
    episodes: int = 10  # to evaluate on


TASKS = {
    "HalfCheetah-v5": Task("HalfCheetah-v5", 300_000),
    "Hopper-v5": Task("Hopper-v5", 300_000),
    "Walker2d-v5": Task("Walker2d-v5", 300_000),
    "Ant-v5": Task("Ant-v5", 300_000),
    "Humanoid-v5": Task("Humanoid-v5", 300_000),
    "BipedalWalker-v3": Task("BipedalWalker-v3", 200_000),
    "walker-walk": Task("shimmy:dm_control/walker-walk-v0", 150_000, 5),
    "LunarLander-v3": Task("LunarLander-v3", 80_000, 30),
    "Acrobot-v1": Task("Acrobot-v1", 30_000, 100),
    **{name: Task(plant, 15_000) for name, plant in plants.PLANTS.items()},
    **{
        f"Patience-{wait}": Task(functools.partial(toy_tasks.Patience, wait), 300_000, 1)
        for wait in (150, 600)
    },
}
# The start of a run of 300,000 steps, with one part switched off at a time.
ABLATION_STEPS = {"Walker2d-v5": 70_000, "Ant-v5": 40_000, "Humanoid-v5": 120_000}
VARIANTS = {
    "auto": {},
    "squared loss": {"atoms": None},
    "no unit weights": {"unit_weights": False},
    "no normalised layers": {"layer_norm": False, "actor_layer_norm": False},
    "plain action input": {"amplify_actions": False},
    "even replay": {"recency": None},
    "none of the parts": mt.SAC.PLAIN,
}


class Trial(NamedTuple):
    task: str
    seed: int
    variant: str | None = None

    @property
    def file(self):
        return RESULTS / f"{self.task} {self.variant or 'whole'} {self.seed}.json"

    def result(self):
        return json.loads(self.file.read_text())


def carry_out(trial):
    task, started = TASKS[trial.task], time.perf_counter()
    algorithm, steps = "auto", task.steps
    if trial.variant:
        algorithm = mt.preset("auto", task.env, steps=steps, schedule_steps=steps, **VARIANTS[trial.variant])
        steps = ABLATION_STEPS[trial.task]
    run = mt.train(algorithm, task.env, steps=steps, seed=trial.seed)
    seconds = time.perf_counter() - started
    if trial.task in plants.PLANTS:
        score = 100 * plants.gap_closed(run.policy, task.env)
    else:
        score = mt.evaluate(run.policy, task.env, episodes=task.episodes, seed=trial.seed).mean
    groups = np.array_split(np.arange(len(run.episodes)), min(CURVE_POINTS, len(run.episodes)))
    ends = [run.episodes.step[group[-1]] for group in groups]
    curve = {
        "seconds": np.interp(ends, run.timing["step"], run.timing["seconds"]).tolist(),
        "returns": [run.episodes.returns[group].mean().item() for group in groups],
    }
    unfinished = trial.file.with_suffix(".part")
    unfinished.write_text(json.dumps({"score": score, "seconds": seconds, "curve": curve}))
    unfinished.replace(trial.file)
    print(trial, f"{score:.1f} in {seconds:.0f} s", file=sys.stderr)


def cells(trials):
    """Each seed's score, their median, and the median time."""
    results = [trial.result() for trial in trials]
    scores, seconds = ([result[name] for result in results] for name in ("score", "seconds"))
    each = ", ".join(f"{score:,.0f}" for score in scores)
    return [each, f"{statistics.median(scores):,.0f}", f"{statistics.median(seconds):.0f}"]


def draw(tasks):
    """`tasks` has each one's finished trials."""
    columns = min(len(tasks), 6)
    rows = math.ceil(len(tasks) / columns)
    figure, grid = plt.subplots(rows, columns, figsize=(2.5 * columns, 2.2 * rows), layout="constrained")
    panels = iter(np.ravel(grid))
    for task, axes in zip(tasks, panels, strict=False):
        for trial in tasks[task]:
            curve = trial.result()["curve"]
            axes.plot(curve["seconds"], curve["returns"], linewidth=1.2)
        axes.set_title(task, loc="left", fontsize=10, fontweight="bold")
        axes.set_xlim(left=0)
        axes.spines[["top", "right"]].set_visible(False)
    for unused in panels:
        unused.set_axis_off()
    figure.supxlabel("Seconds of training")
    figure.supylabel("Return while exploring, for each seed")
    figure.savefig(FIGURE, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ablation", nargs="*", choices=VARIANTS, metavar="VARIANT", help="Default: all.")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, metavar="TASK")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--parallel", type=int, default=1, help="Runs at once, which slows each.")
    parser.add_argument("--show", action="store_true", help="Train nothing.")
    arguments = parser.parse_args()
    ablates = arguments.ablation is not None
    tasks = arguments.tasks or list(ABLATION_STEPS if ablates else TASKS)
    variants = (arguments.ablation or list(VARIANTS)) if ablates else [None]
    rows = [(task, variant) for task in tasks for variant in variants]
    trials = [Trial(task, seed, variant) for seed in arguments.seeds for task, variant in rows]
    RESULTS.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("MUJOCO_GL", "off")  # nothing is drawn
    if not arguments.show:
        with ProcessPoolExecutor(arguments.parallel, max_tasks_per_child=1) as pool:
            list(pool.map(carry_out, [trial for trial in trials if not trial.file.exists()]))
    finished = {row: [] for row in rows}
    for trial in trials:
        if trial.file.exists():
            finished[trial.task, trial.variant].append(trial)
    finished = {row: done for row, done in finished.items() if done}
    lines = [
        [task, variant or f"{TASKS[task].steps:,}", *cells(done)]
        for (task, variant), done in finished.items()
    ]
    print(table(["Task", "Variant" if ablates else "Steps", "Each seed", "Median", "Seconds"], lines))
    if not ablates and not arguments.tasks:
        draw({task: done for (task, _), done in finished.items()})


if __name__ == "__main__":
    main()
