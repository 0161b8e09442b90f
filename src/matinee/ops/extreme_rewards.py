"""Rewards that dwarf all the others, such as a solver's glitch of -1e6 or a fine of 1e5.

Learned as they are, they drown the ordinary rewards. Clipped, they would make a rare disaster look cheap.
So they are tempered by two rules, both of which let go as such rewards keep coming:

1. An extreme that has come only a few times may be a glitch, and is capped. The cap rises with the cube of
   its count.
2. Extreme penalties shrink by one factor, until at their most frequent they cost a few times as much as all
   other rewards together. So a rare one stays large. That allowance grows with their count too.

A policy that keeps paying a fine therefore ends up feeling all of it. A fine stays tempered only once it is
avoided, and then the best policy is the same.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.ops.returns import horizon
from matinee.ops.statistics import column_sums

OCTAVES = 255  # a float32's exponents. Octave k holds the sizes from 2^(k−127) up to twice that.
SIZES = np.float32(2.0 ** (np.arange(OCTAVES) - 127))
NO_LIMIT = float(np.finfo(np.float32).max)
GAP = 3  # empty octaves, above which rewards are extreme
FEW = 4  # times that an extreme may come before its cap begins to rise
ALLOWANCE = 3.0  # what extreme penalties may cost at first, as a multiple of all other rewards
ALLOWANCE_DOUBLES = 1000.0  # after so many penalties
FALL = 6  # octaves by which the ordinary rewards must fall for the counts to start again
ENOUGH = 32  # rewards other than 0, in a period that shows such a fall


def steps_stood_for(terminated: Array, gamma: Array | float) -> Array:
    """A reward that ends the task stands for all the steps that would have followed, and so may be larger."""
    return jnp.where(terminated, horizon(gamma), 1)


class Tempering(NamedTuple):
    threshold: Array  # up to this size, a reward stays as it is
    cap: Array
    factor: Array  # on the part of a penalty that lies beyond the threshold

    @classmethod
    def none(cls) -> Self:
        return cls(jnp.float32(NO_LIMIT), jnp.float32(NO_LIMIT), jnp.float32(1))

    def __call__(self, reward: Array, terminated: Array, gamma: Array | float) -> Array:
        steps = steps_stood_for(terminated, gamma)
        capped = jnp.clip(reward, -self.cap * steps, self.cap * steps)
        ordinary = jnp.maximum(capped, -self.threshold * steps)
        return ordinary + self.factor * (capped - ordinary)


def top_octaves(counts: Array) -> tuple[Array, Array]:
    """For each of several tallies: the highest octave of ordinary rewards, and how many are not 0.

    A reward is ordinary unless `GAP` empty octaves lie between it and the median of those that are not 0.
    """
    running = jnp.where(jnp.arange(OCTAVES) > 0, counts[:, 0] + counts[:, 1], 0).cumsum(axis=1)
    total = running[:, -1:]
    above = jnp.append(running[:, GAP:], jnp.tile(total, GAP), axis=1) - running
    return jnp.argmax((running >= total / 2) & (above == 0), axis=1), total[:, 0]


class RewardMonitor(NamedTuple):
    """How many gains (row 0) and penalties (row 1) have come in each octave of size."""

    earlier: Array
    recent: Array  # in the present period of training
    peak_rate: Array  # the highest share of steps that extreme penalties have had

    @classmethod
    def empty(cls) -> Self:
        return cls(jnp.zeros((2, OCTAVES), jnp.float32), jnp.zeros((2, OCTAVES), jnp.float32), jnp.float32(0))

    def update(self, reward: Array, terminated: Array, valid: Array, gamma: Array | float) -> RewardMonitor:
        octave = jnp.abs(reward / steps_stood_for(terminated, gamma)).view(jnp.int32) >> 23
        octave = jnp.clip(octave, 0, OCTAVES - 1)  # a compiled environment's NaN is reported later
        tally = self.recent.at[jnp.int32(reward < 0), octave]
        return self._replace(recent=tally.add(jnp.float32(valid), mode="promise_in_bounds"))

    def review(self, period_ends: Array) -> tuple[RewardMonitor, Tempering, Array]:
        """At the end of a stretch: how to temper rewards from now on, and whether their scale has fallen."""
        both = self.earlier + self.recent
        tops, totals = top_octaves(jnp.stack([self.recent, self.earlier, both]))
        (recent_top, earlier_top, both_top), (nonzero, _, _) = tops, totals
        fell = period_ends & (recent_top + FALL <= earlier_top) & (nonzero >= ENOUGH)
        counts, top = jnp.where(fell, self.recent, both), jnp.where(fell, recent_top, both_top)
        threshold = jnp.asarray(SIZES)[jnp.where(top > 0, jnp.minimum(top + GAP + 1, OCTAVES - 1), -1)]
        extremes = jnp.where(jnp.arange(OCTAVES) > top, counts, 0)

        # Rule 1. From here on, sizes are multiples of the threshold.
        sizes = jnp.minimum(1.5 * (SIZES / threshold), 1e20)
        at_least_so_large = jax.lax.cumsum(extremes[0] + extremes[1], reverse=True)
        cap = jnp.maximum(jnp.minimum(2 * sizes, (at_least_so_large / FEW) ** 3).max(), 1)
        sizes = jnp.minimum(sizes, cap)

        # Rule 2. The rate is taken two standard errors low, or a chance cluster would set the peak.
        every = counts[0] + counts[1]
        steps, penalties, penalty_sizes, other_sizes = column_sums(
            every, extremes[1], extremes[1] * sizes, (every - extremes[1]) * sizes
        )
        rate = (penalties - 2 * jnp.sqrt(penalties)) / jnp.maximum(steps, 1)
        peak_rate = jnp.maximum(rate, jnp.where(fell, 0, self.peak_rate))
        cost = peak_rate * penalty_sizes / jnp.maximum(penalties, 1)
        others = other_sizes / jnp.maximum(steps, 1)
        allowed = ALLOWANCE * (1 + penalties / ALLOWANCE_DOUBLES) * others
        factor = jnp.where(cost > allowed, allowed / cost, 1)

        # A smaller fine, apart from a larger one, would vanish under its factor. It gets its own allowance.
        running = extremes[1].cumsum()
        ahead = jnp.append(running[GAP:], jnp.full(GAP, penalties))
        smaller = jnp.argmax((running >= FEW) & (running == ahead))
        floor = jnp.minimum(1.5 * sizes[smaller], allowed * steps / jnp.maximum(running[smaller], 1))
        floor = jnp.where((running[smaller] >= FEW) & (penalties - running[smaller] >= FEW), floor, 1)

        untouched = jnp.minimum(jnp.maximum(floor, 1) * threshold, NO_LIMIT)
        tempering = Tempering(untouched, jnp.minimum(cap * threshold, NO_LIMIT), factor)
        earlier, recent = jnp.where(period_ends, counts, self.earlier), jnp.where(period_ends, 0, self.recent)
        return RewardMonitor(earlier, recent, peak_rate), tempering, fell
