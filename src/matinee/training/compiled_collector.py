"""Collection and learning as one compiled loop, for environments written in JAX."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.algorithms.learner import Learner, Rollout
from matinee.envs import compiled
from matinee.envs.compiled import MASK_METHOD, CompiledEnv, Slots, Static
from matinee.networks.agent import Networks
from matinee.policy.policy import Policy
from matinee.runtime import devices
from matinee.runtime.compile_cache import executable
from matinee.spaces import Parts, Spaces
from matinee.spaces.observations import wrong_shape
from matinee.storage.arrays import Arrays, refilled, to_arrays
from matinee.training import faults
from matinee.training.collector import Collector, Trace, as_row, by_name, empty_log, progress, write_row
from matinee.training.plan import Plan
from matinee.training.program import Program, TrainingState, initial_state, resumed_state, update

STACKED_ROWS = 2**26  # transitions that the logs of all stacked runs hold together


def _parts(spaces: Spaces, obs: Any) -> Parts:
    layout = spaces.observations
    parts = tuple(jnp.asarray(x, part.dtype) for x, part in zip(layout.split(obs), layout.parts, strict=True))
    for array, part in zip(parts, layout.parts, strict=True):
        if array.shape[1:] != part.shape:
            raise wrong_shape(part, array.shape[1:])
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
        obs += compiled.masks(env, slots) if learner.USES_MASKS else ()
        action, carry, extras = learner.act(actor, carry, state.normalizers.features(obs), noise)
        slots, outcome = compiled.advance(
            env, slots, spaces.actions.nest(spaces.actions.decode(action)), step_keys
        )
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


def _start(
    program: Program, env_static: Static, env_arrays: Any, numbers: Array, networks: Networks, key_data: Array
) -> tuple[TrainingState, Slots]:
    learner = program.learner(numbers)
    state = initial_state(learner, networks, key_data)
    key, env_key = jax.random.split(state.key)
    slots = compiled.start(env_static.join(env_arrays), _env_keys(env_key, learner.config.num_envs))
    return state._replace(key=key), slots


def _resume(
    program: Program, env_static: Static, env_arrays: Any, numbers: Array, state: TrainingState
) -> TrainingState:
    return resumed_state(program.learner(numbers), state, new_episodes=False)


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
        entry = rollout.reward, rollout.done, as_row(metrics), faults.find(learner.spaces, rollout)
        return state, slots, entry

    def logged(index: Array, carried: tuple[TrainingState, Slots, Any]) -> tuple[TrainingState, Slots, Any]:
        state, slots, log = carried
        state, slots, entry = iteration(state, slots, progress[index])
        return state, slots, write_row(log, index, entry)

    log = empty_log(iteration.eval_shape(state, slots, progress[0])[2], len(progress))
    result: tuple[TrainingState, Slots, Any] = jax.lax.fori_loop(0, rollouts, logged, (state, slots, log))
    return result


def _over_runs(function: Any, program: Program, env_static: Static, env_arrays: Any, *rest: Any) -> Any:
    """One `vmap` over runs, which share the environment, and a chunk's count of rollouts."""
    axes = [0] * (len(rest) - 1) + [None if function is _chunk else 0]
    return jax.vmap(functools.partial(function, program, env_static, env_arrays), axes)(*rest)


class CompiledCollector(Collector):
    """One run, or several of one program, each with its own floats and seed, stacked on a first axis."""

    def __init__(self, plans: Sequence[Plan], seeds: Sequence[int], env: CompiledEnv, device: Any) -> None:
        super().__init__(plans[0], device)
        self._configs, self._stacked = [plan.config for plan in plans], len(plans) > 1
        self.capacity = min(self.capacity, max(STACKED_ROWS // (len(plans) * self.config.rollout_size), 1))
        arrays, self._static = compiled.partition(env)
        self._masked = self.program.algorithm.USES_MASKS and hasattr(env, MASK_METHOD)
        self._fixed = devices.put((arrays, self._stack([plan.numbers for plan in plans])), device)
        starts = self._stack([plan.start(seed) for plan, seed in zip(plans, seeds, strict=True)])
        self.state, self._slots = self._call(_start, (), *devices.put(starts, device))
        self._chunk = self._compile(_chunk, (2, 3), *self._arguments(0, 1))

    def _compile(self, function: Any, donated: tuple[int, ...], *arguments: Any) -> Any:
        static: tuple[Any, ...] = (self.program, self._static)
        if self._stacked:
            function, static = _over_runs, (function, *static)
        code = executable(function, static, (*self._fixed, *arguments), donated, self.device)
        return functools.partial(code, *self._fixed)

    def _call(self, function: Any, donated: tuple[int, ...], *arguments: Any) -> Any:
        return self._compile(function, donated, *arguments)(*arguments)

    def _stack(self, trees: Sequence[Any]) -> Any:
        return jax.tree.map(lambda *leaves: np.stack(leaves), *trees) if self._stacked else trees[0]

    def _unstack(self, tree: Any) -> list[Any]:
        if not self._stacked:
            return [tree]
        leaves, structure = jax.tree.flatten(jax.device_get(tree))
        return [
            jax.tree.unflatten(structure, [leaf[run, ...] for leaf in leaves])
            for run in range(len(self._configs))
        ]

    def _arguments(self, steps: int, rollouts: int) -> tuple[Any, ...]:
        ahead = steps + self.config.rollout_size * np.arange(self.capacity)
        schedules = self._stack([progress(config, ahead) for config in self._configs])
        return self.state, self._slots, schedules, np.int32(rollouts)

    def advance(self, steps: int, rollouts: int) -> list[Trace]:
        self.state, self._slots, logs = self._chunk(*self._arguments(steps, rollouts))
        valid, traces = np.ones((rollouts, *self.config.rollout_shape), bool), []
        for log, policy in zip(self._unstack(logs), self.policies(), strict=True):
            reward, done, metrics, found = jax.tree.map(lambda column: np.asarray(column)[:rollouts], log)
            fault = faults.explain(found, policy.spaces, self.config.rollout_shape, steps)
            traces.append(Trace(reward, done, valid, by_name(metrics), policy, fault=fault))
        return traces

    def policies(self) -> list[Policy]:
        policy = Policy(self.state.algorithm.networks, self.state.normalizers, self._masked)
        return policy.unstacked() if self._stacked else [policy]

    def arrays(self) -> list[Arrays]:
        return self._unstack(to_arrays({"training": self.state, "envs": self._slots}))

    def restore(self, saved: Sequence[Arrays]) -> None:
        whole = refilled({"training": self.state, "envs": self._slots}, saved, self.device, self._stacked)
        self.state, self._slots = self._call(_resume, (2,), whole["training"]), whole["envs"]
