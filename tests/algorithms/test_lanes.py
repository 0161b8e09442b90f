"""The actor's lane and the critic's give one result, on two threads or in turn, on any number of cores."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from probes import probe, same_weights

import matinee as mt
from matinee.training import compiled_trainer, pacing, resources

OFF_POLICY = {"hidden": (8,), "batch_size": 16, "warmup_steps": 32, "steps": 256, "replay_ratio": 1}
ON_POLICY = {"hidden": (8,), "num_envs": 2, "rollout_steps": 16, "batch_size": 8, "steps": 128}


def assert_close(first, second):
    for pair in zip(*(jax.tree.leaves(run.policy.weights) for run in (first, second)), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "collector"),
    [
        (mt.PPO(**ON_POLICY), "compiled"),
        (mt.TRPO(**ON_POLICY), "host"),
        (mt.SAC(**OFF_POLICY, lane_updates=5), "host"),
        (mt.TD3(**OFF_POLICY, lane_updates=5), "compiled"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_two_threads_give_what_one_gives_in_turn(config, collector, monkeypatch):
    def train(on_two):
        for module in (resources, compiled_trainer):
            monkeypatch.setattr(module, "wants_two_cores", lambda job: on_two)
        return mt.train(config, probe(collector, 5, False))

    together = train(True)
    assert_close(together, train(False))
    monkeypatch.setattr(pacing, "CHUNK_SECONDS", 0)
    assert same_weights(together.policy, train(True).policy)


@pytest.mark.learning
def test_the_lanes_make_every_update_and_their_lag_is_real():
    exact, lagged = (mt.train(mt.DDPG(**OFF_POLICY, lane_updates=size), "Pendulum-v1") for size in (0, 5))
    assert exact.metrics["updates"][-1] == lagged.metrics["updates"][-1] > 0
    assert not same_weights(exact.policy, lagged.policy)


ON_SO_MANY_CORES = """
import hashlib, os, sys, tempfile
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import matinee as mt

config = mt.SAC(hidden=(8,), batch_size=16, warmup_steps=32, steps=512, lane_updates=5)
whole = mt.train(config, "Pendulum-v1")
with tempfile.TemporaryDirectory() as out:
    pauses = {"eval_every": 256, "eval_episodes": 1}
    mt.train(config, "Pendulum-v1", out=out, **pauses, callback=lambda run: run.steps >= 256)
    resumed = mt.resume(out)
swept = mt.sweep(config, "Pendulum-v1", seeds=2).runs[0]
for run in (whole, resumed, swept):
    print(hashlib.sha256(b"".join(leaf.tobytes() for leaf in run.policy.leaves)).hexdigest())
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to choose its cores")
def test_a_run_its_resumption_and_a_sweep_agree_on_one_core_and_on_two():
    hashes = [
        line
        for cores in "12"
        for line in subprocess.check_output([sys.executable, "-c", ON_SO_MANY_CORES, cores]).split()
    ]
    assert hashes == [hashes[0]] * 6
