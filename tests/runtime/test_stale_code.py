"""Compiled code is reused only for the very computation that it was compiled from."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import LINE, TWO

import matinee as mt
from matinee.algorithms.a2c import A2CLearner

TINY = mt.A2C(
    hidden=(), num_envs=1, rollout_steps=2, steps=2, normalize_rewards=False, normalize_observations=False
)
GLOBALS = {"wage": 1.0, "gain": 1.0}


class Time(NamedTuple):
    now: jax.Array

    def __eq__(self, other):
        return self.now == other.now


class Paid(mt.CompiledEnv):
    observation_space, action_space, max_episode_steps = LINE, TWO, 1
    bonuses = np.zeros(3, np.float32)

    def reset(self, key):
        return Time(jnp.zeros(()))

    def observe(self, state):
        return jnp.ones(1)

    def step(self, state, action, key):
        return state, GLOBALS["wage"] + jnp.dot(self.bonuses, jnp.ones(3)), False


@pytest.mark.slow
def test_a_compiled_environment_follows_its_globals_and_class_attributes(monkeypatch, compilations):
    assert mt.train(TINY, Paid).recent_return == 1
    compilations.clear()
    assert mt.train(TINY, Paid).recent_return == 1
    assert not compilations
    monkeypatch.setitem(GLOBALS, "wage", 2.0)
    assert mt.train(TINY, Paid).recent_return == 2
    monkeypatch.setattr(Paid, "bonuses", np.ones(3, np.float32))
    assert mt.train(TINY, Paid).recent_return == 5
    compilations.clear()
    with jax.default_matmul_precision("highest"):
        mt.train(TINY, Paid)
    assert compilations


class Amplifier(eqx.Module):
    def __call__(self, x):
        return GLOBALS["gain"] * x


@dataclasses.dataclass(frozen=True, kw_only=True)
class Telling(mt.A2C):
    pass


class TellingLearner(A2CLearner, config=Telling):
    def learn(self, state, rollout, context):
        return state, {"gain": GLOBALS["gain"]}


@pytest.mark.slow
def amplifier(inputs, key):
    return Amplifier()


@pytest.mark.slow
def test_a_torso_and_a_learner_follow_their_globals(monkeypatch):
    def seen():
        value = mt.train(TINY.replace(network=amplifier, lr=0), Paid).policy.value([1])
        return value, mt.train(Telling(**vars(TINY)), Paid).metrics["gain"][0]

    before = seen()
    monkeypatch.setitem(GLOBALS, "gain", 3.0)
    np.testing.assert_allclose(seen(), np.multiply(before, 3), rtol=1e-6)


SCRIPT = """
import json, sys
import equinox as eqx, gymnasium as gym, jax, jax.numpy as jnp, matinee as mt

WAGE, GAIN = {wage}, {gain}
jax.config.update("jax_default_matmul_precision", {precision!r})
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, fun_name="", **__: "backend_compile" in event and compiled.append(fun_name)
)

class Paid(mt.CompiledEnv):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)
    max_episode_steps = 1
    def reset(self, key): return jnp.ones(1)
    def observe(self, state): return state
    def step(self, state, action, key): return state, jnp.float32(WAGE), False

class Amplifier(eqx.Module):
    def __call__(self, x): return GAIN * x

config = mt.A2C(hidden=(), num_envs=1, rollout_steps=2, steps=2, lr=0)
config = config.replace(normalize_rewards=False, normalize_observations=False)
if sys.argv[1] == "own":
    run = mt.train(config.replace(network=lambda inputs, key: Amplifier()), Paid)
    seen = [run.recent_return, float(run.policy.value([1]))]
else:
    seen = mt.train(config, "CartPole-v1").metrics["entropy"].tolist()
print(json.dumps([seen, compiled.count("jit(chunk)")]))
"""


@pytest.fixture
def next_process(tmp_path):
    """Runs the script on a copy of the package. Gives what it saw, and how often training was compiled."""
    shutil.copytree(Path(mt.__file__).parent, tmp_path / "matinee")

    def run(kind, wage=1.0, gain=1.0, precision=None):
        script = SCRIPT.format(wage=wage, gain=gain, precision=precision)
        variables = os.environ | {"MATINEE_CACHE": str(tmp_path / "cache")}
        return json.loads(
            subprocess.check_output([sys.executable, "-c", script, kind], cwd=tmp_path, env=variables)
        )

    return run


@pytest.mark.slow
def test_the_next_process_follows_a_global_and_a_torso(next_process):
    (wage, value), compiled = next_process("own")
    assert (wage, compiled) == (1, 1)
    assert next_process("own") == [[wage, value], 0]
    assert next_process("own", wage=2.0) == [[2, value], 1]
    assert next_process("own", gain=4.0) == [[wage, 4 * value], 1]


@pytest.mark.slow
def test_the_next_process_follows_a_source_file_and_a_jax_setting(next_process, tmp_path):
    (entropy,), compiled = next_process("built-in")
    assert compiled == 1
    assert next_process("built-in") == [[entropy], 0]
    assert next_process("built-in", precision="highest")[1] == 1
    file = tmp_path / "matinee" / "algorithms" / "on_policy.py"
    file.write_text(file.read_text().replace('"entropy": loss.entropy', '"entropy": 2 * loss.entropy'))
    assert next_process("built-in") == [[2 * entropy], 1]
