"""What a second core, a longer sweep and a checkpoint each gain or cost."""

import tempfile
from unittest import mock

from clock import seconds
from rates import WORKLOADS
from slow_env import Slow
from startup import command
from tables import SEEDS, spread, table

import matinee as mt
from matinee.storage.folder import RunFolder

A = mt.A2C(**WORKLOADS["A"].settings)


def gain(title, turn):
    return [title, spread([turn() for _ in SEEDS], ".2f", "×")]


def threads():
    def turn():
        one = seconds(mt.train, A, "CartPole-v1", steps=2_000_000)
        return 12 * one / 2 / seconds(mt.sweep, A, "CartPole-v1", seeds=12, steps=1_000_000)

    mt.sweep(A, "CartPole-v1", seeds=2, steps=1)
    return gain("H: 12 runs of A as one sweep, against one run's rate", turn)


def processes():
    with tempfile.TemporaryDirectory() as cache:

        def timed(count, steps="200k"):
            words = f"sweep ppo Pendulum-v1 --backend gymnasium --seeds 12 --steps {steps} --parallel {count}"
            return command(words, cache)["seconds"]

        timed(1, steps=1)
        title = "12 runs of PPO on Gymnasium's Pendulum, 2 at a time against 1, whole command"
        return gain(title, lambda: timed(1) / timed(2))


def workers():
    def timed(count):
        return seconds(mt.train, mt.PPO(), Slow, steps=16_384, workers=count)

    mt.train(mt.PPO(), Slow, steps=1)
    title = "2 workers on a 1 ms environment, 16,384 steps, their start included"
    return gain(title, lambda: timed(0) / timed(2))


def saving():
    save, spent = RunFolder.save, []
    config = mt.preset("sac", "matinee/Reacher-v0", replay_size=10**6)
    with (
        mock.patch.object(RunFolder, "save", lambda *arguments: spent.append(seconds(save, *arguments))),
        tempfile.TemporaryDirectory() as folder,
    ):
        run = mt.train(config, "matinee/Reacher-v0", steps=8_000_000, out=folder)
        size = (run.out / "checkpoint.safetensors").stat().st_size / 1e6
    share = sum(spent) / run.seconds
    title = f"Saving SAC's million rows on the Reacher ({size:,.0f} MB), in one run of {run.seconds:.0f} s"
    return [title, f"{share:.1%} of the time"]


def measure():
    return [threads(), processes(), workers(), saving()]


def describe(rows):
    return table(["What", "Measured"], rows)
