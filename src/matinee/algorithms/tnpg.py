"""Truncated natural policy gradient (Duan et al. 2016, section 4.2)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree

from matinee.algorithms.hold import eased
from matinee.algorithms.learner import Context, Metrics, Rollout
from matinee.algorithms.on_policy import Epochs, MinibatchLearner, OnPolicyState
from matinee.algorithms.optimizer import Moments, adam_init, adam_step
from matinee.config.on_policy import TNPG, NaturalGradient
from matinee.networks.actor_critic import ActorCritic, StochasticActor, ValueCritic
from matinee.ops.losses import squared_error
from matinee.ops.natural_gradient import fisher_product, natural_step
from matinee.ops.statistics import masked_mean

# From a fraction of the full step to the surrogate's gain, and the mean KL divergence, that it brings.
Trial = Callable[[Array], tuple[Array, Array]]
Fitting = tuple[ValueCritic, Moments]


class NaturalGradientLearner[ConfigT: NaturalGradient](MinibatchLearner[ConfigT]):
    def init(self, networks: ActorCritic) -> OnPolicyState:
        return OnPolicyState(networks, adam_init(networks.critic))

    def step_fraction(self, trial: Trial, max_kl: Array) -> Array:
        """How much of the natural step to take."""
        return jnp.ones((), jnp.float32)

    def learn(
        self, state: OnPolicyState, rollout: Rollout, context: Context
    ) -> tuple[OnPolicyState, Metrics]:
        return self.in_turn(*self.prepare(state, rollout, context))

    def actor_lane(
        self, state: OnPolicyState, work: Epochs, block: Array | int
    ) -> tuple[StochasticActor, Metrics]:
        """One natural-gradient step on the whole rollout."""
        config, batch = self.config, work.samples
        params, unravel = ravel_pytree(state.networks.actor)
        max_kl = config.max_kl * work.lr_scale

        def policy_of(params: Array) -> PyTree:
            return unravel(params)(batch.features)[0]

        def surrogate(params: Array) -> Array:
            """mean(π(a|s) / π_old(a|s) · A), with the entropy bonus."""
            policy = policy_of(params)
            ratios = jnp.exp(policy.log_prob(batch.action) - batch.log_prob)
            return masked_mean(ratios * batch.advantage + config.entropy_coef * policy.entropy(), batch.valid)

        def trial(fraction: Array) -> tuple[Array, Array]:
            moved = params + fraction * step
            return surrogate(moved) - before, masked_mean(old.kl(policy_of(moved)), batch.valid)

        old = policy_of(params)
        before, gradient = jax.value_and_grad(surrogate)(params)
        fisher = fisher_product(policy_of, params, batch.valid)
        step = natural_step(fisher, gradient, max_kl, config.damping, config.cg_steps)
        fraction = self.step_fraction(trial, max_kl)
        gain, kl = trial(fraction)
        return unravel(params + fraction * step), {
            "policy_loss": -(before + gain),
            "entropy": masked_mean(old.entropy(), batch.valid),
            "kl": kl,
            "step_fraction": fraction,
            "grad_norm": jnp.linalg.norm(gradient),
        }

    def critic_lane(self, state: OnPolicyState, work: Epochs, block: Array | int) -> tuple[Fitting, Array]:
        """Regression on the returns, by minibatches. Also gives each one's loss."""
        config, samples = self.config, work.samples
        # The critic reads images through the actor's layers, which only the natural step may change.
        percepts, _ = state.networks.actor.perceive(samples.features, None)

        def minibatch_step(fitting: Fitting, rows: Array) -> tuple[Fitting, Array]:
            (critic, moments), batch = fitting, samples.take(rows)

            def loss_of(critic: ValueCritic) -> Array:
                return squared_error(critic(percepts[rows], batch.features), batch.target, batch.valid)

            loss, grads = jax.value_and_grad(loss_of)(critic)
            return adam_step(critic, moments, grads, config.lr * work.lr_scale, config.max_grad_norm)[
                :2
            ], loss

        return jax.lax.scan(minibatch_step, (state.networks.critic, state.moments), work.minibatches)

    def join(
        self,
        state: OnPolicyState,
        work: Epochs,
        actor: tuple[StochasticActor, Metrics],
        critic: tuple[Fitting, Array],
    ) -> tuple[OnPolicyState, Metrics]:
        (new_actor, metrics), ((new_critic, moments), losses) = actor, critic
        new_actor = eased(state.networks.actor, new_actor, work.actor_scale)
        networks = state.networks.replace(actor=new_actor, critic=new_critic)
        return OnPolicyState(networks, moments), work.metrics | metrics | {"value_loss": losses.mean()}


class TNPGLearner(NaturalGradientLearner[TNPG], config=TNPG):
    """Always takes the whole step, trusting the second-order estimate of its KL divergence."""
