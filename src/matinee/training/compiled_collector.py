"""Collection and learning as one compiled loop, for environments written in JAX."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee import devices
from matinee.algorithms.learner import Learner, Rollout
from matinee.config.base import Config
from matinee.envs import compiled
from matinee.envs.compiled import CompiledEnv, Slots, Static
from matinee.errors import EnvError
from matinee.networks.agent import Networks
from matinee.networks.observations import Parts
from matinee.networks.spaces import Spaces
from matinee.training.collector import Collector, Trace, empty_log, write_row
from matinee.training.executables import executable
from matinee.training.program import Program, TrainingState, initial_state, update


def _parts(spaces: Spaces, obs: Any) -> Parts:
    layout = spaces.observations
    parts = tuple(jnp.asarray(x, part.dtype) for x, part in zip(layout.split(obs), layout.parts, strict=True))
    for array, part in zip(parts, layout.parts, strict=True):
        if array.shape[1:] != part.shape:
            raise EnvError(
                f"The observation has the shape {array.shape[1:]}, but its space has {part.shape}."
            )
    return parts


def _env_keys(key: Array, *shape: int) -> Array:
    """Keys of JAX's default kind, which some samplers, such as `jax.random.poisson`, insist on."""
    keys: Array = jax.random.wrap_key_data(jax.random.bits(key, (*shape, 2), jnp.uint32), impl="threefry2x32")
    return keys


def collect(
    learner: Learner[Any, Any], env: CompiledEnv, state: TrainingState, slots: Slots, keys: Array
) -> tuple[TrainingState, Slots, Rollout]:
    """One rollout, from three keys. Its randomness is drawn up front: that is far faster than by steps."""
    shape, spaces = learner.config.rollout_shape, learner.spaces
    noise = learner.draw_noise(keys[0])
    step_keys = _env_keys(keys[1], *shape)
    fresh = jax.vmap(functools.partial(compiled.start, env))(_env_keys(keys[2], *shape))
    actor = learner.actor(state.algorithm)

    def step(running: tuple[Slots, Any], drawn: tuple[Any, Array, Slots]) -> tuple[Any, Rollout]:
        (slots, carry), (noise, step_keys, fresh) = running, drawn
        obs = _parts(spaces, jax.vmap(env.observe)(slots.state))
        action, carry, extras = learner.act(actor, carry, state.normalizers.features(obs), noise)
        slots, outcome = compiled.advance(env, slots, spaces.actions.decode(action), step_keys)
        next_obs, reward, terminated, truncated = outcome
        valid = jnp.ones_like(terminated)
        row = Rollout(obs, action, extras, reward, terminated, truncated, _parts(spaces, next_obs), valid)
        return compiled.restart(row.done, (fresh, learner.initial_carry()), (slots, carry)), row

    # With few environments the loop's own bookkeeping counts, and halving it is worth a longer compile.
    unroll = 2 if shape[1] <= 4 and shape[0] >= 128 else 1
    (slots, carry), rollout = jax.lax.scan(
        step, (slots, state.carry), (noise, step_keys, fresh), unroll=unroll
    )
    # Said again outside the loop, where the compiler can see that every mask is all true.
    return state._replace(carry=carry), slots, rollout._replace(valid=jnp.ones(shape, bool))


@functools.partial(devices.jit, static_argnums=(0, 1))
def _start(
    program: Program, env_static: Static, env_arrays: Any, numbers: Array, networks: Networks, key_data: Array
) -> tuple[TrainingState, Slots]:
    learner = program.learner(numbers)
    state = initial_state(learner, networks, key_data)
    key, env_key = jax.random.split(state.key)
    slots = compiled.start(env_static.join(env_arrays), _env_keys(env_key, learner.config.num_envs))
    return state._replace(key=key), slots


@functools.partial(devices.jit, static_argnums=(0, 1), donate_argnums=(4, 5))
def _chunk(
    program: Program,
    env_static: Static,
    env_arrays: Any,
    numbers: Array,
    state: TrainingState,
    slots: Slots,
    progress: Array,
    rollouts: Array,
) -> tuple[TrainingState, Slots, Any]:
    """`rollouts` rounds of collecting and learning. The count is traced, and the log has a fixed size."""
    learner, env = program.learner(numbers), env_static.join(env_arrays)

    @functools.partial(jax.jit, inline=True)  # so that finding the log's shapes does not trace it twice
    def iteration(state: TrainingState, slots: Slots, progress: Array) -> tuple[TrainingState, Slots, Any]:
        keys = jax.random.split(state.key, 5)
        state, slots, rollout = collect(learner, env, state._replace(key=keys[0]), slots, keys[1:4])
        state, metrics = update(learner, state, rollout, keys[4], progress)
        return state, slots, (rollout.reward, rollout.done, metrics)

    def logged(index: Array, carried: tuple[TrainingState, Slots, Any]) -> tuple[TrainingState, Slots, Any]:
        state, slots, log = carried
        state, slots, entry = iteration(state, slots, progress[index])
        return state, slots, write_row(log, index, entry)

    log = empty_log(iteration.eval_shape(state, slots, progress[0])[2], len(progress))
    result: tuple[TrainingState, Slots, Any] = jax.lax.fori_loop(0, rollouts, logged, (state, slots, log))
    return result


class CompiledCollector(Collector):
    def __init__(self, config: Config, env: CompiledEnv, seed: int, lane: int = 0) -> None:
        self._lane = lane
        super().__init__(config, Spaces(env.observation_space, env.action_space), seed)
        arrays, static = compiled.partition(env)
        self._fixed = (devices.put(arrays, self.device), self.numbers)
        arguments = (*self._fixed, *self.start_from)
        self._state, self._slots = executable(_start, (self.program, static), arguments, self.device)(
            *arguments
        )
        self._chunk = executable(_chunk, (self.program, static), self._arguments(0, 1), self.device)

    def _arguments(self, steps: int, rollouts: int) -> tuple[Any, ...]:
        progress = self.progress(steps + self.config.rollout_size * np.arange(self.capacity))
        return *self._fixed, self._state, self._slots, progress, np.int32(rollouts)

    def _choose_device(self, all_cores: bool) -> Any:
        return devices.cpu(all_cores, lane=self._lane) if jax.default_backend() == "cpu" else jax.devices()[0]

    @property
    def state(self) -> TrainingState:
        state: TrainingState = self._state
        return state

    def advance(self, steps: int, rollouts: int) -> Trace:
        self._state, self._slots, log = self._chunk(*self._arguments(steps, rollouts))
        reward, done, metrics = jax.tree.map(lambda column: np.asarray(column)[:rollouts], log)
        return Trace(reward, done, np.ones_like(done), metrics)
