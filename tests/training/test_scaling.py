"""No single value wrecks the scaling of observations or rewards."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from probes import LINE, TWO

import matinee as mt
from matinee.algorithms import scaling
from matinee.algorithms.learner import Rollout
from matinee.networks.normalizers import Normalizers
from matinee.spaces import Spaces

CONFIG = mt.A2C(num_envs=4, rollout_steps=4, gamma=0.9)
ROWS = 8000
RNG = functools.partial(np.random.default_rng, 0)


@jax.jit
def _scaled(obs, rewards, ends):
    def step(state, row):
        (normalizers, watch, discounted), no = state, jnp.zeros((4, 4), bool)
        rollout = Rollout((row[0][..., None],), None, None, row[1], no, no | row[2], None, ~no)
        normalizers, watch, discounted, _ = scaling.with_rewards(
            normalizers, watch, discounted, rollout, CONFIG
        )
        normalizers, watch = scaling.with_observations(normalizers, watch, rollout)
        return (normalizers, watch.advanced(rollout), discounted), None

    normalizers = Normalizers.empty(Spaces(LINE, TWO), True, True)
    start = normalizers, scaling.Monitors.empty(normalizers, CONFIG), jnp.zeros(4)
    return jax.lax.scan(
        step, start, (obs.reshape(-1, 4, 4), rewards.reshape(-1, 4, 4), ends.reshape(-1, 4, 4))
    )[0][0]


def after(values, length=10):
    """The normalisers, once these have been both the observations and the rewards."""
    ends = np.arange(len(values)) // 4 % length == length - 1
    return _scaled(np.float32(values), np.float32(values), ends)


def features(normalizers, *values):
    return np.asarray(normalizers.features((np.float32(values)[:, None],))[:, 0])


def tempered(normalizers, reward):
    return float(normalizers.tempered(jnp.float32(reward), False, 0.9))


def mixed(usual, rare, share):
    return np.where(RNG().random(ROWS) < share, rare, usual)


def normal(mean=0.0, std=1.0):
    return np.random.default_rng(1).normal(mean, std, ROWS)


@given(st.sampled_from([-9999, 999, 1e6, 3e38]), st.sampled_from([1e-3, 0.05, 0.6]), st.booleans())
def test_a_sentinel_leaves_the_statistics_alone(sentinel, share, comes_first):
    values = mixed(normal(5, 2), sentinel, share)
    values[0] = sentinel if comes_first else 5
    low, high, far = features(after(values), 3, 7, sentinel)
    assert_allclose([low, high], [-1, 1], atol=0.15)
    assert 5 < abs(far) <= 10


def test_garbage_and_a_sentinel_beside_flags_are_left_out_too():
    garbage = mixed(normal(), np.random.default_rng(2).uniform(-1e8, 1e8, ROWS), 0.1)
    assert_allclose(features(after(garbage), -1, 1), [-1, 1], atol=0.15)
    flags = mixed(normal() > 0, -9999, 0.05)
    assert_allclose(features(after(flags), 0, 1), [-1, 1], atol=0.15)


def test_clean_values_get_their_plain_standard_score():
    values = normal(1000, 0.1) + np.linspace(0, 1, ROWS)
    assert_allclose(
        features(after(values), 1000, 1002), ([1000, 1002] - values.mean()) / values.std(), atol=0.1
    )


@pytest.mark.parametrize("usual", [0, normal(0, 0.1)], ids=["sparse", "noisy"])
def test_rare_large_values_stay_far_apart(usual):
    sixty, hundred = features(after(mixed(usual, np.where(normal() > 0, 60, 100), 0.002)), 60, 100)
    assert hundred - sixty > 2


@pytest.mark.parametrize(("mean", "std"), [(0, 1e-3), (0, 1e3), (1e4, 1), (3, 0.01)])
def test_the_statistics_follow_a_change_of_scale(mean, std):
    values = np.where(np.arange(ROWS) < ROWS // 2, normal(), normal(mean, std))
    assert_allclose(features(after(values), mean - std, mean + std), [-1, 1], atol=0.3)


def test_a_controller_that_settles_keeps_its_scale():
    errors = np.tile(0.5 ** np.arange(500) + 1e-5 * normal()[:500], ROWS // 500)
    errors[:1000] = normal()[:1000]
    normalizers = after(errors, length=125)
    assert_allclose(normalizers.observations.moments.std, errors.std(), rtol=0.1)
    assert tempered(normalizers, -1) == -1


@pytest.mark.parametrize("rewards", [normal(), mixed(0, 50, 0.01), -(normal() ** 4), np.ones(ROWS)])
def test_ordinary_rewards_are_learned_as_they_are(rewards):
    assert_array_equal(after(rewards).tempered(np.float32(rewards), False, 0.9), np.float32(rewards))


@given(st.sampled_from([-1e6, 1e6, -1e30]), st.sampled_from([0, 100, 3000]), st.booleans())
def test_one_spike_leaves_the_reward_scale_alone(spike, when, steady):
    clean = np.ones(ROWS) if steady else normal(1, 0.3)
    normalizers = after(np.where(np.arange(ROWS) == when, spike, clean))
    assert_allclose(normalizers.reward_scale, after(clean).reward_scale, rtol=0.1)
    assert 2 < abs(tempered(normalizers, spike)) < 100


@pytest.mark.parametrize("share", [0.003, 0.02, 0.2])
def test_fines_shrink_but_still_outweigh_all_else(share):
    fine = -tempered(after(mixed(normal(1, 0.3), -1e5, share)), -1e5)
    assert 2 < fine * share < 20


def test_a_fine_that_is_paid_for_ever_is_felt_in_full():
    rewards = np.tile(mixed(normal(1, 0.3), -200, 0.1), 40)
    assert tempered(after(rewards[:ROWS]), -200) > -100
    assert tempered(after(rewards), -200) == -200


def test_a_small_fine_is_not_lost_beside_a_huge_one():
    draws = RNG().random(ROWS)
    normalizers = after(np.select([draws < 0.07, draws < 0.077], [-1e7, -200], normal(1, 0.3)))
    assert tempered(normalizers, -1e7) < tempered(normalizers, -200) == -200


def test_a_bad_gamble_stays_bad_and_a_recurring_prize_stays_whole():
    draws = RNG().random(ROWS)
    normalizers = after(np.select([draws < 0.01, draws < 0.03], [-1e5, 1e3], normal(0, 0.1)))
    assert tempered(normalizers, 1e3) == 1e3
    assert 0.01 * tempered(normalizers, -1e5) + 0.02 * 1e3 < 0


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_the_reward_scale_follows_a_change_of_units(factor):
    normalizers = after(normal() * np.where(np.arange(ROWS) < ROWS // 4, 1, factor))
    assert_allclose(normalizers.reward_scale, factor * after(normal()).reward_scale, rtol=0.3)


class RisingPrizes(mt.CompiledEnv):
    """Every fiftieth step pays a little more than the last that paid."""

    observation_space, action_space = LINE, TWO

    def reset(self, key):
        return jnp.int32(0)

    def observe(self, state):
        return jnp.ones(1)

    def step(self, state, action, key):
        return state + 1, (state % 50 == 0) * (1 + state / 100), jnp.bool(False)


@pytest.mark.slow
def test_sparse_rewards_that_grow_change_no_value():
    """The critic is all but frozen. If its values grew with the scale, finishing a task would look bad."""
    frozen = {"lr": 1e-12, "normalize_observations": False, "center_rewards": False, "gamma": 0.1}
    config = mt.PPO(num_envs=4, rollout_steps=64, **frozen)
    early, late = (mt.train(config, RisingPrizes(), steps=steps).policy for steps in (512, 8192))
    assert late.weights[1].reward_scale > 5 * early.weights[1].reward_scale
    assert late.value([1.0]) == pytest.approx(early.value([1.0]), rel=0.1)


class NoPrizes(RisingPrizes):
    def observe(self, state):
        return jnp.float32([state % 3])

    def step(self, state, action, key):
        return state + 1 + action, jnp.float32(0), jnp.bool(False)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [mt.PPO, mt.TRPO])
def test_until_a_first_reward_every_option_stays_as_likely(algorithm):
    run = mt.train(algorithm(num_envs=4, rollout_steps=64), NoPrizes(), steps=8192)
    assert run.metrics["entropy"].min() > 0.999 * np.log(2)


@pytest.mark.parametrize("chance_of_ending", [0.05, 0.2])
def test_a_constant_reward_shrinks_no_value(chance_of_ending):
    """As on CartPole, where values that were held back left A2C short of the score with a seed in four."""
    ages = np.random.default_rng(0).geometric(chance_of_ending, (2, 4096))
    returns, valid = np.float32((1 - 0.98**ages) / 0.02), jnp.ones(4096, bool)
    before = Normalizers.empty(Spaces(LINE, TWO), False, True).with_returns(returns[0], valid)
    after = before.with_returns(1.2 * returns[1], valid)
    assert after.reward_scale > 1.05 * before.reward_scale
    assert scaling.shrinkage(before, after, jnp.bool(False)) == 1
