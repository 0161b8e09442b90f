"""Steps per second with equal settings and equal work, beside the fastest library that has the workload."""

import statistics
import sys
import tempfile
from typing import NamedTuple

from peers import NAMES, launch
from tables import SEEDS, spread, table, verdict


class Workload(NamedTuple):
    title: str
    algorithm: str
    env: str
    backend: str
    settings: dict  # in Matinee's names, which each side translates
    steps: int
    rival: str
    target: float


ON_POLICY = {"hidden": (64, 64), "activation": "tanh", "gamma": 0.99, "lam": 0.95, "lr": 7e-4}
ON_POLICY |= {"entropy_coef": 0.0, "max_grad_norm": 0.5}
# One update for each step, from the first, so that every timed step does the same work.
SAC = {"num_envs": 1, "rollout_steps": 1, "replay_ratio": 1, "warmup_steps": 0, "n_step": 1}
SAC |= {"activation": "relu", "gamma": 0.99, "actor_lr": 1e-3, "critic_lr": 1e-3, "tau": 0.005}
SAC |= {"replay_size": 10_000}  # just enough for a whole run, as a larger buffer slows Rejax down
SMALL_SAC = SAC | {"hidden": (64, 64), "batch_size": 100}


def ppo(num_envs, rollout_steps, batch_size, epochs, **more):
    shape = {"num_envs": num_envs, "rollout_steps": rollout_steps, "batch_size": batch_size, "epochs": epochs}
    return ON_POLICY | shape | {"barrier_coef": None} | more


# fmt: off
WORKLOADS = {
    "A": Workload("A2C, CartPole, 8×16", "a2c", "CartPole-v1", "compiled",
                  ON_POLICY | {"num_envs": 8, "rollout_steps": 16}, 204_800, "sb3", 40),
    "B": Workload("PPO, CartPole, 4×128, batch 128, 4 epochs", "ppo", "CartPole-v1", "compiled",
                  ppo(4, 128, 128, 4), 512_000, "rejax", 1.5),
    "C": Workload("PPO, Pendulum, 4×1024, batch 256, 2 epochs, ReLU", "ppo", "Pendulum-v1", "compiled",
                  ppo(4, 1024, 256, 2, activation="relu"), 2_048_000, "rejax", 2),
    "D": Workload("SAC, Pendulum, batch 100, 64-64", "sac", "Pendulum-v1", "compiled",
                  SMALL_SAC, 10_000, "rejax", 2),
    "E": Workload("SAC, Gymnasium's Pendulum, batch 100, 64-64", "sac", "Pendulum-v1", "gymnasium",
                  SMALL_SAC, 8_000, "sbx", 3),
    "F": Workload("PPO, HalfCheetah, 1×2048, batch 64, 10 epochs", "ppo", "HalfCheetah-v5", "gymnasium",
                  ppo(1, 2048, 64, 10), 16_384, "sbx", 5),
    "G": Workload("SAC, HalfCheetah, batch 256, 256-256", "sac", "HalfCheetah-v5", "gymnasium",
                  SAC | {"hidden": (256, 256), "batch_size": 256}, 1_500, "sbx", 1.4),
    "I": Workload("PPO, 80×80 pixels, 8×128, batch 256, 4 epochs", "ppo", "Catch-v0", "gymnasium",
                  ppo(8, 128, 256, 4), 4_096, "sb3", 2),
}
# fmt: on


def measure_one(workload):
    """For each side, a start with an empty cache, and then a whole turn for each seed."""
    settings, sides = workload.settings, ("matinee", workload.rival)
    job = workload._asdict() | {"first_steps": max(2 * settings["num_envs"] * settings["rollout_steps"], 50)}
    with tempfile.TemporaryDirectory() as cache:
        cold = {side: launch(side, cache, **job, seed=0, threads=1, start_only=True) for side in sides}

        def turn(side, seed):
            threads = (1, 2) if side == "sb3" else (1,)
            results = [launch(side, cache, **job, seed=seed, threads=count) for count in threads]
            return max(results, key=lambda result: result["rate"])

        # The sides take turns, so that a slow spell of the machine falls on both.
        turns = [{side: turn(side, seed) for side in sides} for seed in SEEDS]
    work = {(side, result["steps"], result["updates"]) for each in turns for side, result in each.items()}
    if len({counts[1:] for counts in work}) > 1:
        sys.exit(f"{workload.title}: the sides did not make the same steps and updates: {work}")
    return {side: {"cold": cold[side], "warm": [each[side] for each in turns]} for side in sides}


def measure():
    return {name: measure_one(workload) for name, workload in WORKLOADS.items()}


def column(results, key):
    return [turn[key] for turn in results["warm"]]


def ratio(sides):
    ours, theirs = (statistics.median(column(results, "rate")) for results in sides.values())
    return ours / theirs


def describe(data):
    speeds, costs = [], []
    for name, sides in data.items():
        workload = WORKLOADS[name]
        ours, theirs = (spread(column(results, "rate"), ",.0f") for results in sides.values())
        gain = ratio(sides)
        rival, target = NAMES[workload.rival], verdict(f"{workload.target}×", gain >= workload.target)
        speeds.append([name, workload.title, ours, f"{rival} {theirs}", f"**{gain:.2f}×**", target])
        for side, results in sides.items():
            cold, first = results["cold"], results["warm"][0]
            work = [name, f"{first['steps']:,}", f"{first['updates']:,}"] if side == "matinee" else [""] * 3
            start = f"{cold['start']:.1f}", spread(column(results, "start"), ".1f")
            memory = f"{cold['megabytes']:,.0f}", f"{max(column(results, 'megabytes')):,.0f}"
            costs.append([*work, NAMES[side], *start, *memory, spread(column(results, "return"), ",.4g")])
    heads = [
        "",
        "Steps",
        "Updates",
        "Library",
        "Cold start, s",
        "Warm start, s",
        "Cold MB",
        "Warm MB",
        "Return",
    ]
    return f"{table(['', 'Workload', 'Matinee', 'Peer', 'Ratio', 'Target'], speeds)}\n\n{table(heads, costs)}"
