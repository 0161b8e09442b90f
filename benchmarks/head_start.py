"""What `init`, `demos` and `imitate` gain, for the tables in docs/results.md.

python benchmarks/head_start.py [PART ...] [--seeds 0 1 2 3 4] [--parallel 2]

Each finished trial is kept in benchmarks/.results/head_start, so the same command goes on where it stopped.
It needs the extra minari, and the package minari[create].
"""

import argparse
import json
import math
import os
import statistics
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np
from tables import table

import matinee as mt

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks/.results/head_start"
sys.path.append(str(ROOT / "tests"))
import plants  # noqa: E402
from logged_play import log  # noqa: E402

PLANT_STEPS, POOR, ENOUGH = 15_000, 80, 85
# Each with its algorithm, and what changes.
CHANGES = {"Pendulum-v1": ("sac", {"g": 15.0}), "matinee/Reacher-v0": ("ppo", {"goal_size": 3.0})}


def snapshots(algorithm, env, every, **options):
    """The step and the policy, each time that so many steps have passed, and at the end."""
    policies = {}

    def keep(run):
        if run.status == "finished" or run.steps in run.evaluations.get("step", ()):
            policies[run.steps] = run.policy

    mt.train(algorithm, env, eval_every=every, eval_episodes=1, callback=keep, **options)
    return policies


def gap_scale(plant):
    """A function that gives a policy's share of the gap in percent, on the same 40 episodes."""
    env = plant()
    env.action_space.seed(0)

    def score(policy):
        return mt.evaluate(policy, env, episodes=40, seed=1).mean

    random, good = score(lambda obs: env.action_space.sample()), score(env.good_action)
    return lambda policy: 100 * (score(policy) - random) / (good - random)


def sluggish_controller(plant, gap):
    """The plant's own, with sensors that show ever less of each departure from the usual, till it is poor."""
    env, seen = plant(), []
    mt.evaluate(lambda obs: seen.append(obs) or env.good_action(obs), env, episodes=20)
    usual = jax.tree.map(lambda *values: np.mean(values, axis=0), *seen)

    def dulled(value, mean):
        return mean + (value - mean) * share if np.asarray(value).dtype.kind == "f" else value

    def controller(obs):
        return env.good_action(jax.tree.map(dulled, obs, usual))

    share = 1 / 3
    while gap(controller) > POOR and share > 0.01:
        share *= 0.7
    return controller


def cloning(name, seed):
    plant = plants.PLANTS[name]
    return {
        "Gap closed, %": 100 * plants.gap_closed(mt.imitate(plant().good_action, plant, seed=seed), plant)
    }


def poor_teacher(name, seed):
    plant = plants.PLANTS[name]
    gap = gap_scale(plant)
    teacher = sluggish_controller(plant, gap)
    reached = {"with": math.inf, "without": math.inf}

    def train(label, demos):
        def look(run):
            is_due = reached[label] == math.inf and run.steps in run.evaluations.get("step", ())
            if is_due and gap(run.policy) >= ENOUGH:
                reached[label] = run.steps
            return demos is None and reached[label] < math.inf  # nothing more is asked of that run

        options = {"eval_every": 250, "eval_episodes": 1, "callback": look}
        return mt.train("auto", plant, steps=PLANT_STEPS, seed=seed, demos=demos, **options).policy

    final = gap(train("with", teacher))
    train("without", None)
    steps = {f"Steps to {ENOUGH}% {label}": count for label, count in reached.items()}
    return {"Teacher, %": gap(teacher), "At the end, %": final} | steps


def logged(name, act, episodes):
    """A dataset, in a folder that lasts as long as the process."""
    os.environ["MINARI_DATASETS_PATH"] = tempfile.mkdtemp()
    return log(name, act, episodes, "logged-v0")


def push_along(obs):
    return 2 * int(obs[1] > 0)


def push_hard_along(obs):
    return np.float32([1 if obs[1] > 0 else -1])


def sparse(name, seed):
    dataset, result = logged(name, push_hard_along, 20), {}
    for label, demos in (("with", dataset), ("without", None)):
        policy = mt.train(mt.SAC(), name, steps=20_000, seed=seed, demos=demos).policy
        result[f"Return {label}"] = mt.evaluate(policy, name, 16).mean
    return {"Teacher": mt.evaluate(push_hard_along, name).mean} | result


def fine_tuning(name, seed):
    algorithm, change = CHANGES[name]
    env = {"env_kwargs": change, "seed": seed}

    def score(policy):
        return mt.evaluate(policy, name, 32, 1, env_kwargs=change, backend="auto").mean

    source, fresh = mt.train(algorithm, name, seed=seed), mt.train(algorithm, name, **env)
    steps, space = fresh.config.steps // 4, fresh.policy.action_space
    scores = [*map(score, snapshots(algorithm, name, steps // 10, steps=steps, init=source, **env).values())]
    space.seed(0)
    first, random = score(source.policy), score(lambda obs: space.sample())
    lowest = 100 * (min(scores) - random) / (first - random)
    return {
        "Start": first,
        "Fine-tuned": scores[-1],
        "Fresh": score(fresh.policy),
        "Lowest, % of start": lowest,
    }


def dataset_size(episodes, seed):
    dataset = logged("MountainCar-v0", push_along, int(episodes))
    mt.train(mt.SAC(), "MountainCar-v0", steps=2000, seed=seed, demos=dataset)  # which compiles
    tracemalloc.start()
    started = time.perf_counter()
    mt.train(mt.SAC(), "MountainCar-v0", steps=2000, seed=seed, demos=dataset)
    seconds, megabytes = time.perf_counter() - started, tracemalloc.get_traced_memory()[1] / 1e6
    return {"Steps": int(dataset.total_steps), "Seconds": seconds, "Python's peak MB": megabytes}


PARTS = {
    "cloning": (cloning, plants.PLANTS),
    "poor_teacher": (poor_teacher, plants.PLANTS),
    "sparse": (sparse, ["MountainCarContinuous-v0"]),
    "fine_tuning": (fine_tuning, CHANGES),
    "dataset_size": (dataset_size, ["100", "1000"]),
}


def result_of(part, case, seed):
    file = RESULTS / f"{part} {case.replace('/', '-')} {seed}.json"
    if not file.exists():
        file.write_text(json.dumps(PARTS[part][0](case, seed)))
    return json.loads(file.read_text())


def cell(values):
    return f"{statistics.median(values):,g} ({min(values):,g} to {max(values):,g})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=PARTS, metavar="PART")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--parallel", type=int, default=1, help="Trials at once, which slows each.")
    arguments = parser.parse_args()
    RESULTS.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(arguments.parallel) as pool:
        for part in arguments.parts or PARTS:
            cases = {
                case: [pool.submit(result_of, part, case, seed) for seed in arguments.seeds]
                for case in PARTS[part][1]
            }
            lines = []
            for case, futures in cases.items():
                results = [future.result() for future in futures]
                lines.append(
                    [case, *(cell([round(each[name], 1) for each in results]) for name in results[0])]
                )
            print(table([part, *results[0]], lines), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
