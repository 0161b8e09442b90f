"""Deep deterministic policy gradient (Lillicrap et al. 2016).

The comments in `update` give the lines of its algorithm 1. The outer ones are in off_policy.py: `init` starts
the targets as copies and the buffer empty, `act` draws the noise for `explore`, or acts at random during the
warm-up, and `learn` stores each rollout and calls `update` for each gradient step. Actions run from −1 to 1.

With `lane_updates` above 0, the actor's steps and the critic's run side by side, and each side reads the
other's weights from the start of a block (lanes.py). With 0, the order is exactly that of `update`.
"""

import jax.numpy as jnp
from jax import Array

from matinee.algorithms.critic_losses import bellman_loss
from matinee.algorithms.learner import Context, Metrics
from matinee.algorithms.off_policy import Minibatch, OffPolicyLearner, every
from matinee.algorithms.off_policy_state import Learning
from matinee.config.off_policy import DDPG, Deterministic
from matinee.networks.actor_q import ActorQ, DeterministicActor
from matinee.networks.inputs import Features
from matinee.networks.layers import Rng
from matinee.replay.buffer import Replay


class DeterministicLearner[ConfigT: Deterministic](OffPolicyLearner[ConfigT]):
    """DDPG's actor, which TD3 and D4PG keep."""

    def explore(self, actor: DeterministicActor, features: Features, noise: Array, spread: Array) -> Array:
        """a = μ(s) + noise, from a Gaussian or Ornstein-Uhlenbeck process that restarts with each episode."""
        return jnp.clip(actor(features) + self.config.noise_scale * noise, -1, 1)

    def actor_loss(self, networks: ActorQ, batch: Minibatch, key: Array) -> tuple[Array, Metrics]:
        """−Q(s, μ(s)), by the first critic. Its gradient is the deterministic policy gradient."""
        unsquashed = networks.actor.unsquashed(batch.features)
        output = networks.critics[0](batch.features, jnp.tanh(unsquashed))
        q = networks.expectation(output)  # the output itself, or for D4PG its distribution's mean
        # The penalty is not in the paper. It brings an actor back from the flat ends of tanh, where no
        # gradient of Q arrives.
        return batch.mean(self.config.saturation_coef * (unsquashed**2).mean(-1) - q), {}


class DDPGLearner(DeterministicLearner[DDPG], config=DDPG):
    def make_networks(self, rng: Rng) -> ActorQ:
        """The actor μ and one critic Q. They keep the noise's scale, so that a saved policy can sample."""
        return ActorQ(rng, self.spaces, self.architecture("deterministic"), self.config.noise_scale)

    def update(self, learning: Learning, replay: Replay, context: Context) -> Learning:
        config = self.config
        batch = self.sample(learning, replay, context)  # a random minibatch of transitions
        # Minimise (y − Q)². The minibatch comes back with any images encoded.
        learning, batch = self.critic_step(self.critic_loss, learning, batch, context)

        def actor_and_targets(learning: Learning) -> Learning:
            # The sampled policy gradient.
            learning = self.actor_step(self.actor_loss, learning, batch, context)
            return learning.average_targets(config.tau)  # θ′ ← τθ + (1 − τ)θ′, for Q′ and μ′

        return every(config.actor_delay, actor_and_targets, learning)  # the paper's delay is 1

    def critic_loss(
        self, networks: ActorQ, targets: ActorQ, batch: Minibatch, key: Array
    ) -> tuple[Array, Array]:
        """Regress on y = r + γ Q′(s′, μ′(s′)). The batch's discount is γ, or 0 where an episode ended."""
        return bellman_loss(networks, targets, batch, targets.actor(batch.next_features))
