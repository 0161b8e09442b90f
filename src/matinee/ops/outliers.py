"""Keeping the statistics of observations on their ordinary values.

A `Standardizer` leaves values far outside its statistics out of them. That alone would never undo a bad
start, or follow a change of scale. So a sample of each stretch of training is reviewed at its end, and
corrects the statistics where it plainly contradicts them.

An outlier is known by the empty gap between it and the other values, and not by being rare. A controller
that has settled also sees mostly tiny errors and a few large ones, but it passes through all between.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.ops.standardizer import FENCE, Standardizer
from matinee.ops.statistics import RunningMoments

GAP = 16.0  # a value is an outlier if it lies this many times as far out as the next one in
SHRUNK = 32.0  # statistics start again when they are this many times too wide
SAMPLE_ROWS, FEWER_ROWS, MANY_ENTRIES = 64, 16, 1024
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples spread evenly, and never keep step with the environments


def ordinary_range(sample: Array) -> tuple[Array, Array, Array]:
    """For each column: its middle, how far the ordinary values reach from that, and how many they are.

    A repeated value counts once, so that a sentinel is an outlier however often it comes.
    """
    ordered = jnp.sort(sample, axis=0)
    distinct = jnp.sort(jnp.where(jnp.diff(ordered, axis=0, prepend=-jnp.inf) > 0, ordered, jnp.inf), axis=0)
    half = (jnp.argmax(jnp.append(distinct, distinct[:1] + jnp.inf, axis=0), axis=0) - 1) // 2
    middle = jnp.take_along_axis(distinct, half[None], 0, mode="clip")[0]
    distances = jnp.sort(jnp.abs(distinct - middle), axis=0)
    following = jnp.append(distances[1:], distances[:1] + jnp.inf, axis=0)
    # The nearer half is always ordinary, and so are two values that are all there is.
    past_half = (jnp.arange(len(sample))[:, None] >= half) & ((distances > 0) | jnp.isinf(following))
    before_gap = past_half & (following / GAP > distances)
    last = jnp.argmax(before_gap, axis=0)
    return middle, jnp.take_along_axis(distances, last[None], 0, mode="clip")[0], last + 1


class ObservationMonitor(NamedTuple):
    """What has been seen of each entry in the present stretch of training."""

    sample: Array  # (rows, entries)
    middle: Array  # of the ordinary values, at the last review
    reach: Array  # how far they reached from that middle
    still_wide: Array  # whether anything in this period has spoken against a smaller scale

    @classmethod
    def empty(cls, entries: int) -> Self:
        rows = SAMPLE_ROWS if entries <= MANY_ENTRIES else FEWER_ROWS
        sample, middle = jnp.zeros((rows, entries), jnp.float32), jnp.zeros(entries, jnp.float32)
        return cls(sample, middle, jnp.full(entries, jnp.inf, jnp.float32), jnp.zeros(entries, bool))

    def update(self, rows: Array, rollout: Array, rollouts: Array) -> ObservationMonitor:
        """Take in the rows of one rollout: number `rollout`, from 0, of the stretch's `rollouts`."""
        slots = np.arange(len(self.sample))
        chosen = (slots * GOLDEN_RATIO % 1 * len(rows)).astype(np.int32)
        due = (slots.astype(np.int32) * rollouts // len(slots) == rollout)[:, None]
        distances = jnp.abs(rows - self.middle)
        in_gap = (distances > GAP**0.5 * self.reach) & (distances < GAP * self.reach)
        sample = jnp.where(due, rows[chosen], self.sample)
        return self._replace(sample=sample, still_wide=self.still_wide | in_gap.any(0))

    def review(
        self, standardizer: Standardizer, stretch_rows: Array, period_ends: Array
    ) -> tuple[ObservationMonitor, Standardizer]:
        """Correct the statistics at the end of a stretch, and begin the next."""
        moments = standardizer.moments
        middle, reach, count = ordinary_range(self.sample)
        ordinary = jnp.abs(self.sample - middle) <= reach
        recent = RunningMoments.of(self.sample, ordinary)
        # Nothing was fenced off in the first stretch, and its sample stands for all that the moments hold.
        began_badly = (moments.size <= stretch_rows) & (moments.std > 2 * recent.std)
        # The scale has shrunk only if it stayed small for a whole period, as a quantity may rest for a while.
        both_reach = jnp.maximum(reach, self.reach) + jnp.abs(middle - self.middle)
        still_wide = self.still_wide | ~(moments.std > SHRUNK / 2 * both_reach)
        shrunk = period_ends & ~still_wide
        # The fence may have kept out values that turn out to be ordinary. If it kept out nearly all, the
        # scale has grown. If it kept out some at two reviews in a row, they join the others.
        missed = RunningMoments.of(self.sample, ordinary & ~standardizer.within_fence(self.sample))
        grown = (count > 2) & (missed.size >= 0.9 * recent.size)
        missed_before = jnp.abs(self.middle - moments.mean) + self.reach > FENCE * moments.std
        missed = missed._replace(size=missed.size * stretch_rows / len(self.sample))
        moments = moments.unless((count > 2) & missed_before, moments.merge(missed))
        moments = moments.unless(grown | ((began_badly | shrunk) & (count > 1)), recent)
        # Extremes from a larger scale would leave no room for those of this one.
        lowest = jnp.where(shrunk & (count > 1), middle - reach, standardizer.lowest)
        highest = jnp.where(shrunk & (count > 1), middle + reach, standardizer.highest)
        monitor = ObservationMonitor(self.sample, middle, reach, still_wide & ~period_ends)
        return monitor, Standardizer(moments, lowest, highest)
