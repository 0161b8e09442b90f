import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import matinee as mt
from matinee.ops.losses import squared_error, td_loss

REWARDS, VALUES, DONES = [0, 0, 0, 1], [0.5, 0.4, 0.8, 0.6], [0, 0, 0, 1]


def test_the_worked_example():
    assert_allclose(mt.td_errors(REWARDS, VALUES, 9.0, DONES, 1), [-0.1, 0.4, -0.2, 0.4], atol=1e-6)
    advantages, returns = mt.compute_gae(REWARDS, VALUES, 9.0, DONES, gamma=1, lam=0.5)
    assert_allclose(advantages, [0.1, 0.4, 0, 0.4], atol=1e-6)
    assert_allclose(returns, [0.6, 0.8, 0.8, 1], atol=1e-6)


@pytest.mark.parametrize("kind", [list, np.array, jnp.array])
def test_any_kind_of_array_serves(kind):
    errors = mt.td_errors(kind([1, 1]), kind([2, 3]), 4, kind([False, False]), 0.5)
    assert_allclose(errors, [0.5, 0])


@given(st.integers(0, 2**32 - 1), st.floats(0, 1), st.floats(0, 1))
def test_gae_is_the_discounted_sum_of_td_errors_within_each_episode(seed, gamma, lam):
    rng = np.random.default_rng(seed)
    rewards, values, last = rng.normal(size=(7, 3)), rng.normal(size=(7, 3)), rng.normal(size=3)
    dones = rng.random((7, 3)) < 0.3
    deltas = rewards + gamma * np.vstack([values[1:], last]) * ~dones - values
    expected = np.zeros((7, 3))
    for start, env in np.ndindex(7, 3):
        for step in range(start, 7):
            expected[start, env] += (gamma * lam) ** (step - start) * deltas[step, env]
            if dones[step, env]:
                break
    advantages, returns = mt.compute_gae(rewards, values, last, dones, gamma, lam)
    assert_allclose(advantages, expected, atol=1e-5)
    assert_allclose(returns, expected + values, atol=1e-5)
    one_env, _ = mt.compute_gae(rewards[:, 1], values[:, 1], last[1], dones[:, 1], gamma, lam)
    assert_allclose(one_env, expected[:, 1], atol=1e-5)


def test_only_a_truncation_without_termination_bootstraps():
    rewards = mt.bootstrap_truncated([1, 1, 1, 1], [10] * 4, [0, 0, 1, 1], [0, 1, 0, 1], 0.9)
    assert_allclose(rewards, [1, 10, 1, 1])


def test_advantages_do_not_leak_from_the_next_episode():
    rewards = mt.bootstrap_truncated([0] * 4, [1, 1, 100, 100], [0] * 4, [0, 1, 0, 0], 1)
    advantages, _ = mt.compute_gae(rewards, [1, 1, 100, 100], 100, [0, 1, 0, 0], 1, 1)
    assert_allclose(advantages, 0)


def test_normalized_advantages_use_the_population_deviation():
    assert_allclose(mt.normalize_advantages([[1, 3], [1, 3]]), [[-1, 1], [-1, 1]], atol=1e-6)
    assert_allclose(mt.normalize_advantages([10000, 10001, 10002]), [-1.224745, 0, 1.224745], atol=1e-5)


def test_degenerate_advantages_stay_meaningful():
    assert_allclose(mt.normalize_advantages([3.0]), [3])
    assert_allclose(mt.normalize_advantages([1234.567] * 7), 0)


def test_invalid_rows_do_not_count_in_normalizing():
    normalized = mt.normalize_advantages([50, 1, 3], valid=jnp.array([False, True, True]))
    assert_allclose(normalized[1:], [-1, 1], atol=1e-5)


def test_the_loss_of_a_uniform_policy():
    loss = mt.actor_critic_loss(np.zeros((2, 2)), [1, 2], [0, 1], [1, 3], [0, 0], 0.5, 0.1)
    ln2 = np.log(2)
    assert loss._fields == ("total", "policy", "value", "entropy")
    assert_allclose(loss, [2 * ln2 + 1.25 - 0.1 * ln2, 2 * ln2, 2.5, ln2], rtol=1e-6)


def test_no_gradient_flows_into_advantages_or_returns():
    def total(values, advantages, returns):
        return mt.actor_critic_loss(jnp.zeros((2, 2)), values, [0, 1], advantages, returns, 0.5, 0.1).total

    grads = jax.jit(jax.grad(total, (0, 1, 2)))(jnp.array([1.0, 2.0]), jnp.ones(2), jnp.zeros(2))
    assert_allclose(grads, [[0.5, 1], [0, 0], [0, 0]])


def test_a_forbidden_action_leaves_the_loss_finite():
    loss = mt.actor_critic_loss([[0, 0, -np.inf]], [0], [0], [1], [0], 0.5, 0.1)
    assert_allclose([loss.policy, loss.entropy], np.log(2), rtol=1e-6)


def test_columns_never_broadcast_against_rows():
    row = jnp.array([0.0, 2.0])
    assert squared_error(row, row) == 0
    with pytest.raises(mt.UsageError, match="same shape"):
        squared_error(row[:, None], row)
    with pytest.raises(mt.UsageError, match="same shape"):
        td_loss(row[None], row[:, None])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: mt.td_errors([1, 2], [1, 2, 3], 0, [0, 0], 0.9), r"rewards \(2,\), values \(3,\)"),
        (lambda: mt.td_errors([1, 2], [[1], [2]], 0, [0, 0], 0.9), r"values \(2, 1\)"),
        (lambda: mt.td_errors([1, 2], [1, 2], [0, 0], [0, 0], 0.9), "last_value"),
        (lambda: mt.td_errors([], [], 0, [], 0.9), "at least one step"),
        (lambda: mt.td_errors([1, [2]], [1, 2], 0, [0, 0], 0.9), "rewards must be numbers"),
        (lambda: mt.td_errors([1], [1], None, [0], 0.9), "last_value must be numbers"),
        (lambda: mt.compute_gae([1], [1], 0, [0], 99, 0.5), "gamma must be .* from 0 to 1"),
        (lambda: mt.compute_gae([1], [1], 0, [0], 0.9, -1), "lam must be"),
        (lambda: mt.actor_critic_loss([0, 0], [0, 0], [0, 0], [0, 0], [0, 0], 1, 1), "logits"),
        (lambda: mt.actor_critic_loss([[0, 0]], [0], [2], [0], [0], 1, 1), "from 0 to 1, not 2"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(mt.MatineeError, match=cause):
        call()
