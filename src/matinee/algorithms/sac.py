"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018, "Algorithms and Applications")."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from matinee.algorithms.learner import Metrics
from matinee.algorithms.off_policy import Minibatch, OffPolicyLearner
from matinee.config.off_policy import SAC
from matinee.networks.actor_q import ActorQ, SquashedActor
from matinee.networks.layers import Rng
from matinee.ops.losses import td_loss


class SACLearner(OffPolicyLearner[SAC], config=SAC):
    ACTOR_METRICS = ("entropy", "temperature")

    def make_networks(self, rng: Rng) -> ActorQ:
        return ActorQ(
            rng, self.spaces, self.architecture("squashed", critics=2), self.config.initial_temperature
        )

    def explore(self, actor: SquashedActor, features: Array, noise: Array, spread: Array) -> Array:
        return actor(features).sample(noise / spread)

    def critic_loss(
        self, networks: ActorQ, targets: ActorQ, batch: Minibatch, key: Array
    ) -> tuple[Array, Array]:
        """Equation 5: regress on y = r + γ (min_i Q′_i(s′, a′) − α log π(a′|s′)), with a′ ~ π.

        Over n steps, the states on the way earn their entropy too.
        """
        temperature, reward = jnp.exp(networks.actor.log_temperature), batch.reward
        if batch.passed_features is not None:
            _, log_prob = networks.actor.draw(batch.passed_features, jax.random.fold_in(key, 1))
            reward -= batch.passed_weight * temperature * log_prob
        next_action, log_prob = networks.actor.draw(batch.next_features, key)
        soft_value = targets.q_values(batch.next_features, next_action).min(axis=0) - temperature * log_prob
        return td_loss(networks.q_values(batch.features, batch.action), reward + batch.discount * soft_value)

    def actor_loss(self, networks: ActorQ, batch: Minibatch, key: Array) -> tuple[Array, Metrics]:
        """Equation 9, α log π(a|s) − min_i Q_i(s, a), plus equation 18, which moves α."""
        action, log_prob = networks.actor.draw(batch.features, key)
        log_temperature = networks.actor.log_temperature
        temperature = stop_gradient(jnp.exp(log_temperature))
        loss = batch.mean(temperature * log_prob - networks.q_values(batch.features, action).min(axis=0))
        # α rises while entropy is below its target, and falls above it. The term's value is always 0.
        surplus = batch.mean(-log_prob - self.config.target_entropy * self.spaces.actions.size)
        loss += (log_temperature - stop_gradient(log_temperature)) * stop_gradient(surplus)
        return loss, {"entropy": -batch.mean(log_prob), "temperature": temperature}
