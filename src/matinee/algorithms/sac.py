"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018, "Algorithms and Applications").

The comments in `update` give the lines of its algorithm 1. The outer ones are in off_policy.py: `init` starts
the targets as copies and the buffer empty, `act` draws the noise for `explore`, or acts at random during the
warm-up, and `learn` stores each rollout and calls `update` for each gradient step. Actions run from −1 to 1.
sac_choices.py has what differs for discrete actions.

With `lane_updates` above 0, the actor's steps and the critic's run side by side, and each side reads the
other's weights from the start of a block (lanes.py). With 0, the order is exactly that of `update`.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from matinee.algorithms import exploration, sac_choices
from matinee.algorithms.critic_losses import bellman_loss
from matinee.algorithms.hold import eased
from matinee.algorithms.learner import Context, Metrics
from matinee.algorithms.off_policy import Minibatch, OffPolicyLearner, every
from matinee.algorithms.off_policy_state import Learning, OffPolicyState
from matinee.algorithms.optimizer import adam_init, adam_step
from matinee.config.off_policy import SAC
from matinee.networks.actor_q import ActorQ, SquashedActor
from matinee.networks.inputs import Features
from matinee.networks.layers import Rng
from matinee.networks.mixed import random_query
from matinee.replay.buffer import Replay


class SACLearner(OffPolicyLearner[SAC], config=SAC):
    ACTOR_METRICS = ("entropy", "temperature")
    USES_MASKS = True

    def make_networks(self, rng: Rng) -> ActorQ:
        """The policy π_φ, which also holds log α, and two critics Q_θ1 and Q_θ2."""
        architecture = self.architecture("squashed", critics=2)
        return ActorQ(rng, self.spaces, architecture, self.config.initial_temperature)

    def init(self, networks: ActorQ) -> OffPolicyState:
        """Targets θ̄_i ← θ_i and an empty replay buffer. α gets an optimizer of its own."""
        state = super().init(networks)
        moments = adam_init(networks.actor.log_temperature)
        metrics = state.learning.metrics
        if self.spaces.actions.counts:
            metrics = metrics | {name: jnp.float32(0) for name in sac_choices.METRICS}
        return state._replace(learning=state.learning._replace(temperature_moments=moments, metrics=metrics))

    def explore(self, actor: SquashedActor, features: Features, noise: Array, spread: Array) -> Array:
        """a ~ π_φ(·|s). The noise process, over its own spread, is standard normal."""
        return actor(features).sample(exploration.for_sampling(self.spaces.actions, noise / spread))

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
        """J_Q, equation 5: learn y = r + γ (min_i Q_θ̄i(s′, a′) − α log π(a′|s′)), with a′ ~ π.

        Only the critics are differentiated here. Without `soft_values`, the entropy is left out of y.
        """
        next_action, log_prob = networks.actor.draw(batch.next_features, key)
        if self.config.soft_values:
            temperature = jnp.exp(networks.actor.log_temperature)
            reward = batch.reward - batch.discount * jnp.dot(log_prob, temperature)
            # With `n_step` above 1, the states on the way earn entropy too. One drawn stands for them all.
            if batch.passed_features is not None:
                _, log_prob = networks.actor.draw(batch.passed_features, jax.random.fold_in(key, 1))
                reward -= batch.passed_weight * jnp.dot(log_prob, temperature)
            batch = batch._replace(reward=reward)
        if self.spaces.actions.counts:
            action = random_query(networks.actor.counts, batch.action, jax.random.fold_in(key, 2))
            batch = batch._replace(action=action)
        return bellman_loss(networks, targets, batch, next_action)

    def actor_loss(self, networks: ActorQ, batch: Minibatch, key: Array) -> tuple[Array, Metrics]:
        """J_π, equation 9: α log π(a|s) − min_i Q_θi(s, a), with a ~ π by reparameterisation."""
        if self.spaces.actions.counts:
            return sac_choices.actor_loss(networks, batch, key, self.spaces.actions)
        action, log_prob = networks.actor.draw(batch.features, key)
        temperature = jax.lax.stop_gradient(jnp.exp(networks.actor.log_temperature))  # α is in the actor
        loss = batch.mean(temperature * log_prob - networks.q_values(batch.features, action).min(axis=0))
        return loss, {"entropy": -batch.mean(log_prob), "temperature": temperature}

    def temperature_step(self, learning: Learning, batch: Minibatch, context: Context) -> Learning:
        """J(α), equation 18, taken in log α: α rises while entropy is below its target, and falls above."""
        config, networks, actions = self.config, learning.networks, self.spaces.actions
        # The setting is for each of the action's entries. The rows are weighted as in `actor_loss`.
        target = batch.mean(jnp.float32(config.target_entropy * actions.num_amounts))
        if actions.counts:
            target = jnp.stack([target, config.choice_entropy * sac_choices.most_entropy(batch, actions)])
        gradient = sac_choices.entropies(learning.metrics) - target  # of log α · (entropy − target)
        rate = config.actor_lr * context.lr_scale
        log_temperature, moments, _ = adam_step(
            networks.actor.log_temperature, learning.temperature_moments, gradient, rate, max_grad_norm=None
        )
        log_temperature = eased(networks.actor.log_temperature, log_temperature, context.actor_scale)
        networks = eqx.tree_at(lambda tree: tree.actor.log_temperature, networks, log_temperature)
        return learning._replace(networks=networks, temperature_moments=moments)

    def bonus_per_step(self, learning: Learning) -> Array | float:
        if not self.config.soft_values:
            return 0.0
        temperature = jnp.exp(learning.networks.actor.log_temperature)
        return jnp.dot(sac_choices.entropies(learning.metrics), temperature)
