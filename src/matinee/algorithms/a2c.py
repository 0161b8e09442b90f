"""Advantage actor-critic (Mnih et al. 2016) with generalised advantage estimation (Schulman et al. 2016)."""

import jax
import jax.numpy as jnp
from jax import Array

from matinee.algorithms.hold import eased
from matinee.algorithms.learner import Context, Metrics, Rollout
from matinee.algorithms.on_policy import OnPolicyLearner, OnPolicyState, estimate_kl, loss_metrics
from matinee.algorithms.optimizer import adam_step
from matinee.config.on_policy import A2C
from matinee.networks.actor_critic import ActorCritic
from matinee.ops.losses import Loss, joint_loss, policy_gradient_objective


class A2CLearner(OnPolicyLearner[A2C], config=A2C):
    def learn(
        self, state: OnPolicyState, rollout: Rollout, context: Context
    ) -> tuple[OnPolicyState, Metrics]:
        """One gradient step on the whole rollout."""
        config = self.config
        batch, metrics = self.samples(state.networks, rollout, context)
        if batch.past is not None:  # memory needs the steps back in their order
            batch = batch.take(jnp.arange(config.rollout_size).reshape(config.rollout_shape))

        def loss_of(networks: ActorCritic) -> tuple[Array, Loss]:
            policy, values, _ = networks(batch.features, batch.past)
            loss = joint_loss(
                policy_gradient_objective(policy.log_prob(batch.action), batch.advantage),
                policy.entropy(),
                values,
                batch.target,
                config.value_coef,
                config.entropy_coef,
                batch.valid,
            )
            return loss.total, loss

        grads, loss = jax.grad(loss_of, has_aux=True)(state.networks)
        networks, moments, grad_norm = adam_step(
            state.networks, state.moments, grads, config.lr * context.lr_scale, config.max_grad_norm
        )
        scale = self.actor_scale(state.networks, context.actor_scale)
        networks = networks.replace(actor=eased(state.networks.actor, networks.actor, scale))
        log_ratios = networks(batch.features, batch.past)[0].log_prob(batch.action) - batch.log_prob
        metrics |= loss_metrics(loss) | {"kl": estimate_kl(log_ratios, batch.valid), "grad_norm": grad_norm}
        return OnPolicyState(networks, moments), metrics
