"""Twin delayed DDPG (Fujimoto, van Hoof and Meger 2018).

The comments in `update` give the lines of its algorithm 1. Exploration and the actor's loss are DDPG's, and
ddpg.py says where the outer lines are.

With `lane_updates` above 0, the actor's steps and the critic's run side by side, and each side reads the
other's weights from the start of a block (lanes.py). With 0, the order is exactly that of `update`.
"""

import jax
import jax.numpy as jnp
from jax import Array

from matinee.algorithms.critic_losses import bellman_loss
from matinee.algorithms.ddpg import DeterministicLearner
from matinee.algorithms.learner import Context
from matinee.algorithms.off_policy import Minibatch, every
from matinee.algorithms.off_policy_state import Learning
from matinee.config.off_policy import TD3
from matinee.networks.actor_q import ActorQ
from matinee.networks.layers import Rng
from matinee.replay.buffer import Replay


class TD3Learner(DeterministicLearner[TD3], config=TD3):
    def make_networks(self, rng: Rng) -> ActorQ:
        """The actor π_φ and two critics, Q_θ1 and Q_θ2."""
        return ActorQ(
            rng, self.spaces, self.architecture("deterministic", critics=2), self.config.noise_scale
        )

    def update(self, learning: Learning, replay: Replay, context: Context) -> Learning:
        config = self.config
        batch = self.sample(learning, replay, context)  # a random minibatch of transitions
        # θ_i ← argmin (y − Q_θi)². The minibatch comes back with any images encoded.
        learning, batch = self.critic_step(self.critic_loss, learning, batch, context)

        def actor_and_targets(learning: Learning) -> Learning:
            learning = self.actor_step(self.actor_loss, learning, batch, context)  # φ climbs Q_θ1(s, π_φ(s))
            return learning.average_targets(config.tau)  # θ′_i ← τθ_i + (1 − τ)θ′_i, and φ′ likewise

        return every(config.actor_delay, actor_and_targets, learning)  # "if t mod d", where t counts updates

    def smooth(self, actions: Array, key: Array) -> Array:
        """ã = a + clip(N(0, σ̃), −c, c), within ±1. The actor then cannot exploit a narrow peak in Q."""
        limit = self.config.target_noise_clip
        noise = self.config.target_noise * jax.random.normal(key, actions.shape, jnp.float32)
        return jnp.clip(actions + jnp.clip(noise, -limit, limit), -1, 1)

    def critic_loss(
        self, networks: ActorQ, targets: ActorQ, batch: Minibatch, key: Array
    ) -> tuple[Array, Array]:
        """Regress both critics on y = r + γ min_i Q_θ′i(s′, ã), where ã is π_φ′(s′) smoothed."""
        next_action = self.smooth(targets.actor(batch.next_features), key)
        return bellman_loss(networks, targets, batch, next_action)
