"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018, "Algorithms and Applications").

The comments in `update` give the lines of its algorithm 1. The outer ones are in off_policy.py: `init` starts
the targets as copies and the buffer empty, `act` draws the noise for `explore`, or acts at random during the
warm-up, and `learn` stores each rollout and calls `update` for each gradient step. Actions run from −1 to 1.

With `lane_updates` above 0, the actor's steps and the critic's run side by side, and each side reads the
other's weights from the start of a block (lanes.py). With 0, the order is exactly that of `update`.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from matinee.algorithms.learner import Context, Metrics
from matinee.algorithms.off_policy import Minibatch, OffPolicyLearner, every
from matinee.algorithms.off_policy_state import Learning, OffPolicyState
from matinee.algorithms.optimizer import adam_init, adam_step
from matinee.config.off_policy import SAC
from matinee.networks.actor_q import ActorQ, SquashedActor
from matinee.networks.inputs import Features
from matinee.networks.layers import Rng
from matinee.ops.losses import td_loss
from matinee.replay.buffer import Replay


class SACLearner(OffPolicyLearner[SAC], config=SAC):
    ACTOR_METRICS = ("entropy", "temperature")

    def make_networks(self, rng: Rng) -> ActorQ:
        """The policy π_φ, which also holds log α, and two critics Q_θ1 and Q_θ2."""
        architecture = self.architecture("squashed", critics=2)
        return ActorQ(rng, self.spaces, architecture, self.config.initial_temperature)

    def init(self, networks: ActorQ) -> OffPolicyState:
        """Targets θ̄_i ← θ_i and an empty replay buffer. α gets an optimizer of its own."""
        state = super().init(networks)
        moments = adam_init(networks.actor.log_temperature)
        return state._replace(learning=state.learning._replace(temperature_moments=moments))

    def explore(self, actor: SquashedActor, features: Features, noise: Array, spread: Array) -> Array:
        """a ~ π_φ(·|s). The noise process, over its own spread, is standard normal."""
        return actor(features).sample(noise / spread)

    def update(self, learning: Learning, replay: Replay, context: Context) -> Learning:
        config = self.config
        batch = self.sample(learning, replay, context)
        learning, batch = self.critic_step(self.critic_loss, learning, batch, context)  # θ_i ← θ_i − λ ∇J_Q

        def actor_temperature_and_targets(learning: Learning) -> Learning:
            learning = self.actor_step(self.actor_loss, learning, batch, context)  # φ ← φ − λ ∇J_π
            learning = self.temperature_step(learning, batch, context)  # α ← α − λ ∇J(α)
            return learning.average_targets(config.tau)  # θ̄_i ← τθ_i + (1 − τ)θ̄_i

        return every(config.actor_delay, actor_temperature_and_targets, learning)  # the paper's delay is 1

    def critic_loss(
        self, networks: ActorQ, targets: ActorQ, batch: Minibatch, key: Array
    ) -> tuple[Array, Array]:
        """J_Q, equation 5: regress on y = r + γ (min_i Q_θ̄i(s′, a′) − α log π(a′|s′)), with a′ ~ π.

        Only the critics are differentiated here. The batch's discount is γ, or 0 where an episode ended.
        """
        temperature, reward = jnp.exp(networks.actor.log_temperature), batch.reward
        # With `n_step` above 1, the states on the way earn entropy too. One is drawn to stand for them all.
        if batch.passed_features is not None:
            _, log_prob = networks.actor.draw(batch.passed_features, jax.random.fold_in(key, 1))
            reward -= batch.passed_weight * temperature * log_prob
        next_action, log_prob = networks.actor.draw(batch.next_features, key)
        soft_value = targets.q_values(batch.next_features, next_action).min(axis=0) - temperature * log_prob
        return td_loss(networks.q_values(batch.features, batch.action), reward + batch.discount * soft_value)

    def actor_loss(self, networks: ActorQ, batch: Minibatch, key: Array) -> tuple[Array, Metrics]:
        """J_π, equation 9: α log π(a|s) − min_i Q_θi(s, a), with a ~ π by reparameterisation."""
        action, log_prob = networks.actor.draw(batch.features, key)
        temperature = jax.lax.stop_gradient(jnp.exp(networks.actor.log_temperature))  # α is in the actor
        loss = batch.mean(temperature * log_prob - networks.q_values(batch.features, action).min(axis=0))
        return loss, {"entropy": -batch.mean(log_prob), "temperature": temperature}

    def temperature_step(self, learning: Learning, batch: Minibatch, context: Context) -> Learning:
        """J(α), equation 18, taken in log α: α rises while entropy is below its target, and falls above."""
        config, networks = self.config, learning.networks
        entropy = learning.metrics["entropy"]  # as `actor_loss` has just measured it
        # The setting is for each of the action's entries. The rows are weighted as in that measurement.
        target = batch.mean(jnp.float32(config.target_entropy * self.spaces.actions.size))
        gradient = entropy - target  # of log α · (entropy − target)
        rate = config.actor_lr * context.lr_scale
        log_temperature, moments, _ = adam_step(
            networks.actor.log_temperature, learning.temperature_moments, gradient, rate, max_grad_norm=None
        )
        networks = eqx.tree_at(lambda tree: tree.actor.log_temperature, networks, log_temperature)
        return learning._replace(networks=networks, temperature_moments=moments)
