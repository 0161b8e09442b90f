"""Compiled environments behind Gymnasium's interfaces, so that any library can step them."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from jax import Array
from jaxtyping import PyTree

from matinee.envs import compiled
from matinee.envs.compiled import CompiledEnv, Slots, Static
from matinee.errors import UsageError
from matinee.runtime import compile_cache, devices
from matinee.runtime.compile_cache import Executable
from matinee.spaces.parts import Nest, Part

# From one environment's state to an RGB image.
Painter = Callable[[PyTree], np.ndarray]


Running = tuple[Slots, Array, Array]  # the episodes, which of them ended on the last step, and a key's data


def _info(env: CompiledEnv, slots: Slots) -> dict[str, Array]:
    return compiled.infos(env, slots) | dict(zip(["action_mask"], compiled.masks(env, slots), strict=False))


def _reset(static: Static, count: int, arrays: CompiledEnv, seed: Array) -> tuple[Running, PyTree]:
    env = static.join(arrays)
    keys = jax.random.split(jax.random.wrap_key_data(seed, impl="threefry2x32"), count + 1)
    slots = compiled.start(env, keys[1:])
    running = (slots, jnp.zeros(count, bool), jax.random.key_data(keys[0]))
    return running, (jax.vmap(env.observe)(slots.state), _info(env, slots))


def _step(
    static: Static, count: int, arrays: CompiledEnv, running: Running, actions: PyTree
) -> tuple[Running, PyTree]:
    """Slots that ended on the last step ignore their action and restart: Gymnasium's next-step mode."""
    env, (slots, ended, key) = static.join(arrays), running
    keys = jax.random.split(jax.random.wrap_key_data(key, impl="threefry2x32"), (3, count))
    slots, step = compiled.advance(env, slots, actions, keys[0])
    results = step.reward, step.terminated, step.truncated
    slots = compiled.restart_ended(env, slots, ended, keys[1])
    reward, terminated, truncated = (jnp.where(ended, jnp.zeros_like(x), x) for x in results)
    running = (slots, terminated | truncated, jax.random.key_data(keys[2, 0]))
    return running, (jax.vmap(env.observe)(slots.state), reward, terminated, truncated, _info(env, slots))


class CompiledVectorEnv(VectorEnv[Any, Any, Any]):
    """`num_envs` copies of a compiled environment, stepped in one call."""

    def __init__(
        self, env: CompiledEnv, num_envs: int, render_mode: str | None = None, paint: Painter | None = None
    ) -> None:
        modes = ["rgb_array"] if paint else []
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": modes}
        if render_mode not in (None, *modes):
            raise UsageError(f"render_mode must be one of {modes}, not {render_mode!r}.")
        self.num_envs, self.render_mode, self._paint = num_envs, render_mode, paint
        self.single_observation_space, self.single_action_space = env.observation_space, env.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._actions = Nest(self.action_space)
        arrays, static = compiled.partition(env)
        self._arrays = jax.tree.leaves(devices.put(arrays, devices.cpu()))

        def compile_for(function: Callable[..., PyTree], *arguments: PyTree) -> Executable[PyTree]:
            fixed, given = (static, num_envs), (arrays, *arguments)
            return compile_cache.compiled(function, fixed, given, devices.cpu(), (), static.is_users)

        self._reset = compile_for(_reset, np.zeros(2, np.uint32))
        actions = tuple(np.zeros(part.shape, _in_jax(part)) for part in self._actions.parts)
        self._step = compile_for(_step, self._reset.shapes[0], self._actions.nest(actions))
        self._running: Running | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        key = self.np_random.integers(2**32, size=2, dtype=np.uint32)
        self._running, results = self._reset(self._arrays, key)
        obs, info = jax.tree.map(np.array, results)
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self._running is None:
            raise gym.error.ResetNeeded("Call reset before step.")
        arrays = []
        for given, part in zip(self._actions.split(actions), self._actions.parts, strict=True):
            array = np.asarray(given, _in_jax(part))
            if array.shape != part.shape:
                raise UsageError(f"Actions{part.label} must have the shape {part.shape}, not {array.shape}.")
            arrays.append(array)
        self._running, results = self._step(self._arrays, self._running, self._actions.nest(tuple(arrays)))
        obs, reward, terminated, truncated, info = jax.tree.map(np.array, results)
        return obs, reward, terminated, truncated, info

    def render(self) -> tuple[Any, ...] | None:
        if self.render_mode is None or self._paint is None or self._running is None:
            return None
        states, tree = jax.tree.flatten(jax.tree.map(np.array, self._running[0].state))
        return tuple(
            np.asarray(self._paint(jax.tree.unflatten(tree, state))) for state in zip(*states, strict=True)
        )


class CompiledGymEnv(gym.Env[Any, Any]):
    """One copy of a compiled environment."""

    def __init__(
        self, env: CompiledEnv, render_mode: str | None = None, paint: Painter | None = None
    ) -> None:
        self._one = CompiledVectorEnv(env, 1, render_mode, paint)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._actions = Nest(self.action_space)
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self._one.np_random = self.np_random
        obs, info = _first(self._one.reset())
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch = self._actions.nest(tuple([part] for part in self._actions.split(action)))
        obs, reward, terminated, truncated, info = _first(self._one.step(batch))
        return obs, float(reward), bool(terminated), bool(truncated), info

    def render(self) -> Any:
        frames = self._one.render()
        return frames and frames[0]


def _in_jax(part: Part) -> np.dtype[np.generic]:
    return np.dtype(jax.dtypes.canonicalize_dtype(part.space.dtype))


def _first(batch: PyTree) -> PyTree:
    return jax.tree.map(lambda array: array[0], batch)
