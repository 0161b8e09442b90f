"""From quantities in any units to features between −10 and 10."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from matinee.ops.statistics import RunningMoments, extremes

LIMIT = 10.0  # on a feature
KNEE = 3.0  # standard deviations, up to which a feature is always the plain standard score
TAIL_WIDTH = LIMIT - KNEE  # into which a tail is squeezed
FLOOR_SLOPE = 0.01
FENCE = 30.0  # standard deviations, beyond which a value is left out of the moments
FARTHEST = 1e30  # standard deviations


def standard_score(values: Array, mean: Array, std: Array) -> Array:
    # An added epsilon would swamp quantities whose units make them tiny.
    return (values - mean) / jnp.where(std > 0, std, 1)


class Slopes(NamedTuple):
    """Worked out for each entry, so that each value needs only products, which XLA joins into one kernel."""

    per_unit: Array  # 1 / std, or 1 for an entry that has never varied
    below: Array  # of the squeezed tail, or 1 if it needs no squeezing
    above: Array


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

    def update(self, rows: Array, valid: Array) -> Standardizer:
        """Take in the `valid` rows, of shape (rows, entries)."""
        before, valid = self.moments, jnp.broadcast_to(valid[:, None], rows.shape)
        # A row that is no transition still holds a real observation.
        low, high = extremes(rows, jnp.ones_like(valid))
        reach = jnp.where(before.variance > 0, FENCE * before.std, jnp.inf)
        fence = before.mean - reach, before.mean + reach
        bounds = jnp.clip(low, *fence), jnp.clip(high, *fence)
        moments = before.merge(RunningMoments.of(rows, valid & self.within_fence(rows), bounds))
        lowest = jnp.where(before.size > 0, jnp.minimum(self.lowest, low), low)
        highest = jnp.where(before.size > 0, jnp.maximum(self.highest, high), high)
        return Standardizer(moments, lowest, highest)

    def __call__(self, values: Array) -> Array:
        """Standard scores. If some have passed the limit, the tail beyond the knee is squeezed to fit.

        A clip would make rare orders of 60 and 100 look alike. The squeeze is linear, which keeps them far
        apart. Beside a sentinel of 1e9 that line would be flat, so it has a floor that rises early.
        """
        mean, std, slopes = self.moments.mean, self.moments.std, self.slopes
        below = values < mean
        tail = jnp.abs(values - mean) * slopes.per_unit - KNEE
        slope = jnp.where(below, slopes.below, slopes.above)
        floor = jnp.minimum(tail * FLOOR_SLOPE, TAIL_WIDTH / 2)
        squeezed = jnp.where(below, -1, 1) * (KNEE + jnp.maximum(tail * slope, floor))
        feature = jnp.where((tail > 0) & (slope < 1), squeezed, standard_score(values, mean, std))
        return jnp.clip(feature, -LIMIT, LIMIT)

    @property
    def slopes(self) -> Slopes:
        per_unit = standard_score(jnp.float32(1), jnp.float32(0), self.moments.std)
        ends = self.lowest, self.highest
        tails = (jnp.abs(end - self.moments.mean) * per_unit - KNEE for end in ends)
        return Slopes(per_unit, *(TAIL_WIDTH / jnp.clip(tail, TAIL_WIDTH, FARTHEST) for tail in tails))
