"""Brax and MuJoCo Playground."""

import importlib

import jax
import numpy as np
import pytest
from by_hand import RAW_KEY, TINY, assert_close, assert_resumes_exactly, episode

import matinee as mt

pytestmark = pytest.mark.suites


def assert_steps_alike(env, first, steps):
    state, step = jax.jit(env.reset)(RAW_KEY), jax.jit(env.step)
    assert_close(first, state.obs)
    for action, result in steps:
        state = step(state, action)
        assert_close(
            (result.next_obs, result.reward, result.terminated), (state.obs, state.reward, state.done)
        )


@pytest.mark.parametrize(("limit", "is_cut"), [(2, True), (1000, False)])
def test_braxs_transitions_are_its_own(limit, is_cut):
    env = importlib.import_module("brax.envs").create("inverted_pendulum", episode_length=limit, batch_size=8)
    first, steps = episode(env, lambda obs: np.float32([0.2]))
    assert_steps_alike(env.unwrapped, first, steps)
    assert (steps[-1][1].truncated, len(steps) == limit) == (is_cut, is_cut)


def test_playgrounds_transitions_are_its_own():
    registry = importlib.import_module("mujoco_playground").registry
    env = registry.load("CartpoleBalance", config_overrides={"impl": "jax", "episode_length": 5})
    first, steps = episode(env, lambda obs: np.float32([0.5]))
    assert_steps_alike(env, first, steps)
    assert (len(steps), steps[-1][1].truncated) == (5, True)


@pytest.mark.parametrize("name", ["brax:inverted_pendulum", "playground:CartpoleBalance"])
def test_a_run_resumes_by_its_id(tmp_path, name):
    run = assert_resumes_exactly(name, tmp_path, env_kwargs={"episode_length": 10})
    assert run.episodes.length.max() == 10


def test_only_the_critic_reads_a_privileged_state():
    envs = importlib.import_module("brax.envs")

    class Privileged(envs.Wrapper):
        def reset(self, key):
            return self.split(self.env.reset(key))

        def step(self, state, action):
            return self.split(self.env.step(state, action))

        def split(self, state):
            return state.replace(obs={"state": state.obs[:1], "privileged_state": state.obs})

    run = mt.train(TINY, Privileged(envs.get_environment("fast")), steps=64)
    assert run.config.critic_only == ("privileged_state",)
    assert run.policy({"state": np.zeros(1)}).shape == (1,)
