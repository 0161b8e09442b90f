"""A constant that is taken from the rewards before the critic learns them (Naik et al. 2024).

A large steady reward would drown the differences that actions make.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from matinee.ops.statistics import RunningMoments

LONGEST_HORIZON = 1000.0  # steps; a discount of 1 would otherwise give endless values
HARMLESS = 2.0  # standard deviations of the reward, up to which its mean is left alone


class RewardOffset(NamedTuple):
    moments: RunningMoments  # of the reward, of 1 − discount, and of the reward where something follows

    @classmethod
    def empty(cls) -> Self:
        return cls(RunningMoments.empty((3,)))

    def update(self, reward: Array, discount: Array, valid: Array) -> RewardOffset:
        values = jnp.stack([reward, 1 - discount, reward], -1)
        counted = jnp.stack([valid, valid, valid & (discount > 0)], -1)
        return RewardOffset(self.moments.update(values, counted))

    @property
    def value(self) -> Array:
        """The constant c for which the steady part, plus discount · c, is c on average.

        A reward that never varies has no differences to drown, and is left alone too: a constant cost
        makes states that were not yet visited look better, which drives the search for a distant goal.
        """
        (mean, mean_decay, _), (all_spread, _, inner_spread) = self.moments.mean, self.moments.std
        spread = jnp.where(self.moments.size[2] > 0, inner_spread, all_spread)
        steady = mean - jnp.clip(mean, -HARMLESS * spread, HARMLESS * spread)
        return jnp.where(spread > 0, steady / jnp.maximum(mean_decay, 1 / LONGEST_HORIZON), 0)
