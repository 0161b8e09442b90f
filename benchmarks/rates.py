"""Steps per second with equal settings and equal work, beside the fastest library that has the workload."""

import contextlib
import statistics
import sys
import tempfile
import time
from typing import NamedTuple

from peers import NAMES, launch, waiting_side
from tables import spread, table

import matinee as mt

# A core's speed changes from one turn to the next, so short turns go on until they fill a minute.
LEAST_TURNS, LEAST_SECONDS = 3, 60


class Workload(NamedTuple):
    title: str
    algorithm: str
    env: str
    backend: str
    settings: dict  # in Matinee's names, which each side translates
    steps: int
    rivals: str  # all are measured, and the fastest counts
    tuned: bool = True


ON_POLICY = {"hidden": (64, 64), "activation": "tanh", "gamma": 0.99, "lam": 0.95, "lr": 7e-4}
ON_POLICY |= {"entropy_coef": 0.0, "max_grad_norm": 0.5}
# One update for each step, from the first, so that every timed step does the same work.
SAC = {"num_envs": 1, "rollout_steps": 1, "replay_ratio": 1, "warmup_steps": 0, "n_step": 1}
SAC |= {"activation": "relu", "gamma": 0.99, "actor_lr": 1e-3, "critic_lr": 1e-3, "tau": 0.005}
SAC |= {"replay_size": 10_000}  # just enough for a whole run, as a larger buffer slows Rejax down
SAC |= mt.SAC.PLAIN  # the paper's networks and loss, as the peers have
SMALL_SAC = SAC | {"hidden": (64, 64), "batch_size": 100}


def ppo(num_envs, rollout_steps, batch_size, epochs, **more):
    shape = {"num_envs": num_envs, "rollout_steps": rollout_steps, "batch_size": batch_size, "epochs": epochs}
    return ON_POLICY | shape | {"barrier_coef": None} | more


# fmt: off
WORKLOADS = {
    "A": Workload("A2C, CartPole, 8×16", "a2c", "CartPole-v1", "compiled",
                  ON_POLICY | {"num_envs": 8, "rollout_steps": 16}, 204_800, "sb3"),
    "B": Workload("PPO, CartPole, 4×128, batch 128, 4 epochs", "ppo", "CartPole-v1", "compiled",
                  ppo(4, 128, 128, 4), 512_000, "rejax"),
    "C": Workload("PPO, Pendulum, 4×1024, batch 256, 2 epochs, ReLU", "ppo", "Pendulum-v1", "compiled",
                  ppo(4, 1024, 256, 2, activation="relu"), 2_048_000, "rejax"),
    "D": Workload("SAC, Pendulum, batch 100, 64-64", "sac", "Pendulum-v1", "compiled",
                  SMALL_SAC, 10_000, "rejax"),
    "E": Workload("SAC, Gymnasium's Pendulum, batch 100, 64-64", "sac", "Pendulum-v1", "gymnasium",
                  SMALL_SAC, 8_000, "rltools sbx"),
    "F": Workload("PPO, HalfCheetah, 1×2048, batch 64, 10 epochs", "ppo", "HalfCheetah-v5", "gymnasium",
                  ppo(1, 2048, 64, 10), 16_384, "sbx sb3"),
    "G": Workload("SAC, HalfCheetah, batch 256, 256-256", "sac", "HalfCheetah-v5", "gymnasium",
                  SAC | {"hidden": (256, 256), "batch_size": 256}, 1_600, "sbx sb3"),
    "I": Workload("PPO, 80×80 pixels, 8×128, batch 256, 4 epochs", "ppo", "Catch-v0", "gymnasium",
                  ppo(8, 128, 256, 4), 4_096, "sb3"),
    "M": Workload("PPO, Acrobot, 16×64, batch 256, 4 epochs, 128-128", "ppo", "Acrobot-v1", "compiled",
                  ppo(16, 64, 256, 4, hidden=(128, 128)), 153_600, "rejax", tuned=False),
    "N": Workload("SAC, Hopper, batch 128, 128-128", "sac", "Hopper-v5", "gymnasium",
                  SAC | {"hidden": (128, 128), "batch_size": 128}, 2_000, "sbx sb3", tuned=False),
    "O": Workload("PPO, MinAtar's Breakout, 64×128, batch 1024, 4 epochs", "ppo", "gymnax:Breakout-MinAtar",
                  "compiled", ppo(64, 128, 1024, 4, activation="relu", network="mlp"), 163_840, "rejax",
                  tuned=False),
    "P": Workload("PPO, Atari's Pong, 8×128, batch 256, 4 epochs", "ppo", "PongNoFrameskip-v4", "atari",
                  ppo(8, 128, 256, 4, activation="relu", hidden=(128,), shared=True), 16_384, "sb3",
                  tuned=False),
}
# fmt: on


def measure_one(name):
    """For each side: a start with an empty cache, a start with the cache that this leaves, and its turns."""
    workload = WORKLOADS[name]
    rollout = workload.settings["num_envs"] * workload.settings["rollout_steps"]
    job = workload._asdict() | {"first_steps": max(2 * rollout, 50), "seed": 0}
    sides, take_turn = {}, {}
    with contextlib.ExitStack() as stack:
        for side in ("matinee", *workload.rivals.split()):
            cache = stack.enter_context(tempfile.TemporaryDirectory())
            cold = launch(side, cache, **job, start_only=True)
            warm, take_turn[side] = stack.enter_context(waiting_side(side, cache, **job))
            sides[side] = {"cold": cold, "warm": warm, "turns": []}
        end = time.monotonic() + LEAST_SECONDS
        while len(sides["matinee"]["turns"]) < LEAST_TURNS or time.monotonic() < end:
            for side, results in sides.items():  # in turn, so that a slow spell of the machine falls on all
                results["turns"].append(take_turn[side]())
    work = {(side, turn["steps"], turn["updates"]) for side in sides for turn in sides[side]["turns"]}
    if len({counts[1:] for counts in work}) > 1:
        sys.exit(f"{workload.title}: the sides did not make the same steps and updates: {work}")
    return sides


def turn_rates(results):
    return [turn["rate"] for turn in results["turns"]]


def ratios(sides):
    """Matinee's median rate over each peer's, with the fastest peer first."""
    medians = {side: statistics.median(turn_rates(results)) for side, results in sides.items()}
    ours = medians.pop("matinee")
    return {peer: ours / medians[peer] for peer in sorted(medians, key=medians.get, reverse=True)}


def speed_row(name, sides):
    workload, gains = WORKLOADS[name], ratios(sides)
    cells = {side: spread(turn_rates(results), ",.0f") for side, results in sides.items()}
    peers, gain = "; ".join(f"{NAMES[peer]} {cells[peer]}" for peer in gains), min(gains.values())
    title = workload.title + ("" if workload.tuned else " (not tuned on)")
    return [name, title, cells["matinee"], peers, f"**{gain:.2f}×**"]


def cost_row(name, side, results):
    cold, warm, first = results["cold"], results["warm"], results["turns"][0]
    work = [name, f"{first['steps']:,}", f"{first['updates']:,}"] if side == "matinee" else [""] * 3
    starts = f"{cold['start']:.1f}", f"{warm['start']:.1f}"
    memory = f"{cold['megabytes']:,.0f}", f"{first['megabytes']:,.0f}"
    return [*work, NAMES[side], *starts, *memory, f"{first['return']:,.4g}" if "return" in first else ""]


def describe(data):
    speeds = [speed_row(name, sides) for name, sides in data.items()]
    costs = [cost_row(name, *side) for name, sides in data.items() for side in sides.items()]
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
    return f"{table(['', 'Workload', 'Matinee', 'Peer', 'Ratio'], speeds)}\n\n{table(heads, costs)}"
