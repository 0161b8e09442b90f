"""Train the presets, and print their returns for the table in docs/results.md.

    python benchmarks/returns.py [--algorithms ppo sac] [--envs Hopper-v5] [--seeds 3]

Seeds count from 0. The presets were tuned on seeds from 100.
"""

import argparse

import gymnasium as gym
import numpy as np

import matinee as mt
from matinee.config.catalog import ALGORITHMS
from matinee.config.off_policy import OffPolicy

CLASSIC = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Pendulum-v1", "MountainCarContinuous-v0"]
MUJOCO = ["HalfCheetah-v5", "Hopper-v5"]


def row(name, env, seeds):
    episodes, usual_seeds = (100, 5) if env in CLASSIC else (10, 3)
    runs = [mt.train(name, env, seed=seed) for seed in range(seeds or usual_seeds)]
    returns = np.array([mt.evaluate(run.policy, env, episodes, seed=run.seed).mean for run in runs])
    low, high = mt.Evaluation(returns, lengths=None).interval
    digits = 1 if env == "MountainCarContinuous-v0" else 0
    each = ", ".join(f"{value:.{digits}f}" for value in returns)
    summary = f"{returns.mean():.{digits}f} ± {(high - low) / 2:.{digits}f}"
    return f"| {env} | {name.upper()} | {runs[0].config.steps:,} | {each} | {summary} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=list(ALGORITHMS))
    parser.add_argument("--envs", nargs="+", default=CLASSIC + MUJOCO)
    parser.add_argument("--seeds", type=int, help="default: 5 for classic control, else 3")
    arguments = parser.parse_args()
    print("| Environment | Algorithm | Steps | Each seed | Mean ± 95% |\n|---|---|---|---|---|")
    for env in arguments.envs:
        discrete = isinstance(gym.make(env).action_space, gym.spaces.Discrete)
        for name in arguments.algorithms:
            if not (discrete and issubclass(ALGORITHMS[name], OffPolicy)):
                print(row(name, env, arguments.seeds), flush=True)


if __name__ == "__main__":
    main()
