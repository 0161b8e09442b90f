"""Distributed distributional DDPG (Barth-Maron et al. 2018).

The comments in `update` give the lines of its algorithm 1. Exploration and the actor's loss are DDPG's, with
Q as the mean of Z, and ddpg.py says where the outer lines are. The paper's actor processes are `num_envs`
environments here, or `actors`, which are sent the weights (training/actors).

With `lane_updates` above 0, the actor's steps and the critic's run side by side, and each side reads the
other's weights from the start of a block (lanes.py). With 0, the order is exactly that of `update`.
"""

from jax import Array

from matinee.algorithms.critic_losses import bellman_loss
from matinee.algorithms.ddpg import DeterministicLearner
from matinee.algorithms.learner import Context
from matinee.algorithms.off_policy import Minibatch, every
from matinee.algorithms.off_policy_state import Learning
from matinee.config.off_policy import D4PG
from matinee.networks.actor_q import ActorQ
from matinee.networks.layers import Rng
from matinee.replay.buffer import Replay


class D4PGLearner(DeterministicLearner[D4PG], config=D4PG):
    def make_networks(self, rng: Rng) -> ActorQ:
        """The actor π_θ, and a critic Z_w that gives a logit for each atom."""
        return ActorQ(rng, self.spaces, self.architecture("deterministic"), self.config.noise_scale)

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

        The batch's reward is that sum, and its discount γᴺ. The paper sets the atoms' range by hand for each
        task. Here it follows the returns, unless it is given (value_range.py).
        """
        return bellman_loss(networks, targets, batch, targets.actor(batch.next_features))
