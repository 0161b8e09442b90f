"""Whether lanes cost return: SAC in the paper's order and in lanes, for the table in docs/results.md.

python benchmarks/lanes.py [--envs Pendulum-v1]
"""

import argparse

import numpy as np
from tables import table

import matinee as mt

BUDGETS = {"Pendulum-v1": 4_000, "HalfCheetah-v5": 50_000}
SEEDS = 5


def row(env, order, lane_updates):
    config = mt.SAC.plain(gamma=0.99, replay_ratio=1, lane_updates=lane_updates, steps=BUDGETS[env])
    runs = [mt.train(config, env, seed=seed) for seed in range(SEEDS)]
    returns = np.array([mt.evaluate(run.policy, env, episodes=10, seed=run.seed).mean for run in runs])
    low, high = mt.Evaluation(returns, lengths=None).interval
    each = ", ".join(f"{value:.0f}" for value in returns)
    return [env, f"{config.steps:,}", order, each, f"{returns.mean():.0f} ± {(high - low) / 2:.0f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--envs", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    orders = ("exact", 0), ("lanes", None)
    rows = [row(env, *order) for env in parser.parse_args().envs for order in orders]
    print(table(["Environment", "Steps", "Order", "Each seed", "Mean ± 95%"], rows))
