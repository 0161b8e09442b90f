"""A policy inside JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import matinee as mt

OBS = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def policy():
    return mt.train(
        mt.A2C(num_envs=2, rollout_steps=8, hidden=(4,), frames=2), "CartPole-v1", steps=64
    ).policy


def test_a_scan_acts_as_a_loop_does(policy):
    def step(memory, obs):
        action, following = policy.step(obs, memory)
        return following, (action, policy.value(obs, memory))

    last, (actions, values) = jax.jit(lambda: jax.lax.scan(step, jnp.zeros(policy.memory_size), OBS))()
    memory = None
    for obs, action, value in zip(OBS, actions, values, strict=True):
        assert policy.value(obs, memory) == pytest.approx(float(value), rel=1e-4, abs=1e-5)
        expected, memory = policy.step(obs, memory)
        assert action == expected
    np.testing.assert_array_equal(last, memory)


def test_sampling_takes_a_key_and_obeys_a_mask(policy):
    keys = jax.random.split(jax.random.key(0), 200)
    free = jax.vmap(lambda key: policy.sample(OBS[0], key))(keys)
    masked = jax.vmap(lambda key: policy.sample(OBS[0], key, mask=jnp.array([False, True])))(keys)
    assert set(free.tolist()) == {0, 1}
    assert set(masked.tolist()) == {1}


def test_mistakes_are_named(policy):
    with pytest.raises(mt.UsageError, match="needs a key"):
        jax.jit(policy.sample)(OBS)
    with pytest.raises(mt.UsageError, match=r"shape \(5, 3\)"):
        jax.jit(policy.step)(OBS[:, :3])
