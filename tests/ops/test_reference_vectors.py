"""Known answers from other libraries' tests. Each function below checks the cases of one kind."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from probes import LINE, UNIT

import matinee as mt
from matinee.algorithms.learner import Rollout
from matinee.ops.distributions import Categorical, Gaussian
from matinee.ops.losses import clipped_objective
from matinee.ops.projection import categorical_target, cross_entropy, project
from matinee.ops.returns import n_step_return
from matinee.replay.buffer import Replay
from matinee.spaces import Spaces
from matinee.tasks.pendulum import Pendulum

# The cases give a discount for each step. With γ = 1, a fractional `done` of 1 − discount is the same.


def td_error(rewards, discounts, values, next_values):
    return mt.td_errors(rewards[None], values[None], next_values, 1 - discounts[None], 1)[0]


def gae(rewards, discounts, values, lam):
    return mt.compute_gae(rewards, values[:-1], values[-1], 1 - discounts, 1, lam)[0]


def lambda_return(rewards, discounts, next_values, lam):
    return mt.compute_gae(rewards, jnp.roll(next_values, 1), next_values[-1], 1 - discounts, 1, lam)[1]


def lambda_return_flags(rewards, terminated, truncated, values, next_values, gamma, lam):
    rewards = mt.bootstrap_truncated(rewards, next_values, terminated, truncated, gamma)
    return mt.compute_gae(rewards, values, next_values[-1], terminated | truncated, gamma, lam)[1]


def n_step_discounts(rewards, discounts, next_values, n):
    window = np.arange(len(rewards))[:, None] + np.arange(n)
    inside = np.minimum(window, len(rewards) - 1)
    total, weight = n_step_return(rewards[inside], discounts[inside], window < len(rewards))
    return total + weight * next_values[inside[:, -1]]


def n_step_flags(rewards, terminated, truncated, next_values, gamma, n):
    """Through a replay ring that has wrapped, with each next value stored as the next observation."""
    count = len(rewards)
    seen = (next_values.astype(float)[:, None, None],)
    columns = rewards[:, None] * 1.0, terminated[:, None] > 0, truncated[:, None] > 0
    rollout = Rollout(seen, seen[0], (), *columns, seen, jnp.ones((count, 1), bool))
    replay = (
        Replay.empty(Spaces(LINE, UNIT), count).insert(jax.tree.map(lambda x: x[:2], rollout)).insert(rollout)
    )
    rows = replay.windows((jnp.arange(count) + 2) % count, 1, int(n), gamma, True)
    return rows.reward + rows.discount * rows.next_obs[0][:, 0]


def projection(atoms, weights, target_atoms):
    return project(atoms, weights, target_atoms)


def categorical_td_loss(atoms, logits, rewards, discounts, next_logits):
    return cross_entropy(logits * 1.0, categorical_target(rewards, discounts, next_logits * 1.0, atoms))


def ppo_clip_loss(logits, old_logits, actions, adv, eps):
    new, old = (Categorical(x * 1.0).log_prob(actions) for x in (logits, old_logits))
    return -clipped_objective(jnp.exp(new - old), adv, eps).mean()


def pg_loss(logits, actions, adv, weights):
    return mt.actor_critic_loss(logits, adv, actions, weights * adv, adv, 0, 0).policy


def entropy_loss(logits, weights):
    return -(weights * Categorical(logits * 1.0).entropy()).mean()


def softmax(logits):
    return jnp.exp(Categorical(logits[:, None] * 1.0).log_prob(jnp.arange(logits.shape[-1])))


def gaussian_log_prob(mean, std, x):
    return Gaussian(mean, jnp.log(std)).log_prob(x)


def gaussian_entropy(std):
    return Gaussian(0 * std, jnp.log(std)).entropy()


def gaussian_kl(mean, std, other_mean, other_std):
    return Gaussian(mean, jnp.log(std)).kl(Gaussian(other_mean, jnp.log(other_std)))


def pendulum_step(obs, action, g):
    env = Pendulum(g=float(g))
    state, reward, _ = env.step(jnp.array([jnp.arctan2(obs[1], obs[0]), obs[2]]), action[None], None)
    return [*env.observe(state), reward]


KINDS = [
    td_error, gae, lambda_return, lambda_return_flags, n_step_discounts, n_step_flags, projection,
    categorical_td_loss, ppo_clip_loss, pg_loss, entropy_loss, softmax, gaussian_log_prob, gaussian_entropy,
    gaussian_kl, pendulum_step,
]  # fmt: skip


@pytest.mark.parametrize("kind", KINDS)
def test_known_answers(kind, vectors):
    cases = [case for case in vectors if case["kind"] == kind.__name__]
    assert cases
    for case in cases:
        found = kind(**{name: jnp.array(value) for name, value in case["inputs"].items()})
        assert_allclose(found, case["expected"], atol=case["atol"], rtol=1e-6, err_msg=case["id"])


def test_no_kind_is_left_out(vectors):
    assert {case["kind"] for case in vectors} == {kind.__name__ for kind in KINDS}
