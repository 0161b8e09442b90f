"""Seconds from launching a process to a score, each library with its own tuned settings.

On some races the peers also run Matinee's preset, which tells the gain from settings from that from speed.
"""

import math
import statistics
import sys
import tempfile
from typing import NamedTuple

from peers import NAMES, launch, zoo_settings
from tables import SEEDS, table
from translation import translated_preset

PATIENCE = 6  # a peer is stopped after so many times Matinee's median
LONG = 20  # seconds. A peer that is nowhere near the score after a longer run gets no more seeds.
OFF_POLICY = ("sac", "td3", "crossq", "tqc", "dqn")


class Race(NamedTuple):
    score: float
    hopeless: float  # see judge.py
    ours: str
    entrants: str  # the likeliest first, as each is stopped once it is behind the best so far
    borrowers: str = ""  # the peers that also run Matinee's preset, in the same order
    tuned: bool = True
    growth: float = 1.08  # see judge.py; a short race needs a finer clock


RACES = {
    "CartPole-v1": Race(475, 300, "a2c", "sb3:a2c sb3:ppo sb3:trpo sbx:ppo sbx:dqn", "sb3", growth=1.02),
    "Pendulum-v1": Race(
        -200, -400, "td3", "rltools:sac sb3:ppo sb3:a2c sb3:trpo sb3:sac sbx:sac sbx:crossq", "sbx sb3"
    ),
    "LunarLander-v3": Race(200, 120, "ppo", "sb3:trpo sb3:a2c sb3:ppo sbx:ppo sbx:dqn"),
    "HalfCheetah-v5": Race(4000, 3000, "sac", "sb3:trpo sbx:sac", "sbx sb3"),
    "Hopper-v5": Race(2500, 1800, "sac", "sb3:trpo sbx:ppo"),
    "InvertedDoublePendulum-v5": Race(9100, 7000, "sac", "sb3:trpo sbx:sac"),
    "Reacher-v5": Race(-5, -8, "sac", "sb3:trpo sbx:sac", tuned=False),
}


def settled(race, results, limit):
    """Whether a peer needs no more seeds: most have failed, or a long first run came nowhere near."""
    failures = sum(result["seconds"] == math.inf for result in results)
    return failures > len(SEEDS) // 2 or (limit > LONG and results[0]["best"] < race.hopeless)


def run_entrant(env, library, algorithm, limit, borrows=False):
    race = RACES[env]
    job = race._asdict() | {"env": env, "algorithm": algorithm, "off_policy": algorithm in OFF_POLICY}
    if borrows:  # these networks are too small to gain from a second thread
        job |= {"entry": translated_preset(library, algorithm, env), "threads": 1}
    elif library in ("sb3", "sbx"):
        job |= {"entry": zoo_settings(algorithm, env), "threads": 2 if job["off_policy"] else 1}
    results = []
    with tempfile.TemporaryDirectory() as cache:
        if library != "sb3":  # fill the cache
            launch(library, cache, **job, seed=100, limit=math.inf, first_updates=True)
        for seed in SEEDS:
            results.append(launch(library, cache, **job, seed=seed, limit=limit))
            print(env, library, algorithm, results[-1], file=sys.stderr)
            if library != "matinee" and settled(race, results, limit):
                break
    return {"library": library, "algorithm": algorithm, "limit": limit, "results": results}


def median(entrant):
    return statistics.median(result["seconds"] for result in entrant["results"])


def run_peers(env, names, limit, borrows=False):
    peers = []
    for library, algorithm in names:
        peers.append(run_entrant(env, library, algorithm, min([limit, *map(median, peers)]), borrows))
    return peers


def measure_one(env):
    race = RACES[env]
    ours = run_entrant(env, "matinee", race.ours, math.inf)
    limit = PATIENCE * median(ours)
    if limit == math.inf:
        sys.exit(f"Matinee did not reach {race.score} on {env} with most seeds: {ours['results']}")
    return {
        "ours": ours,
        "own": run_peers(env, [name.split(":") for name in race.entrants.split()], limit),
        "borrowed": run_peers(env, [(name, race.ours) for name in race.borrowers.split()], limit, True),
    }


def outcome(ours, peers):
    """The best peer, or None if all were stopped, and the ratio, which is then a lower bound."""
    best = min(peers, key=median)
    return (best, median(best) / median(ours)) if median(best) < math.inf else (None, PATIENCE)


def title(entrant):
    return f"{NAMES[entrant['library']]} {entrant['algorithm'].upper().replace('CROSSQ', 'CrossQ')}"


def times(entrant):
    stopped = "never" if entrant["limit"] == math.inf else f">{entrant['limit']:.1f}"
    seconds = [result["seconds"] for result in entrant["results"]]
    return ", ".join(stopped if each == math.inf else f"{each:.1f}" for each in seconds)


def cells(ours, peers):
    """Matinee's times, the best peer's, their ratio, and the other peers with their times."""
    best, gain = outcome(ours, peers)
    return (
        f"{ours['algorithm'].upper()} {times(ours)}",
        f"{title(best)} {times(best)}" if best else f"none within {peers[0]['limit']:.0f}",
        f"**{gain:.1f}×**" if best else f"**over {gain}×**",
        "; ".join(f"{title(peer)} {times(peer)}" for peer in peers if peer is not best),
    )


def gain_from_settings(own, borrowed):
    """How much sooner the same libraries finish with Matinee's preset than with the Zoo's settings."""
    zoo = [peer for peer in own if peer["library"] != "rltools"]
    before, after = min(map(median, zoo)), min(map(median, borrowed))
    if after == math.inf:
        return "not known"
    if before == math.inf:
        least = min(peer["limit"] for peer in zoo) / after
        return f"over {least:.1f}×" if least > 1 else "not known"
    return f"{before / after:.1f}×"


def describe(data):
    own_rows, borrowed_rows = [], []
    for env, entrants in data.items():
        race, ours = RACES[env], entrants["ours"]
        score = f"{env}: {race.score:,}{'' if race.tuned else ' (not tuned on)'}"
        *figures, others = cells(ours, entrants["own"])
        own_rows.append([score, *figures, others])
        if entrants["borrowed"]:
            *figures, others = cells(ours, entrants["borrowed"])
            borrowed_rows.append(
                [score, *figures, gain_from_settings(entrants["own"], entrants["borrowed"]), others]
            )
    tables = [table(["Score", "Matinee", "Best peer", "Ratio", "Also ran"], own_rows)]
    if borrowed_rows:
        heads = ["Score", "Matinee", "Best peer on Matinee's preset", "Gain from speed", "Gain from settings"]
        tables.append(table([*heads, "Also ran"], borrowed_rows))
    return "\n\n".join(tables)
