"""What the on-policy algorithms share: their networks, how they act, and their advantages."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.algorithms.learner import Context, Learner, Metrics, Rollout
from matinee.algorithms.optimizer import adam_init
from matinee.config.on_policy import OnPolicy
from matinee.networks.actor_critic import ActorCritic, StochasticActor
from matinee.networks.layers import Architecture
from matinee.ops.losses import Loss
from matinee.ops.returns import bootstrap_truncated, compute_gae, normalize_advantages
from matinee.ops.statistics import explained_variance, masked_mean

ConfigT = TypeVar("ConfigT", bound=OnPolicy)


class OnPolicyState(NamedTuple):
    networks: ActorCritic
    moments: Any  # Adam's


class Samples(NamedTuple):
    """A rollout ready for learning, with one row for each transition."""

    features: Array
    action: Array
    log_prob: Array  # under the policy that acted
    advantage: Array
    target: Array  # for the critic
    valid: Array

    def take(self, indices: Array) -> "Samples":
        return Samples(*(column[indices] for column in self))


class OnPolicyLearner(Learner[ConfigT, OnPolicyState]):
    def make_networks(self, rng: np.random.Generator) -> ActorCritic:
        config = self.config
        shared = getattr(config, "shared", False)
        architecture = Architecture("actor_critic", config.hidden, config.activation, config.network, shared)
        return ActorCritic(rng, self.spaces, architecture, config.initial_std)

    def init(self, networks: ActorCritic) -> OnPolicyState:
        return OnPolicyState(networks, adam_init(networks))

    def actor(self, state: OnPolicyState) -> StochasticActor:
        return state.networks.actor

    def act(
        self, actor: StochasticActor, carry: Any, features: Array, noise: Array
    ) -> tuple[Array, Any, Any]:
        policy = actor(features)
        action = policy.sample(noise)
        return action, carry, policy.log_prob(action)

    def samples(self, networks: ActorCritic, rollout: Rollout, context: Context) -> tuple[Samples, Metrics]:
        """Estimate a rollout's advantages with GAE, and say how well the critic foresaw its returns."""
        config, normalizers = self.config, context.normalizers

        def rows(array: Array) -> Array:
            return array.reshape(-1, *array.shape[2:])

        def next_values(step: int | Array) -> Array:
            return networks.value(normalizers.features(tuple(part[step] for part in rollout.next_obs)))

        features = normalizers.features(rollout.obs)
        values = networks.value(rows(features)).reshape(rollout.reward.shape)
        rewards = rollout.reward / normalizers.reward_scale
        if config.bootstrap_time_limit:
            final_values = _only_where(rollout.truncated, next_values)
            rewards = bootstrap_truncated(
                rewards, final_values, rollout.terminated, rollout.truncated, config.gamma
            )
        # An invalid row is made to end as foreseen, so that no advantage arises there or passes through.
        rewards, dones = jnp.where(rollout.valid, rewards, values), rollout.done | ~rollout.valid
        advantages, targets = compute_gae(rewards, values, next_values(-1), dones, config.gamma, config.lam)
        if config.normalize_advantages:
            advantages = normalize_advantages(advantages, valid=rollout.valid)
        samples = Samples(features, rollout.action, rollout.extras, advantages, targets, rollout.valid)
        fit = explained_variance(values, targets, rollout.valid)
        return jax.tree.map(rows, samples), {"explained_variance": fit}


def _only_where(needed: Array, row_at: Callable[[Array], Array]) -> Array:
    """A (T, N) array in which only the rows with a `needed` entry are computed. Time limits are rare."""
    wanted = needed.any(axis=1)
    (steps,) = jnp.nonzero(wanted, size=len(wanted))
    filled: Array = jax.lax.fori_loop(
        0,
        wanted.sum(),
        lambda i, rows: rows.at[steps[i]].set(row_at(steps[i])),
        jnp.zeros_like(needed, jnp.float32),
    )
    return filled


def loss_metrics(loss: Loss) -> Metrics:
    return {"policy_loss": loss.policy, "value_loss": loss.value, "entropy": loss.entropy}


def estimate_kl(log_ratios: Array, valid: Array) -> Array:
    """KL(old ‖ new) from the old policy's samples: the mean of ρ − 1 − log ρ, which is never negative."""
    return masked_mean(jnp.expm1(log_ratios) - log_ratios, valid)
