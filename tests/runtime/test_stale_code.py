"""Compiled code is reused only for the very computation that it was compiled from."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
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


def amplifier(inputs, key):
    return Amplifier()


def test_a_torso_and_a_learner_follow_their_globals(monkeypatch):
    def seen():
        value = mt.train(TINY.replace(network=amplifier, lr=0), Paid).policy.value([1])
        return value, mt.train(Telling(**vars(TINY)), Paid).metrics["gain"][0]

    before = seen()
    monkeypatch.setitem(GLOBALS, "gain", 3.0)
    np.testing.assert_allclose(seen(), np.multiply(before, 3), rtol=1e-6)
