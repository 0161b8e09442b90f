"""Steps per second on the Reacher as the arms grow in number, and the time of a 1,024-run λ sweep.

    python benchmarks/gpu.py [--device gpu] [--only ppo sac sweep]

It needs nothing but the package, and prints the tables for docs/benchmarks.md.
"""

import argparse
import time

import numpy as np

import matinee as mt
from matinee.experiments.reproductions.settings import LAMBDA_STUDY

REACHER = "matinee/Reacher-v0"
ARMS = (20, 256, 4096, 65_536)


def config(algorithm, arms):
    """The preset, with minibatches that grow with the arms, so that each sample is used as often."""
    tuned = mt.preset(algorithm, REACHER)
    steps = tuned.rollout_steps if arms == 20 else 16
    growth = arms * steps / tuned.rollout_size
    changes = {"num_envs": arms, "rollout_steps": steps, "batch_size": round(tuned.batch_size * growth)}
    if algorithm == "sac":
        changes |= {
            "replay_ratio": tuned.replay_ratio / growth,
            "replay_size": round(tuned.replay_size * min(growth, 128)),
        }
    return tuned.replace(**changes).with_budget(10**12)


def rate(algorithm, arms, device, seconds):
    """From the third chunk on, when all is compiled and warm-up is over. Logging and checks count."""

    def enough(run):
        clock = run.timing["seconds"]
        return len(clock) > 3 and clock[-1] - clock[2] > seconds

    run = mt.train(config(algorithm, arms), REACHER, device=device, callback=enough)
    steps, clock = run.timing["step"], run.timing["seconds"]
    return f"{(steps[-1] - steps[2]) / (clock[-1] - clock[2]):,.0f}"


def sweep(device):
    """The whole call, first with compiling and then without."""
    for turn in ("first call", "second call"):
        started = time.perf_counter()
        study = mt.sweep(
            LAMBDA_STUDY, "CartPole-v1", grid={"lam": np.linspace(0, 1, 32)}, seeds=32, device=device
        )
        seconds, steps = time.perf_counter() - started, sum(run.steps for run in study.runs)
        print(
            f"λ sweep, {turn}: {study}, {steps:,} steps, {seconds:.1f} s on the {study.runs[0].device}",
            flush=True,
        )
    finals = np.reshape([run.recent_return for run in study.runs], (32, 32)).mean(axis=1)
    print("Mean final return by λ:", *finals.round().astype(int))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="gpu", choices=["auto", "cpu", "gpu"])
    parser.add_argument("--only", nargs="+", default=["ppo", "sac", "sweep"], choices=["ppo", "sac", "sweep"])
    parser.add_argument("--arms", nargs="+", type=int, default=ARMS)
    parser.add_argument("--seconds", type=float, default=2, help="of timing for each cell")
    arguments = parser.parse_args()
    if "sweep" in arguments.only:  # first, so that it also pays for waking the device
        sweep(arguments.device)
    if algorithms := [name for name in arguments.only if name != "sweep"]:
        print(f"| Arms | {' | '.join(algorithms).upper()} |\n|---|{'---|' * len(algorithms)}")
        for arms in arguments.arms:
            cells = (rate(name, arms, arguments.device, arguments.seconds) for name in algorithms)
            print(f"| {arms:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
