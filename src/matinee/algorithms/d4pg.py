"""Distributed distributional DDPG (Barth-Maron et al. 2018, algorithm 1).

Its n-step returns and priorities are the shared replay's, and its many actors are `num_envs` and `actors`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from matinee.algorithms.ddpg import DeterministicLearner
from matinee.algorithms.learner import Context, Metrics, Rollout
from matinee.algorithms.off_policy import Minibatch, OffPolicyState
from matinee.config.off_policy import D4PG
from matinee.networks.actor_q import ActorQ
from matinee.networks.layers import Rng
from matinee.ops.projection import categorical_target, cross_entropy
from matinee.ops.returns import discounted_sums, horizon

MARGIN = 0.2  # of the span of returns seen, left free at each end for better and worse ones


class ReturnsSeen(NamedTuple):
    """The extremes of the discounted returns so far, in reward units from the value offset."""

    low: Array
    high: Array
    carried: Array  # (2, N): each running episode's discounted rewards, and its discounted steps

    def update(self, rollout: Rollout, gamma: float) -> "ReturnsSeen":
        terms = jnp.stack([rollout.reward, rollout.valid.astype(jnp.float32)], axis=1)
        carried, sums = discounted_sums(self.carried, terms, rollout.done[:, None], gamma)
        returns, steps = sums[:, 0], sums[:, 1]
        # Values look past a time limit, so there an episode counts as going on at its mean rate.
        cut_short = rollout.truncated & ~rollout.terminated
        returns *= jnp.where(cut_short, jnp.maximum(horizon(gamma) / steps, 1), 1)
        seen = jnp.where(rollout.valid, jnp.stack([returns, rollout.reward]), 0)
        return ReturnsSeen(jnp.minimum(self.low, seen.min()), jnp.maximum(self.high, seen.max()), carried)

    def value_range(self) -> Array:
        margin = jnp.where(self.high > self.low, MARGIN * (self.high - self.low), 1)
        return jnp.stack([self.low - margin, self.high + margin])


class D4PGLearner(DeterministicLearner[D4PG], config=D4PG):
    def make_networks(self, rng: Rng) -> ActorQ:
        architecture = self.architecture("deterministic", atoms=self.config.atoms)
        return ActorQ(rng, self.spaces, architecture, self.config.noise_scale)

    def init(self, networks: ActorQ) -> OffPolicyState:
        carried = jnp.zeros((2, self.config.rollout_shape[1]), jnp.float32)
        return super().init(networks)._replace(extra=ReturnsSeen(jnp.float32(0), jnp.float32(0), carried))

    def learn(
        self, state: OffPolicyState, rollout: Rollout, context: Context
    ) -> tuple[OffPolicyState, Metrics]:
        """Spread the atoms over the returns seen, unless their range is given, and then learn as usual."""
        config, normalizers = self.config, context.normalizers
        rewards = normalizers.tempered(rollout.reward, rollout.terminated, config.gamma)
        rewards = rollout.valid * normalizers.centered(rewards, rollout.discount(config))
        seen = jax.tree.map(lambda each: jnp.where(context.rescaled, 0, each), state.extra)
        seen = seen.update(rollout._replace(reward=rewards), config.gamma)
        if config.value_min is None:
            limits = seen.value_range()
        else:
            limits = jnp.array([config.value_min, config.value_max]) - normalizers.value_offset
        networks = state.networks.replace(value_range=limits / normalizers.reward_scale)
        state = state._replace(learning=state.learning._replace(networks=networks), extra=seen)
        state, metrics = super().learn(state, rollout, context)
        low, high = limits + normalizers.value_offset
        return state, metrics | {"value_min": low, "value_max": high}

    def resumed(self, state: OffPolicyState, new_episodes: bool) -> OffPolicyState:
        seen = state.extra._replace(carried=state.extra.carried * 0) if new_episodes else state.extra
        return super().resumed(state._replace(extra=seen), new_episodes)

    def running(self, state: OffPolicyState) -> Array:
        carried: Array = state.extra.carried
        return carried

    def with_running(self, state: OffPolicyState, running: Array) -> OffPolicyState:
        return state._replace(extra=state.extra._replace(carried=running))

    def critic_loss(
        self, networks: ActorQ, targets: ActorQ, batch: Minibatch, key: Array
    ) -> tuple[Array, Array]:
        """The cross-entropy to the projection of r + γⁿ Z′(s′, μ′(s′)). The error is that of the means."""
        next_logits = targets.critics[0](batch.next_features, targets.actor(batch.next_features))
        target = categorical_target(batch.reward, batch.discount, next_logits, networks.atoms)
        logits = networks.critics[0](batch.features, batch.action)
        errors = ((target - jax.nn.softmax(logits)) * networks.atoms).sum(-1)
        return cross_entropy(logits, target), jnp.abs(errors)
