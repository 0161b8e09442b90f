"""Deep deterministic policy gradient (Lillicrap et al. 2016).

The comments give the lines of its algorithm 1. The training loop has the outer ones: it starts the targets as
copies, acts through `explore`, stores each transition, and calls `update` for each gradient step.
"""

import jax.numpy as jnp
from jax import Array

from matinee.algorithms.learner import Context, Metrics
from matinee.algorithms.off_policy import Minibatch, OffPolicyLearner, every
from matinee.algorithms.off_policy_state import Learning
from matinee.config.off_policy import DDPG, Deterministic
from matinee.networks.actor_q import ActorQ, DeterministicActor
from matinee.networks.inputs import Features
from matinee.networks.layers import Rng
from matinee.ops.losses import td_loss
from matinee.replay.buffer import Replay


class DeterministicLearner[ConfigT: Deterministic](OffPolicyLearner[ConfigT]):
    """DDPG's actor, which TD3 and D4PG keep."""

    def explore(self, actor: DeterministicActor, features: Features, noise: Array, spread: Array) -> Array:
        """a = μ(s) + noise, from a Gaussian or Ornstein-Uhlenbeck process that restarts with each episode."""
        return jnp.clip(actor(features) + self.config.noise_scale * noise, -1, 1)

    def actor_loss(self, networks: ActorQ, batch: Minibatch, key: Array) -> tuple[Array, Metrics]:
        """−Q(s, μ(s)), by the first critic. Its gradient is the deterministic policy gradient."""
        unsquashed = networks.actor.unsquashed(batch.features)
        q = networks.expectation(networks.critics[0](batch.features, jnp.tanh(unsquashed)))
        # Deep in a flat end of tanh no gradient arrives, and an actor that went there early would stay.
        return batch.mean(self.config.saturation_coef * (unsquashed**2).mean(-1) - q), {}


class DDPGLearner(DeterministicLearner[DDPG], config=DDPG):
    def make_networks(self, rng: Rng) -> ActorQ:
        """The actor μ and one critic Q."""
        return ActorQ(rng, self.spaces, self.architecture("deterministic"), self.config.noise_scale)

    def update(self, learning: Learning, replay: Replay, context: Context) -> Learning:
        config = self.config
        batch = self.sample(learning, replay, context)  # a random minibatch of transitions
        learning, batch = self.critic_step(self.critic_loss, learning, batch, context)  # minimise (y − Q)²

        def actor_and_targets(learning: Learning) -> Learning:
            learning = self.actor_step(
                self.actor_loss, learning, batch, context
            )  # the sampled policy gradient
            return learning.average_targets(config.tau)  # θ′ ← τθ + (1 − τ)θ′, for Q′ and μ′

        return every(config.actor_delay, actor_and_targets, learning)  # the paper's delay is 1

    def critic_loss(
        self, networks: ActorQ, targets: ActorQ, batch: Minibatch, key: Array
    ) -> tuple[Array, Array]:
        """Regress on y = r + γ Q′(s′, μ′(s′))."""
        (next_q,) = targets.q_values(batch.next_features, targets.actor(batch.next_features))
        return td_loss(
            networks.q_values(batch.features, batch.action), batch.reward + batch.discount * next_q
        )
