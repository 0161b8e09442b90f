"""Seconds from launching a process to a score, each library with its own tuned settings."""

import math
import statistics
import sys
import tempfile
from typing import NamedTuple

from peers import NAMES, launch, zoo_settings
from tables import SEEDS, table, verdict

TARGET = 3
PATIENCE = 5  # a peer is stopped after so many times Matinee's median
OFF_POLICY = ("sac", "crossq", "tqc", "dqn")


class Race(NamedTuple):
    score: float
    hopeless: float  # see judge.py
    ours: str
    entrants: str  # the likeliest first, as each is stopped once it is behind the best so far
    tuned: bool = True
    growth: float = 1.08  # see judge.py; a short race needs a finer clock


RACES = {
    "CartPole-v1": Race(475, 300, "a2c", "sb3:a2c sb3:ppo sb3:trpo sbx:ppo sbx:dqn", growth=1.02),
    "Pendulum-v1": Race(-200, -400, "td3", "sb3:ppo sb3:a2c sb3:trpo sb3:sac sbx:sac sbx:crossq"),
    "LunarLander-v3": Race(200, 120, "ppo", "sb3:trpo sb3:a2c sb3:ppo sbx:ppo sbx:dqn"),
    "HalfCheetah-v5": Race(4000, 3000, "sac", "sb3:trpo sbx:sac"),
    "Hopper-v5": Race(2500, 1800, "sac", "sb3:trpo sbx:ppo"),
    "InvertedDoublePendulum-v5": Race(9100, 7000, "sac", "sb3:trpo sbx:sac", tuned=False),
    "Reacher-v5": Race(-5, -8, "sac", "sb3:trpo sbx:sac", tuned=False),
}


def run_entrant(env, library, algorithm, limit):
    """A result for each seed, or only until most have failed, which settles the median."""
    job = RACES[env]._asdict() | {"env": env, "algorithm": algorithm, "off_policy": algorithm in OFF_POLICY}
    if library != "matinee":
        job |= {"zoo": zoo_settings(algorithm, env), "threads": 2 if job["off_policy"] else 1}
    results = []
    with tempfile.TemporaryDirectory() as cache:
        if library != "sb3":  # fill the cache
            launch(library, cache, **job, seed=100, limit=math.inf, first_updates=True)
        for seed in SEEDS:
            results.append(launch(library, cache, **job, seed=seed, limit=limit))
            print(env, library, algorithm, results[-1], file=sys.stderr)
            if library != "matinee" and sum(each["seconds"] > limit for each in results) > len(SEEDS) // 2:
                break
    return {"library": library, "algorithm": algorithm, "limit": limit, "results": results}


def median(entrant):
    return statistics.median(result["seconds"] for result in entrant["results"])


def measure_one(env):
    entrants = [run_entrant(env, "matinee", RACES[env].ours, math.inf)]
    for name in RACES[env].entrants.split():
        limit = min([PATIENCE * median(entrants[0]), *map(median, entrants[1:])])
        entrants.append(run_entrant(env, *name.split(":"), limit))
    return entrants


def measure():
    return {env: measure_one(env) for env in RACES}


def outcome(entrants):
    """The best peer, or None if all were stopped, and the ratio, which is then a lower bound."""
    best = min(entrants[1:], key=median)
    return (best, median(best) / median(entrants[0])) if median(best) < math.inf else (None, PATIENCE)


def title(entrant):
    return f"{NAMES[entrant['library']]} {entrant['algorithm'].upper().replace('CROSSQ', 'CrossQ')}"


def times(entrant):
    stopped = "never" if entrant["limit"] == math.inf else f">{entrant['limit']:.1f}"
    seconds = [result["seconds"] for result in entrant["results"]]
    return ", ".join(stopped if each == math.inf else f"{each:.1f}" for each in seconds)


def describe(data):
    rows = []
    for env, (ours, *peers) in data.items():
        race, (best, gain) = RACES[env], outcome([ours, *peers])
        others = ", ".join(title(peer) for peer in peers if peer is not best)
        rows.append(
            [
                f"{env}: {race.score:,}{'' if race.tuned else ' (not tuned on)'}",
                f"{ours['algorithm'].upper()} {times(ours)}",
                f"{title(best)} {times(best)}" if best else f"none within {peers[0]['limit']:.0f}",
                f"**{gain:.1f}×**" if best else f"**over {gain}×**",
                verdict(f"{TARGET}×", gain >= TARGET),
                others,
            ]
        )
    return table(["Score", "Matinee", "Best peer", "Ratio", "Target", "Also ran"], rows)
