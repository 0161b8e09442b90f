"""What the off-policy algorithms share: acting, storing a rollout, and the steps that an update is made of.

Each algorithm's own file has its losses, and its `update`, which takes those steps in the paper's order.
"""

import abc
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from matinee.algorithms import exploration
from matinee.algorithms.hold import eased
from matinee.algorithms.lanes import Lanes
from matinee.algorithms.learner import LOGGED, Context, Learner, Metrics, Rollout
from matinee.algorithms.off_policy_state import (
    CRITIC_METRICS,
    NO_ACTOR,
    ActorSide,
    CriticWeights,
    Learning,
    OffPolicyState,
    Updates,
)
from matinee.algorithms.optimizer import adam_init, adam_step
from matinee.algorithms.value_range import ReturnsSeen
from matinee.config.off_policy import MOST_OPTIONS_WITH_ATOMS, OffPolicy
from matinee.errors import UsageError
from matinee.networks.actor_q import ActorQ
from matinee.networks.encoder import Encoder
from matinee.networks.heads import noise_sizes
from matinee.networks.inputs import Features, Inputs, named
from matinee.networks.layers import Architecture, with_unit_weights
from matinee.ops.frames import newest
from matinee.replay.buffer import Replay, capacity_for
from matinee.replay.minibatch import Minibatch as Minibatch
from matinee.replay.minibatch import draw_minibatch
from matinee.replay.priorities import Priorities
from matinee.replay.schedule import Schedule
from matinee.spaces import Spaces
from matinee.spaces.actions import NO_BOUND

CriticLoss = Callable[[ActorQ, ActorQ, Minibatch, Array], tuple[Array, Array]]
ActorLoss = Callable[[ActorQ, Minibatch, Array], tuple[Array, Metrics]]


def every(delay: int, step: Callable[[Learning], Learning], learning: Learning) -> Learning:
    """Take a step after every `delay`-th update of the critics, and otherwise change nothing."""
    if delay == 1:
        return step(learning)
    # The priorities stay out of the branch, which would copy them.
    rest = learning._replace(priorities=None)
    stepped: Learning = jax.lax.cond(learning.updates % delay == 0, step, lambda unchanged: unchanged, rest)
    return stepped._replace(priorities=learning.priorities)


class OffPolicyLearner[ConfigT: OffPolicy](Learner[ConfigT, OffPolicyState], Lanes[OffPolicyState, Updates]):
    TOLERATES_LAG = True
    ACTOR_METRICS: tuple[str, ...] = ()

    @abc.abstractmethod
    def explore(self, actor: PyTree, features: Features, noise: Array, spread: Array) -> Array:
        """An action between −1 and 1. `noise` is the process's state, and `spread` its long-run deviation."""

    @abc.abstractmethod
    def critic_loss(
        self, networks: ActorQ, targets: ActorQ, batch: Minibatch, key: Array
    ) -> tuple[Array, Array]:
        """Each row's loss, and its error, which sets its priority."""

    @abc.abstractmethod
    def actor_loss(self, networks: ActorQ, batch: Minibatch, key: Array) -> tuple[Array, Metrics]:
        """The loss, and the diagnostics named in `ACTOR_METRICS`."""

    def update(self, learning: Learning, replay: Replay, context: Context) -> Learning:
        """One update. This order serves an algorithm that does not write its own."""
        batch = self.sample(learning, replay, context)
        learning, batch = self.critic_step(self.critic_loss, learning, batch, context)

        def actor_and_targets(learning: Learning) -> Learning:
            learning = self.actor_step(self.actor_loss, learning, batch, context)
            return learning.average_targets(self.config.tau)

        return every(self.config.actor_delay, actor_and_targets, learning)

    # The steps of an update. Each takes its own of three keys, so to take one twice, change `context.key`.

    def sample(self, learning: Learning, replay: Replay, context: Context) -> Minibatch:
        key = jax.random.split(context.key, 3)[0]
        return draw_minibatch(replay, learning.priorities, context.normalizers, self.config, key)

    def critic_step(
        self, loss: CriticLoss, learning: Learning, batch: Minibatch, context: Context
    ) -> tuple[Learning, Minibatch]:
        """One Adam step for the critics and the image encoder, and new priorities from their errors.

        Also returns the minibatch with its images encoded, for the actor.
        """
        config, networks, targets = self.config, learning.networks, learning.targets
        learning = learning._replace(updates=learning.updates + 1)
        if context.lane == "actor":
            return learning, batch._replace(features=networks.encoded(batch.features))
        batch = batch._replace(next_features=targets.encoded(batch.next_features))
        if batch.passed_features is not None:
            batch = batch._replace(passed_features=targets.encoded(batch.passed_features))

        def mean_loss(trained: PyTree) -> tuple[Array, tuple[Array, Minibatch]]:
            moved = networks.replace(**trained._asdict())
            encoded = batch._replace(features=moved.encoded(batch.features))
            losses, errors = loss(moved, targets, encoded, jax.random.split(context.key, 3)[1])
            return batch.mean(losses), (errors, encoded)

        trained, rate = CriticWeights(networks.encoder, networks.critics), config.critic_lr * context.lr_scale
        (value, (errors, encoded)), grads = jax.value_and_grad(mean_loss, has_aux=True)(trained)
        trained, moments, norm = adam_step(
            trained, learning.critic_moments, grads, rate, config.critic_max_grad_norm
        )
        trained = trained._replace(encoder=eased(networks.encoder, trained.encoder, context.actor_scale))
        if config.unit_weights:
            trained = with_unit_weights(trained)
        priorities = learning.priorities
        if priorities is not None and batch.indices is not None:
            priorities = priorities.update(batch.indices, errors, batch.weight > 0, config.priority_alpha)
        return learning._replace(
            networks=networks.replace(**trained._asdict()),
            critic_moments=moments,
            priorities=priorities,
            metrics=learning.metrics | {"critic_loss": value, "critic_grad_norm": norm},
        ), encoded

    def actor_step(self, loss: ActorLoss, learning: Learning, batch: Minibatch, context: Context) -> Learning:
        """One Adam step for the actor. The loss's diagnostics go into `learning.metrics`."""
        config, networks = self.config, learning.networks
        if context.lane == "critic":
            return learning

        def loss_of(actor: PyTree) -> tuple[Array, Metrics]:
            return loss(networks.replace(actor=actor), batch, jax.random.split(context.key, 3)[2])

        (value, metrics), grads = jax.value_and_grad(loss_of, has_aux=True)(networks.actor)
        rate = config.actor_lr * context.lr_scale
        actor, moments, norm = adam_step(
            networks.actor, learning.actor_moments, grads, rate, config.actor_max_grad_norm
        )
        actor = eased(networks.actor, actor, context.actor_scale)
        if config.unit_weights:
            actor = with_unit_weights(actor)
        metrics = learning.metrics | metrics | {"actor_loss": value, "actor_grad_norm": norm}
        return learning._replace(
            networks=networks.replace(actor=actor), actor_moments=moments, metrics=metrics
        )

    # Learning from a rollout.

    def learn(
        self, state: OffPolicyState, rollout: Rollout, context: Context
    ) -> tuple[OffPolicyState, Metrics]:
        """Store the rollout, and make the updates that it has earned."""
        state, updates = self.prepare(state, rollout, context)
        if self.has_lanes:
            state = jax.lax.fori_loop(
                0, self.blocks(updates), lambda block, s: self.in_turn(s, updates, block)[0], state
            )
            return state, _diagnostics(state, updates)

        def update(index: Array, learning: Learning) -> Learning:
            return self.update(learning, state.replay, updates.context_of(index))

        state = state._replace(learning=jax.lax.fori_loop(0, updates.due, update, state.learning))
        return state, _diagnostics(state, updates)

    def prepare(
        self, state: OffPolicyState, rollout: Rollout, context: Context
    ) -> tuple[OffPolicyState, Updates]:
        """Store the rollout, and count the updates that are due."""
        state, metrics = self._move_atoms(state, rollout, context)
        learning = state.learning
        if learning.priorities is not None:
            indices = state.replay.next_indices(rollout.valid.size)
            learning = learning._replace(
                priorities=learning.priorities.insert(indices, rollout.valid.ravel())
            )
        obs, next_obs = (newest(self.spaces.observations, each) for each in (rollout.obs, rollout.next_obs))
        # Before sampling, or XLA would copy the whole buffer. It makes any stacks of frames anew.
        replay = state.replay.insert(rollout._replace(obs=obs, next_obs=next_obs))
        schedule, due, logged = state.schedule.after(
            rollout.valid.sum(dtype=jnp.int32), self.config.replay_ratio
        )
        state = state._replace(learning=learning, replay=replay, schedule=schedule)
        return state, Updates(due, context, metrics | {LOGGED: logged})

    def _move_atoms(
        self, state: OffPolicyState, rollout: Rollout, context: Context
    ) -> tuple[OffPolicyState, Metrics]:
        """Spread any atoms over the returns seen. The critics' logits then stand for the new ones."""
        if state.returns_seen is None:
            return state, {}
        seen, normalizers = state.returns_seen.update(rollout, context, self.config), context.normalizers
        bonus = self.bonus_per_step(state.learning) * normalizers.reward_scale
        limits = seen.value_range(self.config, normalizers.value_offset, bonus)
        networks = state.networks.replace(value_range=limits / normalizers.reward_scale)
        low, high = limits + normalizers.value_offset
        state = state._replace(learning=state.learning._replace(networks=networks), returns_seen=seen)
        return state, {"value_min": low, "value_max": high}

    def bonus_per_step(self, learning: Learning) -> Array | float:
        """About what the critics' targets add to each normalised reward. The atoms leave room for it."""
        return 0.0

    # In lanes, both run `update` on the same minibatches, and each keeps its own side of the result.
    # In the actor's, `critic_step` only counts. In the critic's, `actor_step` does nothing.

    @property
    def has_lanes(self) -> bool:
        # An image encoder is most of the work, and belongs to the critics alone.
        return self.config.block_size > 0 and not self.spaces.observations.images

    def blocks(self, work: Updates) -> Array:
        return (work.due + self.config.block_size - 1) // self.config.block_size

    def _block(self, updates: Updates, block: Array | int) -> tuple[Array | int, Array]:
        first = block * self.config.block_size
        return first, jnp.minimum(first + self.config.block_size, updates.due)

    def actor_lane(self, state: OffPolicyState, work: Updates, block: Array | int) -> ActorSide:
        def update(index: Array, carried: tuple[ActorSide, Array]) -> tuple[ActorSide, Array]:
            learning = state.learning.with_actor_side(carried[0])._replace(updates=carried[1])
            learning = self.update(learning, state.replay, work.context_of(index, "actor"))
            return learning.actor_side, learning.updates

        start = state.learning.actor_side, state.learning.updates
        side: ActorSide = jax.lax.fori_loop(*self._block(work, block), update, start)[0]
        return side

    def critic_lane(self, state: OffPolicyState, work: Updates, block: Array | int) -> Learning:
        def update(index: Array, learning: Learning) -> Learning:
            learning = learning.with_actor_side(state.learning.actor_side)
            learning = self.update(learning, state.replay, work.context_of(index, "critic"))
            return learning.with_actor_side(NO_ACTOR)

        start = state.learning.with_actor_side(NO_ACTOR)
        learning: Learning = jax.lax.fori_loop(*self._block(work, block), update, start)
        return learning

    def join(
        self, state: OffPolicyState, work: Updates, actor: ActorSide, critic: Learning
    ) -> tuple[OffPolicyState, Metrics]:
        state = state._replace(learning=critic.with_actor_side(actor))
        return state, _diagnostics(state, work)

    # The state, and acting.

    @classmethod
    def room_for(cls, config: ConfigT, spaces: Spaces) -> int:
        return capacity_for(config, spaces)

    @property
    def atoms(self) -> int:
        """Of each critic, where 1 is a plain one. An option needs its own, so many would cost too much."""
        return 1 if self.spaces.actions.num_logits > MOST_OPTIONS_WITH_ATOMS else self.config.atoms or 1

    def architecture(self, kind: str, critics: int = 1) -> Architecture:
        """The networks to make, once it is clear that the spaces suit the algorithm."""
        config, actions = self.config, self.spaces.actions
        if actions.counts and not self.USES_MASKS:
            raise UsageError(
                f"{type(config).__name__} needs Box actions, and the environment has {actions.space}. "
                f"{'SAC, ' if actions.bounded.all() else ''}PPO, A2C, TRPO and TNPG can use it."
            )
        if not actions.bounded.all():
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
            critic_hidden=config.critic_hidden,
            critic_only=config.critic_only,
            critics=critics,
            atoms=self.atoms,
            actor_layer_norm=config.actor_layer_norm,
            amplify_actions=config.amplify_actions,
            layer_norm=config.layer_norm,
            action_layer=config.action_layer,
        )

    def init(self, networks: ActorQ) -> OffPolicyState:
        config = self.config
        names = (*CRITIC_METRICS, "actor_loss", "actor_grad_norm", *self.ACTOR_METRICS)
        learning = Learning(
            networks,
            targets=jax.tree.map(jnp.copy, networks),  # one array cannot be donated twice
            actor_moments=adam_init(networks.actor),
            critic_moments=adam_init(CriticWeights(networks.encoder, networks.critics)),
            temperature_moments=None,
            priorities=Priorities.empty(self.room, config.replay_size) if config.prioritized else None,
            updates=jnp.uint32(0),
            metrics={name: jnp.float32(0) for name in names},
        )
        returns_seen = ReturnsSeen.empty(config.rollout_shape[1]) if self.atoms > 1 else None
        replay = Replay.empty(self.spaces, self.room, with_goals=config.hindsight is not None)
        return OffPolicyState(learning, replay, Schedule.start(config.warmup_steps), returns_seen)

    def resumed(self, state: OffPolicyState, new_episodes: bool) -> OffPolicyState:
        if new_episodes:
            state = self.with_running(state, jax.tree.map(jnp.zeros_like, self.running(state)))
        return state._replace(replay=state.replay.resumed(self.config.rollout_shape[1], new_episodes))

    def running(self, state: OffPolicyState) -> Array | None:
        return None if state.returns_seen is None else state.returns_seen.carried

    def with_running(self, state: OffPolicyState, running: Array) -> OffPolicyState:
        if state.returns_seen is None:
            return state
        return state._replace(returns_seen=state.returns_seen._replace(carried=running))

    def actor(self, state: OffPolicyState) -> tuple[Encoder, PyTree, Array]:
        return state.networks.encoder, state.networks.actor, state.schedule.warmup_left > 0

    def initial_carry(self) -> Array:
        return jnp.zeros((self.config.rollout_shape[1], sum(noise_sizes(self.spaces.actions))), jnp.float32)

    def draw_noise(self, key: Array) -> Array:
        shape = *self.config.rollout_shape, sum(noise_sizes(self.spaces.actions))
        return jax.random.normal(key, shape, jnp.float32)

    def act(
        self, actor: tuple[Encoder, PyTree, Array], carry: Array, features: Features, noise: Array
    ) -> tuple[Array, Array, tuple[()]]:
        """The noise follows x ← x − θx + N(0, 1): an Ornstein-Uhlenbeck process, or independent at θ = 1."""
        encoder, network, warming_up = actor
        theta = self.config.ou_theta if self.config.noise == "ou" else 1.0
        noise = (1 - theta) * carry + noise
        spread = jax.lax.rsqrt(jnp.float32(theta * (2 - theta)))
        actions, inputs = self.spaces.actions, named(features)
        shared = encoder(inputs.shared)
        seen = shared if inputs.mask is None else Inputs(shared, mask=inputs.mask)
        uniform = exploration.uniform_action(actions, noise / spread, inputs.mask)
        action = jnp.where(warming_up, uniform, self.explore(network, seen, noise, spread))
        return action[..., 0] if actions.is_one_index else action, noise, ()


def _diagnostics(state: OffPolicyState, updates: Updates) -> Metrics:
    return state.learning.metrics | {"updates": state.learning.updates} | updates.metrics
