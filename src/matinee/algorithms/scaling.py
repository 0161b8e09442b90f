"""How each rollout moves the normalisers.

Training is cut into stretches, each an eighth as long as all before it. At the end of each, a review looks
for outliers and for a change of scale. Reviews cost too much to make after every rollout.

That a scale has shrunk is believed only after a period: enough stretches for each environment to end two
episodes. The large values may come only at their starts.
"""

import dataclasses
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from matinee.algorithms.learner import Rollout
from matinee.config.base import Config
from matinee.networks.normalizers import Normalizers
from matinee.ops.extreme_rewards import RewardMonitor
from matinee.ops.outliers import ObservationMonitor
from matinee.ops.returns import discounted_sums
from matinee.replay import hindsight

STRETCHES = 8
SHORTEST_STRETCH = 128  # transitions
PERIOD_EPISODES, LONGEST_PERIOD = 2, 5000  # for each environment: episodes, or else steps
LONGEST_STRETCH = 2**20  # rollouts
DENSE = 0.5  # the sparseness that even a constant reward can reach, where episodes end at random


class Monitors(NamedTuple):
    """What the next review will look at. Unlike the normalisers, it is no part of the policy."""

    observations: ObservationMonitor | None
    rewards: RewardMonitor | None
    rollout: Array  # in this stretch, from 0
    rollouts: Array  # that this stretch has
    before: Array  # rollouts before it
    period: Array  # the share of it that has passed

    @classmethod
    def empty(cls, normalizers: Normalizers, config: Config) -> Self:
        entries = normalizers.spaces.observations.num_quantities
        return cls(
            ObservationMonitor.empty(entries) if config.normalize_observations else None,
            RewardMonitor.empty() if config.normalize_rewards else None,
            rollout=jnp.int32(0),
            rollouts=jnp.int32(math.ceil(SHORTEST_STRETCH / config.rollout_size)),
            before=jnp.int32(0),
            period=jnp.float32(0),
        )

    @property
    def review_is_due(self) -> Array:
        return self.rollout + 1 == self.rollouts

    def advanced(self, rollout: Rollout) -> Monitors:
        steps, num_envs = rollout.done.shape
        passed = jnp.maximum(rollout.done.sum() / (PERIOD_EPISODES * num_envs), steps / LONGEST_PERIOD)
        before = jnp.minimum(self.before + self.rollouts, STRETCHES * LONGEST_STRETCH)
        due = self.review_is_due
        return self._replace(
            rollout=jnp.where(due, 0, self.rollout + 1),
            rollouts=jnp.where(due, jnp.maximum(self.rollouts, before // STRETCHES), self.rollouts),
            before=jnp.where(due, before, self.before),
            period=jnp.where(due & (self.period >= 1), 0, self.period) + jnp.float32(passed),
        )


def with_rewards(
    normalizers: Normalizers, monitors: Monitors, discounted: Array, rollout: Rollout, config: Config
) -> tuple[Normalizers, Monitors, Array, Array]:
    """Also returns each environment's discounted rewards so far, and whether the scale started again."""
    if monitors.rewards is None:
        return normalizers, monitors, discounted, jnp.bool(False)
    seen = monitors.rewards.update(rollout.reward, rollout.terminated, rollout.valid, config.known_gamma)

    def reviewed(seen: RewardMonitor, normalizers: Normalizers) -> tuple[RewardMonitor, Normalizers, Array]:
        seen, tempering, fell = seen.review(monitors.period >= 1)
        fell |= monitors.before == 0  # nothing was tempered before the first review
        return seen, dataclasses.replace(normalizers.forgetting_rewards(fell), tempering=tempering), fell

    # Only what may change goes through the branch, which copies it.
    of_rewards = dataclasses.replace(normalizers, observations=None, pixels=())
    seen, of_rewards, fell = jax.lax.cond(
        monitors.review_is_due, reviewed, lambda *unchanged: (*unchanged, False), seen, of_rewards
    )
    normalizers = dataclasses.replace(
        of_rewards, observations=normalizers.observations, pixels=normalizers.pixels
    )
    rewards = normalizers.tempered(rollout.reward, rollout.terminated, config.known_gamma)
    discount = rollout.discount(config)
    normalizers = normalizers.with_reward_offset(rewards, discount, rollout.valid)
    if relabelling := rollout.relabelling:
        gamma = config.known_gamma
        normalizers = normalizers.with_reward_offset(*hindsight.outcomes(relabelling, normalizers, gamma))
        normalizers = normalizers.with_returns(*hindsight.steady_returns(relabelling, normalizers, gamma))
    rewards = jnp.where(rollout.valid, normalizers.centered(rewards, discount), 0)
    discounted, returns = discounted_sums(
        jnp.where(fell, 0, discounted), rewards, rollout.done, config.known_gamma
    )
    return normalizers.with_returns(returns, rollout.valid), monitors._replace(rewards=seen), discounted, fell


def shrinkage(before: Normalizers, after: Normalizers, started_again: Array) -> Array:
    """The factor by which a critic's outputs should shrink as the reward scale grows.

    Where rewards are dense, the scale grows because the values do, and following it spares the critic that
    work. Where they are sparse, it grows as they become more frequent, though no value can pass the prize.
    So the growth is undone as far as they are sparse. A fall is not, as that would magnify a critic's noise.
    """
    assert before.returns is not None
    assert after.returns is not None
    sparseness = (after.returns.std / after.reward_scale) ** 2  # 0 for a constant, and near 1 for rare spikes
    sparseness = jnp.where(sparseness > DENSE, sparseness, 0)
    factor = jnp.minimum(before.reward_scale / after.reward_scale, 1) ** sparseness
    return jnp.where((before.returns.root_mean_square > 0) & ~started_again, factor, 1)


def with_observations(
    normalizers: Normalizers, monitors: Monitors, rollout: Rollout
) -> tuple[Normalizers, Monitors]:
    if monitors.observations is None:
        return normalizers, monitors
    normalizers, rows = normalizers.with_observations(rollout.obs, rollout.valid), rollout.valid.size
    quantities = normalizers.quantities(rollout.obs)
    seen = monitors.observations.update(
        quantities.reshape(rows, quantities.shape[-1]), monitors.rollout, monitors.rollouts
    )
    seen, statistics = jax.lax.cond(
        monitors.review_is_due,
        ObservationMonitor.review,
        lambda seen, statistics, *_: (seen, statistics),
        seen,
        normalizers.observations,
        jnp.float32(rows) * monitors.rollouts,
        monitors.period >= 1,
    )
    return dataclasses.replace(normalizers, observations=statistics), monitors._replace(observations=seen)
