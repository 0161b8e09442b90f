"""Temporal-difference errors, advantages and returns.

Time is the first axis. Arrays have the shape (T,) or (T, N), and may cross episode ends.
"""

import jax
import jax.numpy as jnp
from jax import Array

from matinee.errors import UsageError
from matinee.ops.arrays import Numbers, as_floats, fraction, same_shape
from matinee.ops.reward_offset import LONGEST_HORIZON
from matinee.ops.statistics import center, masked_mean


def td_errors(
    rewards: Numbers, values: Numbers, last_value: Numbers, dones: Numbers, gamma: Numbers
) -> Array:
    """δ_t = r_t + γ V_{t+1} (1 − d_t) − V_t.

    `dones[t]` says that step t ended its episode. `last_value` is the value after the last row:
    one number, or one for each of the N environments.
    """
    rewards, values, dones = same_shape(rewards=rewards, values=values, dones=dones)
    last_value = as_floats("last_value", last_value)
    if last_value.shape not in ((), values.shape[1:]):
        raise UsageError(
            f"last_value must have the shape {values.shape[1:]}, like one row of values {values.shape}, "
            f"but has {last_value.shape}."
        )
    next_values = jnp.concatenate([values[1:], jnp.broadcast_to(last_value, values[:1].shape)])
    return rewards + fraction("gamma", gamma) * next_values * (1 - dones) - values


def compute_gae(
    rewards: Numbers, values: Numbers, last_value: Numbers, dones: Numbers, gamma: Numbers, lam: Numbers
) -> tuple[Array, Array]:
    """Generalised advantage estimation (Schulman et al. 2016): A_t = δ_t + γλ (1 − d_t) A_{t+1}.

    Returns the advantages A and the critic's targets A + V.
    """
    rewards, values, dones = same_shape(rewards=rewards, values=values, dones=dones)
    deltas = td_errors(rewards, values, last_value, dones, gamma)
    decays = fraction("gamma", gamma) * fraction("lam", lam) * (1 - dones)
    _, advantages = jax.lax.scan(_accumulate, jnp.zeros_like(deltas[0]), (deltas, decays), reverse=True)
    return advantages, advantages + values


def _accumulate(total: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
    term, decay = row
    total = term + decay * total
    return total, total


def bootstrap_truncated(
    rewards: Numbers, final_values: Numbers, terminated: Numbers, truncated: Numbers, gamma: Numbers
) -> Array:
    """Add γ V(final observation) to the reward wherever an episode was truncated and not terminated.

    A time limit ends the episode but not the task, so the future still counts (Pardo et al. 2018).
    Pass the result to `compute_gae`, with `dones = terminated | truncated`.
    """
    rewards, final_values, terminated, truncated = same_shape(
        rewards=rewards, final_values=final_values, terminated=terminated, truncated=truncated
    )
    cut_short = (truncated > 0) & (terminated == 0)
    return rewards + jnp.where(cut_short, fraction("gamma", gamma) * final_values, 0)


def normalize_advantages(adv: Numbers, eps: float = 1e-8, *, valid: Array | None = None) -> Array:
    """Shift and scale to mean 0 and population standard deviation 1, over the `valid` entries.

    A single advantage is returned as it is: it would become 0, and teach nothing.
    """
    (adv,) = same_shape(adv=adv)
    _, distances = center(adv, valid)
    normalized = distances / (jnp.sqrt(masked_mean(distances**2, valid)) + eps)
    return jnp.where((adv.size if valid is None else valid.sum()) > 1, normalized, adv)


def discounted_sums(carried: Array, rewards: Array, dones: Array, gamma: Numbers) -> tuple[Array, Array]:
    """G_t = r_t + γ G_{t−1} within each episode, looking back, and the part to carry to the next call."""

    def step(carried: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, decay = row
        return decay * (carried + reward), carried + reward

    return jax.lax.scan(step, carried, (rewards, jnp.where(dones, 0, fraction("gamma", gamma))))


def horizon(gamma: Array | float) -> Array:
    """1 / (1 − γ): the steps that a discounted return is worth."""
    return 1 / jnp.maximum(1 - gamma, 1 / LONGEST_HORIZON)


def n_step_return(rewards: Array, discounts: Array, taken: Array) -> tuple[Array, Array]:
    """Σ_k (Π_{j<k} d_j) r_k over a window's `taken` steps, and Π d_k, which weighs the value after them.

    The last axis runs over the window. `discounts` is γ, or 0 where a step terminated.
    """
    total, weight = jnp.zeros_like(rewards[..., 0]), jnp.ones_like(rewards[..., 0])
    for k in range(rewards.shape[-1]):
        total += jnp.where(taken[..., k], weight * rewards[..., k], 0)
        weight *= jnp.where(taken[..., k], discounts[..., k], 1)
    return total, weight
