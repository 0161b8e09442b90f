"""The discount that `gamma=None` comes to."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from toy_tasks import Patience

import matinee as mt
from matinee.algorithms.horizon import Horizon
from matinee.algorithms.learner import Rollout


def after(rewards, done, horizon=None, terminates=False):
    rewards, done = jnp.float32(np.array(rewards))[:, None], jnp.array(done, bool)[:, None]
    rollout = Rollout((), rewards, (), rewards, done & terminates, done, (), jnp.ones_like(done))
    return (horizon or Horizon.empty(1)).update(rollout, rewards)


def horizon_of(*episodes, steps=None):
    done = [step == len(episode) - 1 for episode in episodes for step in range(len(episode))]
    horizon = after(np.concatenate(episodes), done)
    return 1 / (1 - float(horizon._replace(steps=steps or horizon.steps).gamma))


@pytest.mark.parametrize(
    ("length", "steps", "expected"),
    [(90, 5000, 20), (90, 30_000, 30), (90, 10**6, 50), (500, 10**6, 100), (2000, 2000, 100)],
)
def test_steady_rewards_get_a_horizon_that_grows_with_the_episodes_and_the_run(length, steps, expected):
    assert_allclose(horizon_of(np.ones(length), steps=steps), expected, rtol=1e-3)


def test_episodes_that_terminate_count_more_fully():
    episode = np.ones(60), np.arange(60) == 59
    half_fell = after(*episode, after(*episode), terminates=True)
    assert_allclose(1 / (1 - half_fell.gamma), 0.6 * 60, rtol=1e-3)


def test_with_hindsight_a_crash_at_the_end_does_not_lengthen_the_horizon():
    crash = [-0.5] * 49 + [-100], np.arange(50) == 49
    assert_allclose(after(*crash, Horizon.empty(1, has_hindsight=True), terminates=True).gamma, 0.95)


def test_with_hindsight_the_mean_episode_counts():
    ends = np.isin(np.arange(900), [49, 849])  # and a third is under way
    horizon = after(np.ones(900), ends, Horizon.empty(1, has_hindsight=True), terminates=True)
    assert_allclose(1 / (1 - horizon.gamma), 900 / 3 / 5, rtol=1e-3)


@pytest.mark.parametrize("unit", [1e-6, 1, -1e6])
def test_a_late_reward_counts_by_its_size_in_any_unit(unit):
    early, late = unit * np.array([1] + [0] * 150), unit * np.array([0] * 150 + [10])
    assert_allclose(horizon_of(early, late), 4 * 150 * 10 / 11, rtol=1e-3)


def test_a_reward_in_mid_episode_is_late_only_after_a_silence():
    silent, noisy = np.zeros(200), np.random.default_rng(0).normal(0, 0.01, 200)
    silent[100] = noisy[100] = 50
    assert_allclose(horizon_of(silent), 4 * 100, rtol=1e-3)
    assert_allclose(horizon_of(noisy), 200 / 5, rtol=1e-3)


def test_a_final_reward_is_late_after_noisy_ones_too():
    assert_allclose(horizon_of([0.1, -0.1] * 50 + [90]), 4 * 100 * 90 / 100, rtol=1e-3)


@given(st.lists(st.tuples(st.integers(-1, 2), st.booleans()), min_size=8, max_size=8))
def test_where_a_rollout_ends_changes_nothing(rows):
    rewards, done = zip(*rows, strict=True)
    whole, halves = after(rewards, done), after(rewards[4:], done[4:], after(rewards[:4], done[:4]))
    assert_allclose(whole[1:], halves[1:])


@pytest.mark.slow
def test_the_discount_is_logged_and_resume_can_fix_it(tmp_path):
    env = functools.partial(Patience, 100)
    run = mt.train(mt.A2C(hidden=(8,)), env, steps=3000, out=tmp_path / "run")
    assert 300 < 1 / (1 - run.metrics["gamma"][-1]) <= 400
    assert mt.resume(tmp_path / "run", env=env, steps=4000, gamma=0.9).config.gamma == 0.9


@pytest.mark.learning
@pytest.mark.parametrize(
    ("name", "wait", "steps"), [("ppo", 150, 200_000), ("sac", 150, 30_000), ("ppo", 600, 300_000)]
)
def test_the_defaults_wait_for_a_late_reward(name, wait, steps):
    env = functools.partial(Patience, wait)
    assert mt.evaluate(mt.train(name, env, steps=steps).policy, env, episodes=1).mean == 10
