"""What the on-policy algorithms share: their networks, how they act, and their advantages."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from matinee.algorithms.lanes import Lanes
from matinee.algorithms.learner import Context, Learner, Metrics, Rollout
from matinee.algorithms.optimizer import Moments, adam_init
from matinee.config.on_policy import Minibatched, OnPolicy
from matinee.networks.actor_critic import ActorCritic, StochasticActor
from matinee.networks.inputs import Features
from matinee.networks.layers import Architecture, Rng
from matinee.networks.memory import Past
from matinee.networks.normalizers import Normalizers
from matinee.ops.losses import Loss
from matinee.ops.returns import bootstrap_truncated, compute_gae, normalize_advantages
from matinee.ops.shuffle import minibatch_indices, sequence_indices
from matinee.ops.statistics import explained_variance, masked_mean

IMAGES_AT_ONCE = 32


class OnPolicyState(NamedTuple):
    networks: ActorCritic
    moments: Moments  # Adam's


class Samples(NamedTuple):
    """A rollout ready for learning, with one row for each transition."""

    features: PyTree
    action: Array
    log_prob: Array  # under the policy that acted
    advantage: Array
    target: Array  # for the critic
    valid: Array
    past: Past | None  # of a recurrent policy
    normalizers: Normalizers | None = None  # if given, `features` are raw observations until they are taken

    def take(self, indices: Array) -> Samples:
        taken: Samples = jax.tree.map(lambda column: column[indices], self._replace(normalizers=None))
        if self.normalizers is None:
            return taken
        return taken._replace(features=self.normalizers.features(taken.features))


class OnPolicyLearner[ConfigT: OnPolicy](Learner[ConfigT, OnPolicyState]):
    USES_MASKS = True

    @property
    def takes_pieces(self) -> bool:
        """Whether it reads its samples only a few at a time (pieces.py), so that pixels can stay bytes."""
        return False

    def make_networks(self, rng: Rng) -> ActorCritic:
        config = self.config
        architecture = Architecture(
            "actor_critic",
            config.hidden,
            config.activation,
            config.network,
            shared=getattr(config, "shared", False),
            memory_size=config.recurrent_size,
            critic_hidden=config.critic_hidden,
            critic_only=config.critic_only,
        )
        return ActorCritic(rng, self.spaces, architecture, config.initial_std)

    def init(self, networks: ActorCritic) -> OnPolicyState:
        return OnPolicyState(networks, adam_init(networks))

    def actor(self, state: OnPolicyState) -> StochasticActor:
        return state.networks.actor

    def with_values_times(self, state: OnPolicyState, factor: Array) -> OnPolicyState:
        """As in PopArt (van Hasselt et al. 2016), by scaling the critic's last layer.

        Otherwise a rise in success would leave every value above the reward for finishing, and the actor
        would learn never to finish.
        """
        if not isinstance(state, OnPolicyState) or type(state.networks) is not ActorCritic:
            return state  # a subclass's own
        critic = state.networks.critic
        critic = dataclasses.replace(critic, head=jax.tree.map(lambda array: array * factor, critic.head))
        return state._replace(networks=state.networks.replace(critic=critic))

    def initial_carry(self) -> Array | None:
        size = self.config.recurrent_size
        return jnp.zeros((self.config.rollout_shape[1], size), jnp.float32) if size else None

    def act(
        self, actor: StochasticActor, carry: Array | None, features: Features, noise: Array
    ) -> tuple[Array, Array | None, tuple[Array, Array | None]]:
        policy, memory = actor(features, carry)
        action = policy.sample(noise)
        return action, memory, (policy.log_prob(action), carry)

    def samples(self, networks: ActorCritic, rollout: Rollout, context: Context) -> tuple[Samples, Metrics]:
        """Estimate a rollout's advantages with GAE, and say how well the critic foresaw its returns."""
        config, normalizers = self.config, context.normalizers
        log_probs, memories = rollout.extras
        features = rollout.obs if self.takes_pieces else normalizers.features(rollout.obs)
        values, next_memories = self._read(networks, rollout, features, normalizers)

        def values_after(step: int | Array) -> Array:
            obs, memory = jax.tree.map(lambda array: array[step], (rollout.next_obs, next_memories))
            return networks(normalizers.features(obs), memory)[1]

        rewards = normalizers.tempered(rollout.reward, rollout.terminated, config.known_gamma)
        rewards = normalizers.for_critic(rewards, rollout.discount(config))
        if config.bootstrap_time_limit:
            final_values = _only_where(rollout.truncated, values_after)
            rewards = bootstrap_truncated(
                rewards, final_values, rollout.terminated, rollout.truncated, config.known_gamma
            )
        # An invalid row is made to end as foreseen, so that no advantage arises there or passes through.
        rewards, dones = jnp.where(rollout.valid, rewards, values), rollout.done | ~rollout.valid
        advantages, targets = compute_gae(
            rewards, values, values_after(-1), dones, config.known_gamma, config.lam
        )
        if config.normalize_advantages:
            advantages = normalize_advantages(advantages, valid=rollout.valid)
        if normalizers.returns is not None and not self.spaces.actions.num_amounts:
            # Until a first reward they are the critic's noise, which may lead away from ever finding one.
            # Amounts still follow it, as the entropy bonus alone would widen their spread without end.
            has_met_a_reward = (normalizers.returns.root_mean_square > 0) | rollout.reward.any()
            advantages = jnp.where(has_met_a_reward, advantages, 0)

        past = None if memories is None else Past(memories, jnp.roll(dones, 1, axis=0).at[0].set(True))
        samples = _as_rows(
            Samples(features, rollout.action, log_probs, advantages, targets, rollout.valid, past)
        )._replace(normalizers=normalizers if self.takes_pieces else None)
        return samples, {"explained_variance": explained_variance(values, targets, rollout.valid)}

    def actor_scale(self, networks: ActorCritic, scale: Array | None) -> Array | None:
        """With `init` or `demos`, the share of each Adam step that the actor takes.

        The learning rate suits a policy as wide as `initial_std`. The same step would change a narrower one
        beyond recognition, so it shrinks with the spread.
        """
        if scale is None or not self.spaces.actions.num_amounts:
            return scale
        spread = jnp.exp(jnp.mean(networks.actor.log_std))
        return scale * jnp.minimum(spread / self.config.initial_std, 1)

    def _read(
        self, networks: ActorCritic, rollout: Rollout, features: PyTree, normalizers: Normalizers
    ) -> tuple[Array, Array | None]:
        """Each step's value, and the memory after it."""

        def read(rows: tuple[PyTree, Array | None]) -> tuple[Array, Array | None]:
            seen, memory = rows
            return networks(normalizers.features(seen) if self.takes_pieces else seen, memory)[1:]

        rows = _as_rows((features, rollout.extras[1]))
        # A whole rollout of images at once would fill the memory with the layers' outputs.
        has_images = self.spaces.observations.images
        outputs = jax.lax.map(read, rows, batch_size=IMAGES_AT_ONCE) if has_images else read(rows)
        values, memories = jax.tree.map(lambda x: x.reshape(rollout.valid.shape + x.shape[1:]), outputs)
        return values, memories

    def minibatches(self, key: Array, epochs: int) -> Array:
        """The rows of each minibatch: in any order, or for a recurrent policy in sequences."""
        config = self.config
        if config.recurrent_size:
            length = min(getattr(config, "sequence_steps", config.update_size), config.update_size)
            return sequence_indices(key, config.rollout_shape, config.update_size, length, epochs)
        return minibatch_indices(key, config.rollout_size, config.update_size, epochs)


class Epochs(NamedTuple):
    """Several passes over one rollout."""

    samples: Samples
    minibatches: Array  # the rows of each
    lr_scale: Array
    metrics: Metrics  # of the rollout itself
    actor_scale: Array | None


class MinibatchLearner[ConfigT: Minibatched](OnPolicyLearner[ConfigT], Lanes[OnPolicyState, Epochs]):
    """PPO, TNPG and TRPO. Once the advantages are known, actor and critic need nothing of each other."""

    def prepare(
        self, state: OnPolicyState, rollout: Rollout, context: Context
    ) -> tuple[OnPolicyState, Epochs]:
        samples, metrics = self.samples(state.networks, rollout, context)
        return state, Epochs(
            samples,
            self.minibatches(context.key, self.config.epochs),
            context.lr_scale,
            metrics,
            context.actor_scale,
        )


def _as_rows(tree: PyTree) -> PyTree:
    """From the axes (T, N, ...) to (T · N, ...)."""
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), tree)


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
