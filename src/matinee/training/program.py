"""What every way of training shares: the static program, its state, and the update after a rollout."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from matinee.algorithms import scaling
from matinee.algorithms.hold import Hold
from matinee.algorithms.horizon import Horizon
from matinee.algorithms.lanes import Lanes
from matinee.algorithms.learner import AnyLearner, Context, Metrics, Rollout
from matinee.algorithms.registry import learner_type
from matinee.config.base import Config
from matinee.config.settings import settings_of
from matinee.config.start_record import StartRecord
from matinee.envs.compiled import Static
from matinee.envs.rollout import Act
from matinee.networks.agent import Networks
from matinee.networks.normalizers import Normalizers
from matinee.ops import frames
from matinee.replay import hindsight
from matinee.runtime.compile_cache import Executable, compiled
from matinee.runtime.devices import Device
from matinee.runtime.digest import traced_digest
from matinee.spaces import Parts, Spaces

KEY_KIND = "philox4x32"  # which compiles to one kernel for each draw on a CPU, and the default to a loop
SHORT_ROLLOUT = 32  # steps


class TrainingState(NamedTuple):
    algorithm: PyTree  # the learner's state
    normalizers: Normalizers
    monitors: scaling.Monitors
    discounted: Array  # each environment's discounted rewards so far, for the reward scale
    carry: PyTree  # each environment's memory or noise
    key: Array
    horizon: Horizon
    hold: Hold | None = None


def _unchecked(config: Config, changes: Mapping[str, object]) -> Config:
    """A copy that may hold what no user may give: tracers, or None for a value that is left out."""
    changed = copy.copy(config)
    vars(changed).update(changes)
    return changed


def _float_fields(config: Config) -> list[str]:
    return [name for name, setting in settings_of(type(config)).items() if setting.kind is float]


@dataclasses.dataclass(frozen=True)
class Program:
    """All that is static about a run. Runs with equal programs share their compiled code."""

    algorithm: type[AnyLearner]
    config: Config  # without its floats
    traced: tuple[str, ...]  # their names
    spaces: Spaces
    capacity: int  # of the replay buffer
    code: str = ""  # what a learner of the user's traces to, with any globals that it reads
    starts_warm: bool = False  # from `init` or `demos`

    @classmethod
    def of(cls, config: Config, spaces: Spaces, start: StartRecord | None = None) -> Self:
        if getattr(config, "hindsight", None) == 0:  # so that nothing is kept for it
            config = config.replace(hindsight=None)
        traced = tuple(name for name in _float_fields(config) if getattr(config, name) is not None)
        static = _unchecked(config, dict.fromkeys(traced) | {"steps": None, "schedule_steps": None})
        algorithm, spaces = (
            learner_type(config),
            spaces.seen_by(config.network, config.critic_only, config.frames),
        )
        if spaces.findings.mask and not algorithm.USES_MASKS:
            spaces = spaces.with_findings(dataclasses.replace(spaces.findings, mask=()))
        with_logs = _unchecked(config, {"steps": config.steps + (start.logged_steps if start else 0)})
        capacity = algorithm.room_for(with_logs, spaces)
        program = cls(algorithm, static, traced, spaces, capacity, starts_warm=start is not None)
        if algorithm.__module__.startswith("matinee."):
            return program
        networks = algorithm(config, spaces).make_networks(None)
        code = traced_digest(functools.partial(_try_out, program), program.hyperparameters(config), networks)
        return dataclasses.replace(program, code=code)

    @property
    def lags(self) -> bool:
        """Whether Python environments play the next rollout while the last is being learned from."""
        return self.algorithm.TOLERATES_LAG and self.config.rollout_shape[0] < SHORT_ROLLOUT

    def hyperparameters(self, config: Config) -> np.ndarray:
        """A config's floats as one array."""
        return np.array([getattr(config, name) for name in self.traced], np.float32)

    def learner(self, hyperparameters: Array | np.ndarray, horizon: Horizon | None = None) -> AnyLearner:
        """Its config's `gamma` is always a number: the user's, or else what the horizon has come to."""
        floats = dict(zip(self.traced, hyperparameters, strict=True))
        if self.chooses_gamma:
            floats["gamma"] = (horizon or Horizon.empty(0)).gamma
        return self.algorithm(_unchecked(self.config, floats), self.spaces, self.capacity)

    @property
    def relabels(self) -> bool:
        return "hindsight" in self.traced

    @property
    def chooses_gamma(self) -> bool:
        return "gamma" not in self.traced

    def diagnostics(self, state: TrainingState, metrics: Metrics) -> Metrics:
        """The learner's, and the discount if that is being chosen."""
        return metrics | {"gamma": state.horizon.gamma} if self.chooses_gamma else metrics

    def compile[Result](
        self,
        function: Callable[..., Result],
        static: Sequence[Hashable],
        arguments: Sequence[PyTree],
        device: Device,
        donated: Sequence[int] = (),
    ) -> Executable[Result]:
        """`function(self, *static, *arguments)`, as a function of the arguments."""
        is_users = (
            bool(self.code)
            or callable(self.config.network)
            or not type(self.config).__module__.startswith("matinee.")
        )
        is_users |= any(isinstance(each, Static) and each.is_users for each in static)
        return compiled(function, (self, *static), arguments, device, donated, is_users)


def blank_carry(learner: AnyLearner) -> PyTree:
    """What acting remembers at the start of an episode: the learner's carry, and with frames a history."""
    carry, size = learner.initial_carry(), learner.spaces.observations.history_size
    return (carry, jnp.zeros((learner.config.num_envs, size), jnp.float32)) if size else carry


def initial_state(
    program: Program, hyperparameters: Array, networks: Networks, key_data: Array
) -> TrainingState:
    learner = program.learner(hyperparameters)
    config = learner.config
    normalizers = Normalizers.empty(
        learner.spaces, config.normalize_observations, config.normalize_rewards, config.center_rewards
    )
    return TrainingState(
        learner.init(networks),
        normalizers,
        scaling.Monitors.empty(normalizers, config),
        jnp.zeros(config.num_envs, jnp.float32),
        blank_carry(learner),
        jax.random.wrap_key_data(key_data, impl=KEY_KIND),
        Horizon.empty(config.num_envs, program.relabels),
        Hold.of(1, 1) if program.starts_warm else None,  # only its form counts, until warm_start.py sets it
    )


def resumed_state(learner: AnyLearner, state: TrainingState, new_episodes: bool) -> TrainingState:
    if new_episodes:
        discounted, running = jax.tree.map(jnp.zeros_like, (state.discounted, state.horizon.running))
        horizon = state.horizon._replace(running=running)
        state = state._replace(discounted=discounted, carry=blank_carry(learner), horizon=horizon)
    return state._replace(algorithm=learner.resumed(state.algorithm, new_episodes))


def acting(learner: AnyLearner, actor: PyTree, normalizers: Normalizers) -> Act:
    """How a learner acts in the rollout loop. It records its action and its extras."""

    def act(obs: Parts, carry: PyTree, noise: PyTree) -> tuple[Parts, PyTree, PyTree]:
        action, carry, extras = learner.act(actor, carry, normalizers.features(obs), noise)
        return learner.spaces.actions.decode(action), carry, (action, extras)

    def act_on_frames(obs: Parts, carry: PyTree, noise: PyTree) -> tuple[Parts, PyTree, PyTree]:
        carry, history = carry
        stack, history = frames.remember(learner.spaces.observations, history, obs)
        stack = tuple(stacked.astype(single.dtype) for stacked, single in zip(stack, obs, strict=True))
        sent, carry, (action, extras) = act(stack, carry, noise)
        return sent, (carry, history), (action, (extras, stack))

    return act_on_frames if learner.spaces.observations.stacked else act


def _in_frames(spaces: Spaces, rollout: Rollout) -> Rollout:
    """With the stacks that acting recorded, in place of single observations."""
    if not spaces.observations.stacked:
        return rollout
    extras, stack = rollout.extras
    next_stack = frames.pushed(spaces.observations, stack, rollout.next_obs)
    return rollout._replace(obs=stack, next_obs=next_stack, extras=extras)


def learn_from(
    program: Program,
    hyperparameters: Array,
    state: TrainingState,
    rollout: Rollout,
    key: Array,
    progress: Array,
    in_lanes: bool = False,
) -> tuple[TrainingState, PyTree]:
    """Learn from a rollout, and move the horizon and the normalisers. `progress` runs from 0 to 1.

    Also gives the diagnostics. `in_lanes`, it only prepares, and gives the work that `TwoCores` is to do.
    Learning sees observations exactly as acting did, so their statistics move only afterwards.
    Acting never reads the reward scale, so that moves first, and suits even the first rollout.
    """
    rollout = _in_frames(program.spaces, rollout)
    if program.chooses_gamma:
        rewards = state.normalizers.tempered(rollout.reward, rollout.terminated, state.horizon.gamma)
        state = state._replace(horizon=state.horizon.update(rollout, rewards))
    learner = program.learner(hyperparameters, state.horizon)
    normalizers, monitors, discounted, rescaled = scaling.with_rewards(
        state.normalizers, state.monitors, state.discounted, rollout, learner.config
    )
    if normalizers.returns is not None:
        factor = scaling.shrinkage(state.normalizers, normalizers, rescaled)
        state = state._replace(algorithm=learner.with_values_times(state.algorithm, factor))
    context = Context(normalizers, key, 1 - learner.config.lr_decay * progress, rescaled)
    if state.hold:
        context = context._replace(actor_scale=state.hold.actor_scale)
        state = state._replace(hold=state.hold.after(rollout.valid.sum()))
    if in_lanes:
        assert isinstance(learner, Lanes)
        algorithm, result = learner.prepare(state.algorithm, rollout, context)
    else:
        algorithm, metrics = learner.learn(state.algorithm, rollout, context)
        result = program.diagnostics(state, metrics)
    if program.relabels:
        rollout = rollout._replace(obs=hindsight.with_both_goals(program.spaces, rollout, key))
    if not program.starts_warm:  # whose actor would act otherwise if these statistics moved
        normalizers, monitors = scaling.with_observations(normalizers, monitors, rollout)
    return state._replace(
        algorithm=algorithm,
        normalizers=normalizers,
        monitors=monitors.advanced(rollout),
        discounted=discounted,
    ), result


def _try_out(program: Program, hyperparameters: Array, networks: Networks) -> PyTree:
    """Act and learn once, on blank observations. This is only ever traced."""
    learner = program.learner(hyperparameters)
    state, shape = (
        initial_state(program, hyperparameters, networks, jnp.zeros(2, jnp.uint32)),
        learner.config.rollout_shape,
    )
    obs = tuple(jnp.zeros(shape + part.shape, part.dtype) for part in program.spaces.observations.parts)
    act = acting(learner, learner.actor(state.algorithm), state.normalizers)
    _, _, (actions, extras) = jax.lax.map(
        lambda row: act(row[0], state.carry, row[1]), (obs, learner.draw_noise(state.key))
    )
    flags, rewards = jnp.zeros(shape, bool), jnp.zeros(shape, jnp.float32)
    rollout = Rollout(obs, actions, extras, rewards, flags, flags, obs, flags)
    return learn_from(program, hyperparameters, state, rollout, state.key, hyperparameters[0])
