"""Distributed distributional DDPG (Barth-Maron et al. 2018).

The comments give the lines of its algorithm 1. The training loop has the outer ones: it starts the targets as
copies, acts in `num_envs` environments or on many `actors`, stores each transition, and calls `update` for
each gradient step. Exploration and the actor's loss are DDPG's, in ddpg.py, with Q as the mean of Z.
"""

import jax
import jax.numpy as jnp
from jax import Array

from matinee.algorithms.ddpg import DeterministicLearner
from matinee.algorithms.learner import Context, Rollout
from matinee.algorithms.off_policy import Minibatch, every
from matinee.algorithms.off_policy_state import Learning, OffPolicyState, Updates
from matinee.algorithms.value_range import ReturnsSeen
from matinee.config.off_policy import D4PG
from matinee.networks.actor_q import ActorQ
from matinee.networks.layers import Rng
from matinee.ops.projection import categorical_target, cross_entropy
from matinee.replay.buffer import Replay


class D4PGLearner(DeterministicLearner[D4PG], config=D4PG):
    def make_networks(self, rng: Rng) -> ActorQ:
        """The actor π_θ, and a critic Z_w that gives a logit for each atom."""
        architecture = self.architecture("deterministic", atoms=self.config.atoms)
        return ActorQ(rng, self.spaces, architecture, self.config.noise_scale)

    def update(self, learning: Learning, replay: Replay, context: Context) -> Learning:
        config = self.config
        # Windows of `n_step` transitions, drawn by priority, with importance weights.
        batch = self.sample(learning, replay, context)
        # w descends the weighted loss, and each window's error becomes its new priority.
        learning, batch = self.critic_step(self.critic_loss, learning, batch, context)

        def actor_and_targets(learning: Learning) -> Learning:
            learning = self.actor_step(
                self.actor_loss, learning, batch, context
            )  # θ climbs E[Z_w(s, π_θ(s))]
            return learning.average_targets(config.tau)  # where the paper copies them now and then

        return every(config.actor_delay, actor_and_targets, learning)  # the paper's delay is 1

    def critic_loss(
        self, networks: ActorQ, targets: ActorQ, batch: Minibatch, key: Array
    ) -> tuple[Array, Array]:
        """The cross-entropy to Y = Σ γᵏ r_k + γⁿ Z_w′(s′, π_θ′(s′)), projected. The error is that of the means."""
        next_logits = targets.critics[0](batch.next_features, targets.actor(batch.next_features))
        target = categorical_target(batch.reward, batch.discount, next_logits, networks.atoms)
        logits = networks.critics[0](batch.features, batch.action)
        errors = ((target - jax.nn.softmax(logits)) * networks.atoms).sum(-1)
        return cross_entropy(logits, target), jnp.abs(errors)

    # The paper sets the atoms' range by hand for each task. Here it follows the returns, unless it is given.

    def init(self, networks: ActorQ) -> OffPolicyState:
        return super().init(networks)._replace(returns_seen=ReturnsSeen.empty(self.config.rollout_shape[1]))

    def prepare(
        self, state: OffPolicyState, rollout: Rollout, context: Context
    ) -> tuple[OffPolicyState, Updates]:
        assert state.returns_seen is not None
        config, offset = self.config, context.normalizers.value_offset
        seen = state.returns_seen.update(rollout, context, config)
        limits = (
            seen.value_range()
            if config.value_min is None
            else jnp.array([config.value_min, config.value_max]) - offset
        )
        networks = state.networks.replace(value_range=limits / context.normalizers.reward_scale)
        state = state._replace(learning=state.learning._replace(networks=networks), returns_seen=seen)
        state, updates = super().prepare(state, rollout, context)
        low, high = limits + offset
        return state, updates._replace(metrics=updates.metrics | {"value_min": low, "value_max": high})
