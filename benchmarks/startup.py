"""The seconds and the peak memory of whole commands, with nothing cached and with compiled code cached."""

import sys
import tempfile
import time

from clock import seconds
from peers import HERE, output
from tables import SEEDS, spread, table

A = "train a2c CartPole-v1 --num-envs 8 --rollout-steps 16"
TIMED = [f"{A} --steps 200k", "reproduce lambda", "train ddpg matinee/Reacher-v0"]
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
    for words in TIMED:
        cells = []
        for turns in zip(*data["starts"][words], strict=True):
            times, peak = [turn["seconds"] for turn in turns], max(turn["megabytes"] for turn in turns)
            cells += [spread(times, ".1f"), f"{peak:,.0f}"]
        starts.append([f"`matinee {words}`", *cells])
    longer = [
        [
            f"`matinee {words.format('N')}`",
            *(f"{peak:,.0f} at {n}" for peak, n in zip(peaks, sizes, strict=True)),
        ]
        for (words, *sizes), peaks in zip(LONGER, data["longer"], strict=True)
    ]
    helps = spread(data["help"], ".1f")
    return "\n\n".join(
        [
            table(["Command", "Cold, s", "Cold MB", "Warm, s", "Warm MB"], starts),
            f"`matinee --help` takes {helps} times as long as `import gymnasium`.",
            table(["Command", "Warm MB", "Ten times as long"], longer),
        ]
    )
