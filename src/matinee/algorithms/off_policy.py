"""What the off-policy algorithms share: exploration, replay, the schedule of updates, and targets.

An algorithm adds its networks, its critics' loss and its actor's loss.
"""

import abc
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from matinee.algorithms.learner import LOGGED, Context, Learner, Metrics, Rollout
from matinee.algorithms.optimizer import adam_init, adam_step
from matinee.config.off_policy import OffPolicy
from matinee.errors import UsageError
from matinee.networks.actor_q import ActorQ
from matinee.networks.layers import Architecture
from matinee.replay.buffer import Replay, row_bytes
from matinee.replay.priorities import Priorities
from matinee.spaces import Spaces
from matinee.spaces.actions import NO_BOUND

ConfigT = TypeVar("ConfigT", bound=OffPolicy)

LOG_EVERY = 100  # transitions at least between rows of diagnostics, however short the rollouts
# A buffer is rounded up to this many rows, or to a power of two, so that budgets share compiled code...
FEW_ROWS = 2**17
SPARE_BYTES = 2**28  # ...but never by more than this


class Minibatch(NamedTuple):
    """n-step transitions as the networks see them. A critic's target is reward + discount · V(next)."""

    features: Array
    action: Array
    reward: Array
    discount: Array
    next_features: Array
    weight: Array  # in a mean: 0 for an invalid row, and the importance weight if prioritised
    # For a bonus b(s) that each state pays, passed_weight · b(passed_features) estimates without bias
    # Σ γᵏ b(s_k) over the states between the first and the next. With `n_step` 1 there are none.
    passed_features: Array | None = None
    passed_weight: Array | float = 0.0

    def mean(self, rows: Array) -> Array:
        return (self.weight * rows).mean()


class Learning(NamedTuple):
    """All that an update changes."""

    networks: ActorQ
    targets: ActorQ
    actor_moments: Any
    critic_moments: Any
    priorities: Priorities | None
    updates: Array
    metrics: Metrics  # of the latest update


class OffPolicyState(NamedTuple):
    learning: Learning
    replay: Replay
    warmup_left: Array
    credit: Array  # the fraction of an update that is still owed
    until_log: Array
    extra: Any  # for an algorithm's own use

    @property
    def networks(self) -> ActorQ:
        return self.learning.networks


class OffPolicyLearner(Learner[ConfigT, OffPolicyState]):
    TOLERATES_LAG = True
    ACTOR_METRICS: tuple[str, ...] = ()

    @abc.abstractmethod
    def explore(self, actor: Any, features: Array, noise: Array, spread: Array) -> Array:
        """An action between −1 and 1. `noise` is the process's state, and `spread` its long-run deviation."""

    @abc.abstractmethod
    def critic_loss(
        self, networks: ActorQ, targets: ActorQ, batch: Minibatch, key: Array
    ) -> tuple[Array, Array]:
        """Each row's loss, and its error, which sets its priority."""

    @abc.abstractmethod
    def actor_loss(self, networks: ActorQ, batch: Minibatch, key: Array) -> tuple[Array, Metrics]:
        """The loss, and the diagnostics named in `ACTOR_METRICS`."""

    @classmethod
    def room_for(cls, config: ConfigT, spaces: Spaces) -> int:
        """The buffer's memory is paid up front, so it gets little more room than the budget can fill."""
        needed, size, num_envs = (
            config.steps + config.rollout_size,
            row_bytes(spaces),
            config.rollout_shape[1],
        )
        grain = max(SPARE_BYTES // size, 1)
        enough = min(max(2 ** needed.bit_length(), FEW_ROWS), -(-needed // grain) * grain)
        return min(config.replay_size, enough) // num_envs * num_envs

    def architecture(self, kind: str, critics: int = 1, atoms: int = 1) -> Architecture:
        """The networks to make, once it is clear that the spaces suit the algorithm."""
        config, actions = self.config, self.spaces.actions
        if actions.counts or not actions.bounded.all():
            doubt = ""
            if self.spaces.findings.units and actions.reach.max() < NO_BOUND:
                doubt = ", but actions far inside those bounds were already too large. Give their true range"
            raise UsageError(
                f"{type(config).__name__} needs Box actions with real bounds, and the environment has "
                f"{actions.space}{doubt}. PPO, A2C, TRPO and TNPG can use it."
            )
        return Architecture(
            kind,
            config.hidden,
            config.activation,
            config.network,
            critics=critics,
            atoms=atoms,
            layer_norm=config.layer_norm,
            action_layer=config.action_layer,
        )

    def init(self, networks: ActorQ) -> OffPolicyState:
        config = self.config
        names = ("critic_loss", "critic_grad_norm", "actor_loss", "actor_grad_norm", *self.ACTOR_METRICS)
        learning = Learning(
            networks,
            jax.tree.map(jnp.copy, networks),  # one array cannot be donated twice
            adam_init(networks.actor),
            adam_init((networks.vision, networks.critics)),
            Priorities.empty(self.room, config.replay_size) if config.prioritized else None,
            updates=jnp.uint32(0),
            metrics={name: jnp.float32(0) for name in names},
        )
        replay = Replay.empty(self.spaces, self.room)
        return OffPolicyState(
            learning, replay, jnp.int32(config.warmup_steps), jnp.float32(0), jnp.int32(0), ()
        )

    def resumed(self, state: OffPolicyState, new_episodes: bool) -> OffPolicyState:
        return state._replace(replay=state.replay.resumed(self.config.rollout_shape[1], new_episodes))

    def actor(self, state: OffPolicyState) -> tuple[Any, ...]:
        return state.networks.vision, state.networks.actor, state.warmup_left > 0

    def initial_carry(self) -> Array:
        return jnp.zeros((self.config.rollout_shape[1], self.spaces.actions.size), jnp.float32)

    def act(
        self, actor: tuple[Any, ...], carry: Array, features: Array, noise: Array
    ) -> tuple[Array, Array, Any]:
        """The noise follows x ← x − θx + N(0, 1): an Ornstein-Uhlenbeck process, or independent at θ = 1."""
        vision, network, warming_up = actor
        theta = self.config.ou_theta if self.config.noise == "ou" else 1.0
        noise = (1 - theta) * carry + noise
        spread = jax.lax.rsqrt(jnp.float32(theta * (2 - theta)))
        uniform = jax.lax.erf(noise / (spread * 2**0.5))
        chosen = self.explore(network, vision(features), noise, spread)
        return jnp.where(warming_up, uniform, chosen), noise, ()

    def learn(
        self, state: OffPolicyState, rollout: Rollout, context: Context
    ) -> tuple[OffPolicyState, Metrics]:
        """Store the rollout, and make `replay_ratio` updates for each of its transitions after warm-up."""
        learning, added = state.learning, rollout.valid.sum(dtype=jnp.int32)
        if learning.priorities is not None:
            indices = state.replay.next_indices(rollout.valid.size)
            learning = learning._replace(
                priorities=learning.priorities.insert(indices, rollout.valid.ravel())
            )
        replay = state.replay.insert(rollout)  # before sampling, or XLA would copy the whole buffer
        credit = state.credit + self.config.replay_ratio * jnp.maximum(added - state.warmup_left, 0)
        due = (credit + 1e-3).astype(jnp.int32)  # 400 × 0.025 must be 10, however float32 rounds it

        def update(index: Array, learning: Learning) -> Learning:
            return self.update(learning, replay, context._replace(key=jax.random.fold_in(context.key, index)))

        learning = jax.lax.fori_loop(0, due, update, learning)
        logged = (due > 0) & (state.until_log <= added)
        until_log = jnp.where(logged, LOG_EVERY, jnp.maximum(state.until_log - added, 0))
        warmup_left = jnp.maximum(state.warmup_left - added, 0)
        state = OffPolicyState(learning, replay, warmup_left, credit - due, until_log, state.extra)
        return state, learning.metrics | {"updates": learning.updates, LOGGED: logged}

    def sample(
        self, learning: Learning, replay: Replay, context: Context, key: Array
    ) -> tuple[Minibatch, Array]:
        config, normalizers = self.config, context.normalizers
        if learning.priorities is None:
            indices = replay.uniform_indices(key, config.batch_size)
            weights = jnp.float32(1)
        else:
            indices, weights = learning.priorities.sample(key, config.batch_size, config.priority_beta)
        num_envs = config.rollout_shape[1]
        rows = replay.windows(
            indices, num_envs, config.n_step, config.gamma, config.bootstrap_time_limit, normalizers.tempering
        )
        batch = Minibatch(
            normalizers.features(rows.obs),
            rows.action,
            normalizers.for_critic(rows.reward, rows.discount),
            rows.discount,
            normalizers.features(rows.next_obs),
            weights * rows.valid,
        )
        if config.n_step > 1:
            obs, step = replay.passed_state(indices, rows.length, num_envs, jax.random.fold_in(key, 1))
            weight = jnp.maximum(rows.length - 1, 0) * config.gamma**step
            batch = batch._replace(passed_features=normalizers.features(obs), passed_weight=weight)
        return batch, indices

    def update(self, learning: Learning, replay: Replay, context: Context) -> Learning:
        """A step for the critics and, each `actor_delay` times, one for the actor and the targets."""
        config = self.config
        sample_key, critic_key, actor_key = jax.random.split(context.key, 3)
        batch, indices = self.sample(learning, replay, context, sample_key)
        learning, errors, batch = self.improve_critics(learning, batch, context._replace(key=critic_key))
        if learning.priorities is not None:
            priorities = learning.priorities.update(indices, errors, batch.weight > 0, config.priority_alpha)
        else:
            priorities = None
        # The priorities stay out of the branch below, which would copy them.
        learning = learning._replace(priorities=None, updates=learning.updates + 1)
        learning = jax.lax.cond(
            config.actor_delay == 1 or learning.updates % config.actor_delay == 0,
            lambda learning: self.improve_actor(learning, batch, context._replace(key=actor_key)),
            lambda learning: learning,
            learning,
        )
        return learning._replace(priorities=priorities)

    def improve_critics(
        self, learning: Learning, batch: Minibatch, context: Context
    ) -> tuple[Learning, Array, Minibatch]:
        """Also returns each row's error, and the minibatch with its images already read."""
        config, networks = self.config, learning.networks
        batch = batch._replace(next_features=learning.targets.vision(batch.next_features))
        if batch.passed_features is not None:
            batch = batch._replace(passed_features=learning.targets.vision(batch.passed_features))

        def loss_of(trained: Any) -> tuple[Array, tuple[Array, Minibatch]]:
            vision, critics = trained
            seen = batch._replace(features=vision(batch.features))
            losses, errors = self.critic_loss(
                networks.replace(critics=critics), learning.targets, seen, context.key
            )
            return batch.mean(losses), (errors, seen)

        trained = networks.vision, networks.critics
        (loss, (errors, seen)), grads = jax.value_and_grad(loss_of, has_aux=True)(trained)
        (vision, critics), moments, norm = adam_step(
            trained,
            learning.critic_moments,
            grads,
            config.critic_lr * context.lr_scale,
            config.critic_max_grad_norm,
        )
        metrics = learning.metrics | {"critic_loss": loss, "critic_grad_norm": norm}
        networks = networks.replace(vision=vision, critics=critics)
        return learning._replace(networks=networks, critic_moments=moments, metrics=metrics), errors, seen

    def improve_actor(self, learning: Learning, batch: Minibatch, context: Context) -> Learning:
        config, networks = self.config, learning.networks

        def loss_of(actor: Any) -> tuple[Array, Metrics]:
            return self.actor_loss(networks.replace(actor=actor), batch, context.key)

        (loss, metrics), grads = jax.value_and_grad(loss_of, has_aux=True)(networks.actor)
        actor, moments, norm = adam_step(
            networks.actor,
            learning.actor_moments,
            grads,
            config.actor_lr * context.lr_scale,
            config.actor_max_grad_norm,
        )
        metrics = learning.metrics | metrics | {"actor_loss": loss, "actor_grad_norm": norm}
        networks = networks.replace(actor=actor)
        targets = optax.incremental_update(networks, learning.targets, config.tau)
        return learning._replace(networks=networks, targets=targets, actor_moments=moments, metrics=metrics)
