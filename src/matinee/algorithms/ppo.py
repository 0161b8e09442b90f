"""Proximal policy optimisation with the clipped objective (Schulman et al. 2017)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from matinee.algorithms.hold import eased
from matinee.algorithms.learner import Context, Metrics, Rollout
from matinee.algorithms.on_policy import (
    Epochs,
    MinibatchLearner,
    OnPolicyState,
    Samples,
    estimate_kl,
    loss_metrics,
)
from matinee.algorithms.optimizer import Moments, adam_step, join_moments, split_moments
from matinee.algorithms.pieces import mean_in_pieces
from matinee.config.on_policy import PPO
from matinee.networks.actor_critic import ActorCritic, ValueCritic
from matinee.ops.losses import clipped_objective, joint_loss
from matinee.ops.statistics import masked_mean

CRITIC_METRICS = ("value_loss", "grad_norm")


class Trained(NamedTuple):
    weights: PyTree
    moments: Moments
    metrics: Metrics  # of each minibatch


def with_actor_eased(before: PyTree, after: PyTree, scale: Array | None) -> PyTree:
    """Of an actor, a critic or both, only the actor is held back (hold.py)."""
    if isinstance(after, ActorCritic):
        return after.replace(actor=eased(before.actor, after.actor, scale))
    return after if isinstance(after, ValueCritic) else eased(before, after, scale)


class PPOLearner(MinibatchLearner[PPO], config=PPO):
    def loss(self, networks: ActorCritic, batch: Samples) -> tuple[Array, Metrics]:
        config = self.config
        policy, values, _ = networks(batch.features, batch.past)
        log_ratios = policy.log_prob(batch.action) - batch.log_prob
        ratios = jnp.exp(log_ratios)
        loss = joint_loss(
            clipped_objective(ratios, batch.advantage, config.clip),
            policy.entropy(),
            values,
            batch.target,
            config.value_coef,
            config.entropy_coef,
            batch.valid,
        )
        total = loss.total
        if config.barrier_coef is not None:
            total -= config.barrier_coef * masked_mean(policy.log_barrier(), batch.valid)
        return total, loss_metrics(loss) | {
            "kl": estimate_kl(log_ratios, batch.valid),
            "clip_fraction": masked_mean(jnp.abs(ratios - 1) > config.clip, batch.valid),
        }

    def run_epochs(
        self,
        weights: PyTree,
        moments: Moments,
        epochs: Epochs,
        networks_with: Callable[[PyTree], ActorCritic],
    ) -> Trained:
        """`epochs` passes over the rollout, with a gradient step for `weights` on each minibatch."""
        rate, max_grad_norm = self.config.lr * epochs.lr_scale, self.config.max_grad_norm
        scale = self.actor_scale(networks_with(weights), epochs.actor_scale)

        def minibatch_step(
            carried: tuple[PyTree, Moments], rows: Array
        ) -> tuple[tuple[PyTree, Moments], Metrics]:
            weights, moments = carried

            def gradient(batch: Samples) -> PyTree:
                return jax.grad(lambda each: self.loss(networks_with(each), batch), has_aux=True)(weights)

            if self.takes_pieces:
                grads, metrics = mean_in_pieces(gradient, epochs.samples, rows)
            else:
                grads, metrics = gradient(epochs.samples.take(rows))
            stepped, moments, grad_norm = adam_step(weights, moments, grads, rate, max_grad_norm)
            return (with_actor_eased(weights, stepped, scale), moments), metrics | {"grad_norm": grad_norm}

        (weights, moments), metrics = jax.lax.scan(minibatch_step, (weights, moments), epochs.minibatches)
        return Trained(weights, moments, metrics)

    @property
    def takes_pieces(self) -> bool:
        """A GRU needs whole sequences, and a subclass may compare the rows of a minibatch."""
        has_images = bool(self.spaces.observations.images)
        return has_images and not self.config.recurrent_size and type(self) is PPOLearner

    def learn(
        self, state: OnPolicyState, rollout: Rollout, context: Context
    ) -> tuple[OnPolicyState, Metrics]:
        state, epochs = self.prepare(state, rollout, context)
        if self.has_lanes:  # as by default: `run_epochs` for the actor, and for the critic
            return self.in_turn(state, epochs)
        networks, moments, metrics = self.run_epochs(
            state.networks, state.moments, epochs, lambda whole: whole
        )
        return OnPolicyState(networks, moments), epochs.metrics | jax.tree.map(jnp.mean, metrics)

    # An actor and a critic that share no weights are trained apart, each clipped by its own gradient's norm.
    # Both lanes take the whole loss, and the compiler drops the half that does not concern their weights.

    @property
    def has_lanes(self) -> bool:
        config = self.config
        shares_weights = config.shared or config.recurrent_size or self.spaces.observations.shared_view.images
        return not shares_weights and type(self).make_networks is PPOLearner.make_networks  # others' may too

    def actor_lane(self, state: OnPolicyState, work: Epochs, block: Array | int) -> Trained:
        networks, (moments, _) = state.networks, split_moments(state.moments, state.networks.actor)
        trained = self.run_epochs(networks.actor, moments, work, lambda actor: networks.replace(actor=actor))
        return trained._replace(
            metrics={name: x for name, x in trained.metrics.items() if name != "value_loss"}
        )

    def critic_lane(self, state: OnPolicyState, work: Epochs, block: Array | int) -> Trained:
        networks, (_, moments) = state.networks, split_moments(state.moments, state.networks.actor)
        trained = self.run_epochs(
            networks.critic, moments, work, lambda critic: networks.replace(critic=critic)
        )
        return trained._replace(
            metrics={name: x for name, x in trained.metrics.items() if name in CRITIC_METRICS}
        )

    def join(
        self, state: OnPolicyState, work: Epochs, actor: Trained, critic: Trained
    ) -> tuple[OnPolicyState, Metrics]:
        networks = state.networks.replace(actor=actor.weights, critic=critic.weights)
        grad_norm = jnp.hypot(actor.metrics["grad_norm"], critic.metrics["grad_norm"])
        metrics = jax.tree.map(jnp.mean, actor.metrics | critic.metrics | {"grad_norm": grad_norm})
        return OnPolicyState(networks, join_moments(actor.moments, critic.moments)), work.metrics | metrics
