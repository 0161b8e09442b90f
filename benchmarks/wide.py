"""Each algorithm's defaults on Pendulum at many sizes, and each operation on a run, beside their floors."""

import itertools
import os
import tempfile
from pathlib import Path

import jax
import numpy as np
from clock import least_seconds
from overheads import ENV, simulator_seconds, training_seconds
from tables import table

import matinee as mt
from matinee.config.catalog import ALGORITHMS
from matinee.config.off_policy import OffPolicy
from matinee.config.on_policy import NaturalGradient
from matinee.runtime import devices
from matinee.storage.checkpoint import Checkpoint

COLUMNS = list(itertools.product(("compiled", "gymnasium"), (1, 16, 1024)))


def multiplications(run):
    """For each transition. A backward pass costs two forward ones, or one if it leaves the weights alone."""
    config, networks = run.config, run.policy.weights[0]

    def size(part):
        return sum(leaf.size for leaf in jax.tree.leaves(part) if leaf.ndim == 2)

    actor = size(networks.actor)
    if isinstance(config, OffPolicy):
        critics = size(networks.critics)
        judging = critics if isinstance(config, mt.SAC) else size(networks.critics[0])
        update = actor + 4 * critics + (3 * actor + 2 * judging) / config.actor_delay
        return actor + config.replay_ratio * config.batch_size * update
    critic, epochs = size(networks.critic), getattr(config, "epochs", 1)
    if isinstance(config, NaturalGradient):
        return (5 + 4 * config.cg_steps) * actor + (1 + 3 * epochs) * critic
    return (1 + 3 * epochs) * (actor + critic)


def unit_costs():
    """Seconds for one multiplication within a large product on one core, and for one step in Python."""
    matrix = devices.put(np.ones((512, 512), np.float32), devices.cpu())
    multiply = devices.jit(lambda x: x @ x, devices.cpu())
    product = least_seconds(lambda: multiply(matrix).block_until_ready(), 20)
    return product / 512**3, simulator_seconds()


def training_cell(name, width, backend, count, multiplication, step):
    config = ALGORITHMS[name](hidden=(width, width), num_envs=count)
    config = config.replace(warmup_steps=0) if isinstance(config, OffPolicy) else config
    seconds, run = training_seconds(config, backend)
    floor = (backend == "gymnasium") * step + multiplication * multiplications(run)
    return f"{1 / seconds:,.0f} ({seconds / floor:.1f}×)"


def write_through(path, content):
    with path.open("wb") as file:
        file.write(content)
        os.fsync(file.fileno())


def operations(folder, scale, multiplication, step):
    """Seconds and their floor, by name. At scale 1: 13,000 weights, 100,000 rows, 100 episodes, 10 runs."""
    width = round(64 * scale**0.5)
    config = mt.SAC.plain(hidden=(width, width), replay_ratio=0.001)
    run = mt.train(config, ENV, steps=100_000 * scale, out=folder / "a")
    mt.sweep(mt.A2C(), "CartPole-v1", seeds=10 * scale, out=folder / "sweep")
    checkpoint, budgets = run.out / "checkpoint.safetensors", itertools.count(run.steps + 16, 16)
    saved, obs = Checkpoint.load(checkpoint), np.ones(3, np.float32)

    def reading(*paths):
        return least_seconds(lambda: [path.read_bytes() for path in paths])

    def writing(path):
        content = path.read_bytes()
        return least_seconds(lambda: write_through(folder / "bytes", content))

    acting = multiplication * width * (width + 5)
    return {
        "`policy(obs)`": (least_seconds(lambda: run.policy(obs), 1000), acting),
        "`evaluate`": (
            least_seconds(lambda: mt.evaluate(run.policy, ENV, episodes=100 * scale)),
            100 * scale * 200 * (step + acting),
        ),
        "`load`": (least_seconds(lambda: mt.load(run.out), 5), reading(run.out / "policy.safetensors")),
        "Saving a checkpoint": (least_seconds(lambda: saved.save(folder / "copy")), writing(checkpoint)),
        "`resume` for one rollout": (
            least_seconds(lambda: mt.resume(run.out, steps=next(budgets))),
            reading(checkpoint) + writing(checkpoint),
        ),
        "`export`": (
            least_seconds(lambda: mt.export(run.policy, folder / "a.onnx")),
            writing(folder / "a.onnx"),
        ),
        "`report`": (
            least_seconds(lambda: mt.report(folder / "sweep", out=folder / "report")),
            reading(*(folder / "sweep").rglob("*.csv")),
        ),
    }


def measure():
    costs = unit_costs()
    training = [
        [f"{name.upper()} {width}", *(training_cell(name, width, *column, *costs) for column in COLUMNS)]
        for name, width in itertools.product(ALGORITHMS, (64, 256))
    ]
    with tempfile.TemporaryDirectory() as top:
        sizes = [operations(Path(top, str(scale)), scale, *costs) for scale in (1, 10)]
    return {"costs": costs, "training": training, "operations": sizes}


def duration(seconds):
    unit, factor = ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
    return f"{float(f'{seconds * factor:.2g}'):g} {unit}"


def describe(data):
    (multiplication, step), (usual, large) = data["costs"], data["operations"]
    heads = ["", *(f"{backend} × {count:,}" for backend, count in COLUMNS)]
    rows = [[name, *map(duration, (*usual[name], *large[name]))] for name in usual]
    return "\n\n".join(
        [
            f"One core made {2e-9 / multiplication:.0f} GFLOP/s, and a Python step took {1e6 * step:.0f} µs.",
            table(heads, data["training"]),
            table(["Operation", "Usual size", "Its floor", "Ten times that size", "Its floor"], rows),
        ]
    )
