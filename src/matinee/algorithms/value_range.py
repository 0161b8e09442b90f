"""Where a categorical critic's atoms lie, if the user has not said: over the returns seen so far."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from matinee.algorithms.learner import Context, Rollout
from matinee.config.off_policy import OffPolicy
from matinee.ops.returns import discounted_sums, horizon
from matinee.replay import hindsight

MARGIN = 0.2  # of the span of returns seen, left free at each end for better and worse ones


class ReturnsSeen(NamedTuple):
    """The extremes of the discounted returns so far, in reward units from the value offset."""

    low: Array
    high: Array
    carried: Array  # (2, N): each running episode's discounted rewards, and its discounted steps

    @classmethod
    def empty(cls, num_envs: int) -> Self:
        return cls(jnp.float32(0), jnp.float32(0), jnp.zeros((2, num_envs), jnp.float32))

    def update(self, rollout: Rollout, context: Context, config: OffPolicy) -> ReturnsSeen:
        low, high, carried = jax.tree.map(lambda each: jnp.where(context.rescaled, 0, each), self)
        rewards = context.normalizers.tempered(rollout.reward, rollout.terminated, config.known_gamma)
        rewards = rollout.valid * context.normalizers.centered(rewards, rollout.discount(config))
        terms = jnp.stack([rewards, rollout.valid.astype(jnp.float32)], axis=1)
        carried, sums = discounted_sums(carried, terms, rollout.done[:, None], config.known_gamma)
        returns, steps = sums[:, 0], sums[:, 1]
        # Values look past a time limit, so there an episode counts as going on at its mean rate.
        cut_short = rollout.truncated & ~rollout.terminated
        returns *= jnp.where(cut_short, jnp.maximum(horizon(config.known_gamma) / steps, 1), 1)
        seen = jnp.where(rollout.valid, jnp.stack([returns, rewards]), 0)
        if rollout.relabelling:
            steady, counted = hindsight.steady_returns(
                rollout.relabelling, context.normalizers, config.known_gamma
            )
            seen = jnp.append(seen, jnp.where(counted, steady, 0))
        return ReturnsSeen(jnp.minimum(low, seen.min()), jnp.maximum(high, seen.max()), carried)

    def value_range(self, config: OffPolicy, offset: Array | float, bonus: Array | float) -> Array:
        """The first and the last atom. `bonus` is what the targets add to each reward."""
        if config.value_min is not None:
            return jnp.array([config.value_min, config.value_max]) - offset
        added = bonus * horizon(config.known_gamma)
        low, high = self.low + jnp.minimum(added, 0), self.high + jnp.maximum(added, 0)
        margin = jnp.where(high > low, MARGIN * (high - low), 1)
        return jnp.stack([low - margin, high + margin])
