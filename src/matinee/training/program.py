"""The part of training that both collectors share: one state, and the update that follows a rollout."""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.algorithms.learner import Context, Learner, Metrics, Rollout
from matinee.algorithms.registry import learner_type
from matinee.config.base import Config
from matinee.config.settings import settings_of
from matinee.networks.agent import Networks
from matinee.networks.normalizers import Normalizers
from matinee.runtime.digest import traced_digest
from matinee.spaces import Spaces
from matinee.training import scaling


class TrainingState(NamedTuple):
    algorithm: Any  # the learner's state
    normalizers: Normalizers
    watch: scaling.Watch
    discounted: Array  # each environment's discounted rewards so far, for the reward scale
    carry: Any  # each environment's memory or noise
    key: Array


def _unchecked(config: Config, changes: Mapping[str, Any]) -> Config:
    """A copy that may hold what no user may give: tracers, or None for a value that is left out."""
    changed = copy.copy(config)
    vars(changed).update(changes)
    return changed


def _float_fields(config: Config) -> list[str]:
    return [name for name, setting in settings_of(type(config)).items() if setting.kind is float]


@dataclasses.dataclass(frozen=True)
class Program:
    """All that is static about a run. Runs with equal programs share their compiled code."""

    algorithm: type[Learner[Any, Any]]
    config: Config  # without its floats
    traced: tuple[str, ...]
    spaces: Spaces
    room: int
    code: str = ""  # what a learner of the user's traces to, with any globals that it reads

    @classmethod
    def of(cls, config: Config, spaces: Spaces) -> Self:
        traced = tuple(name for name in _float_fields(config) if getattr(config, name) is not None)
        static = _unchecked(config, dict.fromkeys(traced) | {"steps": None, "schedule_steps": None})
        algorithm, spaces = learner_type(config), spaces.seen_by(config.network)
        if spaces.findings.mask and not algorithm.USES_MASKS:
            spaces = spaces.with_findings(dataclasses.replace(spaces.findings, mask=()))
        program = cls(algorithm, static, traced, spaces, algorithm.room_for(config, spaces))
        if algorithm.__module__.startswith("matinee."):
            return program
        networks = algorithm(config, spaces).make_networks(None)
        return dataclasses.replace(
            program,
            code=traced_digest(functools.partial(_try_out, program), program.numbers(config), networks),
        )

    def numbers(self, config: Config) -> np.ndarray:
        """A config's floats as one array."""
        return np.array([getattr(config, name) for name in self.traced], np.float32)

    def learner(self, numbers: Array) -> Learner[Any, Any]:
        config = _unchecked(self.config, dict(zip(self.traced, numbers, strict=True)))
        return self.algorithm(config, self.spaces, self.room)


def initial_state(learner: Learner[Any, Any], networks: Networks, key_data: Array) -> TrainingState:
    config = learner.config
    normalizers = Normalizers.empty(
        learner.spaces, config.normalize_observations, config.normalize_rewards, config.center_rewards
    )
    return TrainingState(
        learner.init(networks),
        normalizers,
        scaling.Watch.empty(normalizers, config),
        jnp.zeros(config.num_envs, jnp.float32),
        learner.initial_carry(),
        # Philox compiles to one kernel for each draw on a CPU, where the default compiles to a loop.
        jax.random.wrap_key_data(key_data, impl="philox4x32"),
    )


def resumed_state(learner: Learner[Any, Any], state: TrainingState, new_episodes: bool) -> TrainingState:
    if new_episodes:
        state = state._replace(discounted=jnp.zeros_like(state.discounted), carry=learner.initial_carry())
    return state._replace(algorithm=learner.resumed(state.algorithm, new_episodes))


def update(
    learner: Learner[Any, Any], state: TrainingState, rollout: Rollout, key: Array, progress: Array
) -> tuple[TrainingState, Metrics]:
    """Learn from a rollout. `progress` runs from 0 to 1 over the schedule.

    Learning sees observations exactly as acting did, so their statistics move only afterwards.
    Acting never reads the reward scale, so that moves first, and suits even the first rollout.
    """
    config = learner.config
    normalizers, watch, discounted, rescaled = scaling.with_rewards(
        state.normalizers, state.watch, state.discounted, rollout, config
    )
    context = Context(normalizers, key, 1 - config.lr_decay * progress, rescaled)
    algorithm, metrics = learner.learn(state.algorithm, rollout, context)
    normalizers, watch = scaling.with_observations(normalizers, watch, rollout)
    metrics = jax.tree.map(lambda number: jnp.asarray(number, jnp.float32), metrics)
    return TrainingState(
        algorithm, normalizers, watch.advanced(rollout), discounted, state.carry, state.key
    ), metrics


def _try_out(program: Program, numbers: Array, networks: Networks) -> Any:
    """Act and learn once, on blank observations. This is only ever traced."""
    learner = program.learner(numbers)
    state, shape = initial_state(learner, networks, jnp.zeros(2, jnp.uint32)), learner.config.rollout_shape
    obs = tuple(jnp.zeros(shape + part.shape, part.dtype) for part in program.spaces.observations.parts)
    act = functools.partial(learner.act, learner.actor(state.algorithm), state.carry)
    actions, _, extras = jax.lax.map(
        lambda row: act(*row), (state.normalizers.features(obs), learner.draw_noise(state.key))
    )
    flags, rewards = jnp.zeros(shape, bool), jnp.zeros(shape, jnp.float32)
    return update(
        learner,
        state,
        Rollout(obs, actions, extras, rewards, flags, flags, obs, flags),
        state.key,
        numbers[0],
    )
