"""The seconds and the peak memory of whole commands, with nothing cached and with compiled code cached."""

import statistics
import sys
import tempfile
import time

import gymnasium as gym
from clock import seconds
from peers import HERE, output
from tables import SEEDS, spread, table, verdict

import matinee as mt
from matinee.replay.buffer import row_bytes
from matinee.spaces import Spaces

MEGABYTES = 500  # the limit, besides the replay buffer
A = "train a2c CartPole-v1 --num-envs 8 --rollout-steps 16"
REACHER = "matinee/Reacher-v0"


def replay_megabytes(algorithm, name):
    """Of the rows that the preset fills."""
    config, env = mt.preset(algorithm, name), gym.make(name)
    return (
        min(config.steps, config.replay_size)
        * row_bytes(Spaces(env.observation_space, env.action_space))
        / 1e6
    )


TIMED = {  # with the limits in seconds, cold and warm, and the megabytes of replay
    f"{A} --steps 200k": (7.35, 3.9, 0),
    "reproduce lambda": (None, None, 0),
    f"train ddpg {REACHER}": (None, None, replay_megabytes("ddpg", REACHER)),
}
LONGER = [  # the second of each pair is ten times the first
    (f"{A} --steps {{}}", "2M", "20M"),
    ("train sac Pendulum-v1 --replay-size 10k --steps {}", "12k", "120k"),
    ("sweep a2c CartPole-v1 --steps 200k --seeds {}", "20", "200"),
]


def command(words, cache=""):
    started = time.perf_counter()
    printed = output([sys.executable, HERE / "memory.py", *words.split()], cache)
    return {"seconds": time.perf_counter() - started, "megabytes": float(printed.splitlines()[-1])}


def cold_and_warm(words):
    with tempfile.TemporaryDirectory() as cache:
        return command(words, cache), command(words, cache)


def measure():
    bare = [sys.executable, "-c", "import gymnasium"]
    helps = [command("--help")["seconds"] / seconds(output, bare) for _ in SEEDS]
    starts = {words: [cold_and_warm(words) for _ in SEEDS] for words in TIMED}
    with tempfile.TemporaryDirectory() as cache:
        longer = [
            [command(words.format(size), cache)["megabytes"] for size in (short, short, long)][1:]
            for words, short, long in LONGER
        ]
    return {"help": helps, "starts": starts, "longer": longer}


def describe(data):
    starts = []
    for words, (*limits, replay) in TIMED.items():
        cells, allowed = [], MEGABYTES + 1.2 * replay
        for turns, limit in zip(zip(*data["starts"][words], strict=True), limits, strict=True):
            times, peak = [turn["seconds"] for turn in turns], max(turn["megabytes"] for turn in turns)
            target = f"; {verdict(f'limit {limit}', statistics.median(times) <= limit)}" if limit else ""
            cells += [spread(times, ".1f") + target]
            cells += [f"{peak:,.0f}; {verdict(f'limit {allowed:.0f}', peak <= allowed)}"]
        starts.append([f"`matinee {words}`", *cells])
    longer = [
        [
            f"`matinee {words.format('N')}`",
            *(f"{peak:,.0f} at {n}" for peak, n in zip(peaks, sizes, strict=True)),
        ]
        for (words, *sizes), peaks in zip(LONGER, data["longer"], strict=True)
    ]
    helps, limit = spread(data["help"], ".1f"), verdict("limit 3", statistics.median(data["help"]) <= 3)
    return "\n\n".join(
        [
            table(["Command", "Cold, s", "Cold MB", "Warm, s", "Warm MB"], starts),
            f"`matinee --help` takes {helps} times as long as `import gymnasium`; {limit}.",
            table(["Command", "Warm MB", "Ten times as long"], longer),
        ]
    )
