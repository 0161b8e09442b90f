"""From quantities in any units to features between −10 and 10."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from matinee.ops.statistics import RunningMoments

LIMIT = 10.0  # on a feature
KNEE = 3.0  # standard deviations, up to which a feature is always the plain standard score
FENCE = 30.0  # standard deviations, beyond which a value is left out of the moments
FARTHEST = 1e30  # standard deviations


def standard_score(values: Array, mean: Array, std: Array) -> Array:
    # An added epsilon would swamp quantities whose units make them tiny.
    return (values - mean) / jnp.where(std > 0, std, 1)


class Standardizer(NamedTuple):
    moments: RunningMoments  # of each entry's ordinary values
    lowest: Array  # of all its values
    highest: Array

    @classmethod
    def empty(cls, entries: int) -> Self:
        lowest, highest = jnp.zeros((2, entries), jnp.float32)
        return cls(RunningMoments.empty((entries,)), lowest, highest)

    def within_fence(self, values: Array) -> Array:
        """Whether each value may join the moments. An entry that has never varied has no fence."""
        moments = self.moments
        return (jnp.abs(values - moments.mean) <= FENCE * moments.std) | (moments.variance == 0)

    def update(self, values: Array, valid: Array) -> "Standardizer":
        moments = self.moments.update(values, valid[..., None] & self.within_fence(values))
        seen, axes = jnp.where(valid[..., None], values, moments.mean), tuple(range(valid.ndim))
        lowest, highest = (jnp.where(self.moments.size > 0, end, moments.mean) for end in self[1:])
        return Standardizer(
            moments, jnp.minimum(lowest, seen.min(axes)), jnp.maximum(highest, seen.max(axes))
        )

    def __call__(self, values: Array) -> Array:
        """Standard scores. If some have passed the limit, the tail beyond the knee is squeezed to fit.

        A clip would make rare orders of 60 and 100 look alike. The squeeze is linear, which keeps them far
        apart, and never flatter than a logarithm, which keeps them apart beside a sentinel of 1e9 too.
        """
        mean, std, room = self.moments.mean, self.moments.std, LIMIT - KNEE
        score, lowest, highest = (standard_score(x, mean, std) for x in (values, self.lowest, self.highest))
        tail = jnp.clip(jnp.abs(score) - KNEE, 0, FARTHEST)
        low_end, high_end = (jnp.clip(end - KNEE, room, FARTHEST) for end in (-lowest, highest))
        end = jnp.where(score < 0, low_end, high_end)
        log_end = jnp.where(score < 0, jnp.log(1 + low_end), jnp.log(1 + high_end))
        share = jnp.maximum(tail / end, 0.5 * jnp.log(1 + tail) / log_end)
        squeezed = jnp.where(score < 0, -1, 1) * (KNEE + room * share)
        return jnp.clip(jnp.where((tail > 0) & (end > room), squeezed, score), -LIMIT, LIMIT)
