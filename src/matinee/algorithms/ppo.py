"""Proximal policy optimisation with the clipped objective (Schulman et al. 2017)."""

import jax
import jax.numpy as jnp
from jax import Array

from matinee.algorithms.learner import Context, Metrics, Rollout
from matinee.algorithms.on_policy import OnPolicyLearner, OnPolicyState, Samples, estimate_kl, loss_metrics
from matinee.algorithms.optimizer import adam_step
from matinee.config.on_policy import PPO
from matinee.networks.actor_critic import ActorCritic
from matinee.ops.losses import clipped_objective, joint_loss
from matinee.ops.statistics import masked_mean


class PPOLearner(OnPolicyLearner[PPO], config=PPO):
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

    def learn(
        self, state: OnPolicyState, rollout: Rollout, context: Context
    ) -> tuple[OnPolicyState, Metrics]:
        """`epochs` passes over the rollout, with a gradient step on each minibatch."""
        config = self.config
        samples, metrics = self.samples(state.networks, rollout, context)

        def minibatch_step(state: OnPolicyState, indices: Array) -> tuple[OnPolicyState, Metrics]:
            grads, metrics = jax.grad(self.loss, has_aux=True)(state.networks, samples.take(indices))
            networks, moments, grad_norm = adam_step(
                state.networks, state.moments, grads, config.lr * context.lr_scale, config.max_grad_norm
            )
            return OnPolicyState(networks, moments), metrics | {"grad_norm": grad_norm}

        indices = self.minibatches(context.key, config.epochs)
        state, per_minibatch = jax.lax.scan(minibatch_step, state, indices)
        return state, metrics | jax.tree.map(jnp.mean, per_minibatch)
