"""Answers worked out in the tests themselves, so that they need no outside data.

TD errors, and GAE across endings, are worked out in test_building_blocks.py.
"""

from math import e, log, pi, sqrt

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import LINE, UNIT

import matinee as mt
from matinee.algorithms.learner import Rollout
from matinee.ops.distributions import Categorical, Gaussian
from matinee.ops.losses import clipped_objective
from matinee.ops.projection import categorical_target, cross_entropy, project
from matinee.ops.returns import n_step_return
from matinee.replay.buffer import Replay
from matinee.spaces import Spaces

ATOMS = np.float32([0, 2, 4])
# Three steps, of which the second ends its episode. `kept` is 1 if the value after it still counts.
ENDINGS = pytest.mark.parametrize(
    ("terminated", "truncated", "kept"),
    [([0, 1, 0], [0, 0, 0], 0), ([0, 0, 0], [0, 1, 0], 1), ([0, 1, 0], [0, 1, 0], 0)],
    ids=["terminated", "truncated", "both"],
)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def gae(*arguments):
    """`compute_gae` as one program, which compiles sooner than each of its operations in turn."""
    return jax.jit(mt.compute_gae)(*map(np.float32, arguments))


def logits_for(*weights):
    """Their softmax is each weight's share of the sum."""
    return np.log(np.float32(weights))


def gaussian(mean, std):
    return Gaussian(np.float32(mean), np.log(np.float32(std)))


def test_gae_discounts_later_errors_by_gamma_and_lambda():
    gamma, lam = 0.9, 0.5
    errors = [1 + gamma * 20 - 10, 2 + gamma * 30 - 20, 3 + gamma * 40 - 30]
    advantages, _ = gae([1, 2, 3], [10, 20, 30], 40, [0, 0, 0], gamma, lam)
    assert_close(
        advantages,
        [errors[0] + 0.45 * errors[1] + 0.45**2 * errors[2], errors[1] + 0.45 * errors[2], errors[2]],
    )


@pytest.mark.parametrize("lam", [0, 0.25, 1])
def test_the_lambda_return_is_a_mean_of_n_step_returns(lam):
    one_step = 1 + 0.5 * 20
    two_steps = 1 + 0.5 * 2 + 0.25 * 30
    three_steps = 1 + 0.5 * 2 + 0.25 * 3 + 0.125 * 40
    _, returns = gae([1, 2, 3], [10, 20, 30], 40, [0, 0, 0], 0.5, lam)
    # The longest return also takes the weight of all those that would be longer.
    assert_close(returns[0], (1 - lam) * one_step + (1 - lam) * lam * two_steps + lam**2 * three_steps)


@ENDINGS
def test_the_lambda_return_stops_at_an_ending(terminated, truncated, kept):
    gamma, lam = 0.5, 0.25
    values, next_values = [10, 20, 30], [20, 8, 40]  # 8 is that of the episode's final observation
    third = 3 + gamma * 40
    second = 2 + gamma * kept * 8  # nothing comes from the third step, which is another episode's
    first = 1 + gamma * ((1 - lam) * 20 + lam * second)
    rewards = mt.bootstrap_truncated([1, 2, 3], next_values, terminated, truncated, gamma)
    _, returns = gae(rewards, values, 40, np.maximum(terminated, truncated), gamma, lam)
    assert_close(returns, [first, second, third])


@pytest.mark.parametrize(
    ("discounts", "taken", "total", "weight"),
    [
        ([0.5, 0.5, 0.5], [1, 1, 1], 1 + 0.5 * 2 + 0.25 * 3, 0.125),
        ([0.5, 0.5, 0.5], [1, 1, 0], 1 + 0.5 * 2, 0.25),
        ([0.5, 0, 0.5], [1, 1, 1], 1 + 0.5 * 2, 0),
        ([0.9, 0.8, 0.7], [1, 1, 1], 1 + 0.9 * 2 + 0.9 * 0.8 * 3, 0.9 * 0.8 * 0.7),
    ],
    ids=["whole", "cut short", "terminated", "uneven"],
)
def test_an_n_step_return_and_the_weight_of_the_value_after_it(discounts, taken, total, weight):
    assert_close(
        n_step_return(np.float32([1, 2, 3]), np.float32(discounts), np.bool_(taken)), [total, weight]
    )


@jax.jit
def three_step_targets(rewards, terminated, truncated, next_values):
    """From a replay buffer of one environment, with γ = 0.5. Each observation is its own value."""
    seen = (next_values[:, None, None],)
    columns = rewards[:, None], terminated[:, None], truncated[:, None]
    rollout = Rollout(seen, seen[0], (), *columns, seen, jnp.ones((3, 1), bool))
    rows = Replay.empty(Spaces(LINE, UNIT), 3).insert(rollout).windows(jnp.arange(3), 1, 3, 0.5, True)
    return rows.reward + rows.discount * rows.next_obs[0][:, 0]


@ENDINGS
def test_a_replayed_window_stops_at_an_ending_and_at_the_newest_step(terminated, truncated, kept):
    flags = np.bool_(terminated), np.bool_(truncated)
    targets = three_step_targets(np.float32([1, 2, 3]), *flags, np.float32([20, 8, 40]))
    assert_close(targets, [1 + 0.5 * 2 + 0.25 * kept * 8, 2 + 0.5 * kept * 8, 3 + 0.5 * 40])


def test_projection_shares_each_weight_between_the_nearest_atoms():
    projected = project(np.float32([0.5, 2, 7]), np.float32([0.4, 0.5, 0.1]), ATOMS)
    # 0.5 is a quarter of the way from 0 to 2. Then 2 is an atom itself, and 7 lies beyond the last.
    assert_close(projected, [0.4 * 3 / 4, 0.4 / 4 + 0.5, 0.1])


def test_the_categorical_loss_is_the_cross_entropy_with_the_moved_distribution():
    # A reward of 1 and a discount of 0.5 move the atoms 0, 2 and 4 to 1, 2 and 3.
    target = [0.2 / 2, 0.2 / 2 + 0.3 + 0.5 / 2, 0.5 / 2]
    found = jax.jit(categorical_target)(np.float32(1), np.float32(0.5), logits_for(2, 3, 5), ATOMS)
    assert_close(found, target)
    loss = -(target[0] * log(1 / 8) + target[1] * log(2 / 8) + target[2] * log(5 / 8))
    assert_close(jax.jit(cross_entropy)(logits_for(1, 2, 5), found), loss)


objective_and_slope = jax.jit(jax.value_and_grad(clipped_objective))


@pytest.mark.parametrize(
    ("ratio", "advantage", "objective", "slope"),
    [
        (1.1, 2, 1.1 * 2, 2),
        (1.5, 2, 1.2 * 2, 0),  # a good action gains nothing beyond 1 + ε,
        (0.5, 2, 0.5 * 2, 2),  # but its fall counts in full
        (0.5, -2, 0.8 * -2, 0),  # a bad action gains nothing below 1 − ε,
        (1.5, -2, 1.5 * -2, -2),  # but its rise counts in full
    ],
)
def test_ppo_clips_only_the_gains(ratio, advantage, objective, slope):
    assert_close(objective_and_slope(ratio, float(advantage), 0.2), [objective, slope])


def test_the_policy_gradient_loss_and_its_gradient():
    def loss(logits):
        return mt.actor_critic_loss(logits, [0, 0], [1, 0], [2, -3], [0, 0], 0, 0).policy

    value, gradient = jax.jit(jax.value_and_grad(loss))(logits_for([1, 3], [1, 4]))
    assert_close(value, -(2 * log(3 / 4) - 3 * log(1 / 5)) / 2)
    # For each of the two rows: −A (1 for the action taken, less the probability) / 2.
    assert_close(gradient[0], [-2 * (0 - 1 / 4) / 2, -2 * (1 - 3 / 4) / 2])
    assert_close(gradient[1], [3 * (1 - 1 / 5) / 2, 3 * (0 - 4 / 5) / 2])


@pytest.mark.parametrize("shift", [0, 100])  # e to the 100 would overflow a float32
def test_softmax_ignores_a_shift(shift):
    log_probs = jax.jit(Categorical.log_prob)(Categorical(np.float32([0, 1, 2]) + shift), np.arange(3))
    total = 1 + e + e**2
    assert_close(np.exp(log_probs), [1 / total, e / total, e**2 / total])


def test_the_entropy_of_a_half_and_two_quarters():
    entropy = jax.jit(Categorical.entropy)(Categorical(logits_for(2, 1, 1)))
    assert_close(entropy, log(2) / 2 + log(4) / 4 + log(4) / 4)


def test_a_gaussians_log_probability_is_that_of_the_product_of_its_densities():
    first = e ** (-(2**2) / 2) / (3 * sqrt(2 * pi))  # 7 is two deviations of 3 above 1
    second = e ** (-(1**2) / 2) / (0.5 * sqrt(2 * pi))  # −2.5 is one deviation of 0.5 below −2
    log_prob = jax.jit(Gaussian.log_prob)(gaussian([1, -2], [3, 0.5]), np.float32([7, -2.5]))
    assert_close(log_prob, log(first * second))


def test_a_gaussians_entropy_depends_only_on_its_spread():
    entropy = jax.jit(Gaussian.entropy)(gaussian([1, -2], [3, 0.5]))
    assert_close(entropy, log(2 * pi * e * 3**2) / 2 + log(2 * pi * e * 0.5**2) / 2)


def test_the_kl_divergence_of_gaussians_in_each_direction():
    """For each component, KL(p ‖ q) = log(σ_q / σ_p) + (σ_p² + (μ_p − μ_q)²) / (2 σ_q²) − 1/2."""
    narrow, wide, kl = gaussian([0, 1], [1, 2]), gaussian([3, 5], [2, 2]), jax.jit(Gaussian.kl)
    second = 4**2 / (2 * 2**2)  # with equal spreads, only the distance is left
    assert_close(kl(narrow, wide), log(2 / 1) + (1**2 + 3**2) / (2 * 2**2) - 1 / 2 + second)
    assert_close(kl(wide, narrow), log(1 / 2) + (2**2 + 3**2) / (2 * 1**2) - 1 / 2 + second)
