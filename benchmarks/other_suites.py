"""The defaults on goals, JAX suites, many agents and partial views, for the table in docs/results.md.

python benchmarks/other_suites.py [--tasks FetchPush-v4 ...] [--seeds 0 1 2]

Each finished run is kept in benchmarks/.results/other_suites, so the same command goes on where it stopped.
It needs the extras suites and pettingzoo, and the packages minigrid and mpe2.
"""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from tables import SEEDS, table

import matinee as mt
from matinee.api import Preset

RESULTS = Path(__file__).parent / ".results/other_suites"


def without_speed(env):
    """Pendulum's angle alone."""
    return gym.wrappers.TransformObservation(env, lambda obs: obs[:2], gym.spaces.Box(-1, 1, (2,)))


def with_noisy_sensors(env):
    """Pendulum's state with noise, beside the true one."""
    box, noise = gym.spaces.Box(-np.inf, np.inf, (3,)), np.array([0.3, 0.3, 2.0])

    def observe(obs):
        return {"sensors": np.float32(obs + noise * env.np_random.normal(size=3)), "true_state": obs}

    return gym.wrappers.TransformObservation(env, observe, gym.spaces.Dict(sensors=box, true_state=box))


def sensors_only(env):
    return gym.wrappers.FilterObservation(with_noisy_sensors(env), ["sensors"])


class Task(NamedTuple):
    algorithm: str
    env: str
    steps: int
    settings: dict = {}  # noqa: RUF012
    wrappers: tuple = ()
    episodes: int = 100
    sample: bool = False  # where the most likely actions may go round in circles


TASKS = {
    "FetchPush-v4": Task("auto", "FetchPush-v4", 200_000),
    "parking-v0": Task("auto", "parking-v0", 100_000, episodes=50),
    "Breakout-MinAtar": Task("ppo", "gymnax:Breakout-MinAtar", 5_000_000),
    "inverted_pendulum": Task("ppo", "brax:inverted_pendulum", 100_000, episodes=16),
    "CartpoleBalance": Task("ppo", "playground:CartpoleBalance", 200_000, episodes=16),
    "Snake": Task("ppo", "jumanji:Snake-v1", 200_000, {"network": "mlp"}, episodes=16, sample=True),
    "Game2048": Task("ppo", "jumanji:Game2048-v1", 3_000_000, episodes=32),
    "Knapsack": Task("ppo", "jumanji:Knapsack-v1", 500_000),
    "simple_spread": Task("ppo", "pettingzoo:mpe2.simple_spread_v4", 200_000, episodes=300),
    "DoorKey-5x5": Task(
        "ppo", "MiniGrid-DoorKey-5x5-v0", 200_000, {}, ("minigrid.wrappers:ImgObsWrapper",), 32
    ),
    "no speed": Task("sac", "Pendulum-v1", 12_000, {}, (without_speed,)),
    "no speed, 3 frames": Task("sac", "Pendulum-v1", 12_000, {"frames": 3}, (without_speed,)),
    "noisy": Task("ppo", "Pendulum-v1", 60_000, {}, (sensors_only,)),
    "noisy, critic_only": Task(
        "ppo", "Pendulum-v1", 60_000, {"critic_only": "true_state"}, (with_noisy_sensors,)
    ),
}


def carry_out(task, seed):
    started, algorithm = time.perf_counter(), Preset(task.algorithm, task.settings)
    run = mt.train(algorithm, task.env, steps=task.steps, seed=seed, wrappers=task.wrappers)
    seconds = time.perf_counter() - started
    result = mt.evaluate(
        run.policy, task.env, task.episodes, seed, wrappers=task.wrappers, sample=task.sample
    )
    curve = [group.mean().item() for group in np.array_split(run.episodes.returns, 8)]
    success = result.info_means.get("is_success")
    return {"return": result.mean, "success": success, "seconds": seconds, "curve": curve}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS, metavar="TASK")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    arguments, lines = parser.parse_args(), []
    RESULTS.mkdir(parents=True, exist_ok=True)
    for name in arguments.tasks:
        files = {seed: RESULTS / f"{name} {seed}.json" for seed in arguments.seeds}
        for seed, file in files.items():
            if not file.exists():
                file.write_text(json.dumps(carry_out(TASKS[name], seed)))
        results = [json.loads(file.read_text()) for file in files.values()]
        returns = ", ".join(f"{result['return']:.4g}" for result in results)
        successes = ", ".join(
            f"{result['success']:.0%}" for result in results if result["success"] is not None
        )
        seconds = statistics.median(result["seconds"] for result in results)
        lines.append(
            [name, TASKS[name].algorithm, f"{TASKS[name].steps:,}", returns, successes, f"{seconds:.0f}"]
        )
    print(table(["Task", "Algorithm", "Steps", "Each seed's return", "Success", "Seconds"], lines))


if __name__ == "__main__":
    main()
