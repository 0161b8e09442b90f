"""Distributed distributional DDPG (Barth-Maron et al. 2018).

The comments in `update` give the lines of its algorithm 1. Exploration and the actor's loss are DDPG's, with
Q as the mean of Z, and ddpg.py says where the outer lines are. The paper's actor processes are `num_envs`
environments here, or `actors`, which are sent the weights (training/actors).

With `lane_updates` above 0, the actor's steps and the critic's run side by side, and each side reads the
other's weights from the start of a block (lanes.py). With 0, the order is exactly that of `update`.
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
        # Windows of N = `n_step` transitions, each drawn by its priority p, with a weight of (R p)^−β.
        batch = self.sample(learning, replay, context)
        # w descends the weighted loss, and each window's error becomes its new priority.
        learning, batch = self.critic_step(self.critic_loss, learning, batch, context)

        def actor_and_targets(learning: Learning) -> Learning:
            # θ climbs E[Z_w(s, π_θ(s))].
            learning = self.actor_step(self.actor_loss, learning, batch, context)
            return learning.average_targets(config.tau)  # where the paper copies them now and then

        return every(config.actor_delay, actor_and_targets, learning)  # the paper's delay is 1

    def critic_loss(
        self, networks: ActorQ, targets: ActorQ, batch: Minibatch, key: Array
    ) -> tuple[Array, Array]:
        """The cross-entropy to Y = Σ γᵏ r_k + γᴺ Z_w′(s′, π_θ′(s′)), projected onto the atoms.

        The batch's reward is that sum, and its discount γᴺ. The error, which sets the priority, is the
        distance between the two means.
        """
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
        """Move the atoms, before each rollout's updates. The critics' logits then stand for the new ones."""
        assert state.returns_seen is not None
        seen, normalizers = state.returns_seen.update(rollout, context, self.config), context.normalizers
        limits = seen.value_range(self.config, normalizers.value_offset)  # in reward units, from that offset
        networks = state.networks.replace(value_range=limits / normalizers.reward_scale)
        state = state._replace(learning=state.learning._replace(networks=networks), returns_seen=seen)
        state, updates = super().prepare(state, rollout, context)
        low, high = limits + normalizers.value_offset
        return state, updates._replace(metrics=updates.metrics | {"value_min": low, "value_max": high})
