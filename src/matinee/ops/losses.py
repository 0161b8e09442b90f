"""Losses for actors and critics."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from matinee.errors import UsageError
from matinee.ops.arrays import Numbers, as_floats, same_shape
from matinee.ops.distributions import Categorical
from matinee.ops.statistics import masked_mean


class Loss(NamedTuple):
    """total = policy + value_coef · value − entropy_coef · entropy."""

    total: Array
    policy: Array
    value: Array
    entropy: Array


def policy_gradient_objective(log_probs: Array, advantages: Array) -> Array:
    """log π(a|s) · A for each row. Its gradient is the policy gradient, so A counts as a constant."""
    return log_probs * stop_gradient(advantages)


def clipped_objective(ratios: Array, advantages: Array, clip: float) -> Array:
    """min(ρA, clip(ρ, 1 − ε, 1 + ε) A) for each row: equation 7 of Schulman et al. 2017."""
    advantages = stop_gradient(advantages)
    return jnp.minimum(ratios * advantages, jnp.clip(ratios, 1 - clip, 1 + clip) * advantages)


def td_loss(q_values: Array, targets: Array) -> tuple[Array, Array]:
    """For each row, the squared error summed over the critics, and the mean absolute error.

    `q_values` has the shape (critics, B). No gradient flows into the targets.
    """
    same_shape(q_values=q_values[0], targets=targets)
    errors = q_values - stop_gradient(targets)
    return (errors**2).sum(axis=0), jnp.abs(errors).mean(axis=0)


def squared_error(predictions: Array, targets: Array, valid: Array | None = None) -> Array:
    """mean((predictions − targets)²), with no gradient into the targets."""
    predictions, targets = same_shape(predictions=predictions, targets=targets)
    return masked_mean((predictions - stop_gradient(targets)) ** 2, valid)


def joint_loss(
    objectives: Array,
    entropies: Array,
    values: Array,
    returns: Array,
    value_coef: float,
    entropy_coef: float,
    valid: Array | None = None,
) -> Loss:
    """−mean(objective) + value_coef · mean((V − R)²) − entropy_coef · mean(entropy)."""
    policy = -masked_mean(objectives, valid)
    value = squared_error(values, returns, valid)
    entropy = masked_mean(entropies, valid)
    return Loss(policy + value_coef * value - entropy_coef * entropy, policy, value, entropy)


def actor_critic_loss(
    logits: Numbers,
    values: Numbers,
    actions: Numbers,
    advantages: Numbers,
    returns: Numbers,
    value_coef: float,
    entropy_coef: float,
) -> Loss:
    """A2C's loss for a categorical policy.

    −mean(log π · A) + value_coef · mean((V − R)²) − entropy_coef · entropy, with no gradient into
    A or R. `logits` has one more axis than the rest, and `actions` are indices into it.
    """
    values, actions, advantages, returns = same_shape(
        values=values, actions=actions, advantages=advantages, returns=returns
    )
    logits = as_floats("logits", logits)
    if logits.shape[:-1] != values.shape:
        raise UsageError(
            f"logits must have the shape of values, {values.shape}, and then one axis over the actions, "
            f"but has {logits.shape}."
        )
    count = logits.shape[-1]
    known = (actions >= 0) & (actions < count) & (actions % 1 == 0)
    if not isinstance(known, jax.core.Tracer) and not known.all():
        raise UsageError(f"actions must be whole numbers from 0 to {count - 1}, not {actions[~known][0]:g}.")
    policy = Categorical(logits)
    objectives = policy_gradient_objective(policy.log_prob(actions), advantages)
    return joint_loss(objectives, policy.entropy(), values, returns, value_coef, entropy_coef)
