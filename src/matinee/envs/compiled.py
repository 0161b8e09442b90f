"""Environments written in JAX, which compile into the training loop."""

import abc
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from matinee.config.options import SUCCESS
from matinee.config.settings import Setting
from matinee.envs.rollout import restart
from matinee.envs.vector import with_traceback
from matinee.errors import EnvError, MatineeError, UsageError
from matinee.runtime.digest import own_code, traced_digest
from matinee.spaces import Parts, Spaces
from matinee.spaces.observations import wrong_shape

MASK_METHOD = "action_masks"
SMALL_STATE = 64  # numbers
_SOME_KEY = jax.ShapeDtypeStruct((2,), jnp.uint32)


class CompiledEnv(eqx.Module):
    """One environment as pure functions of a state, which is any pytree of arrays.

    Declare parameters as dataclass fields. Give `observation_space` and `action_space` as class
    attributes or properties, and `max_episode_steps` if there is a time limit. Matinee does the
    batching, the time limit and the resets. It may also have any of these methods:

    - `action_masks(state)`: which actions are allowed.
    - `truncated(state)`: whether the episode is cut short here, though the task would go on.
    - `info(state)`: a dictionary of numbers, for `log_info` and the success rate.
    - `render(state)`: an RGB image, for `watch`. This one is given NumPy arrays, and is not compiled.

    An attribute `criterion` says when it counts as solved, and `critic_only` is that setting's default.
    """

    if TYPE_CHECKING:

        @property
        def observation_space(self) -> gym.Space[Any]: ...

        @property
        def action_space(self) -> gym.Space[Any]: ...

    @abc.abstractmethod
    def reset(self, key: Array) -> PyTree:
        """A state in which to start an episode."""

    @abc.abstractmethod
    def observe(self, state: PyTree) -> PyTree:
        """What the agent sees of a state."""

    @abc.abstractmethod
    def step(self, state: PyTree, action: PyTree, key: Array) -> tuple[PyTree, Array, Array]:
        """The next state, the reward, and whether the task has terminated."""


@dataclasses.dataclass(frozen=True)
class Static:
    """All of an environment but its arrays: the key by which its compiled code is found again."""

    fields: CompiledEnv
    time_limit: int | None  # often a class attribute, which a user may change between runs
    code: str  # a hash of its methods, with any globals and class attributes that they read
    info_keys: tuple[str, ...] = ()  # to log

    @property
    def is_users(self) -> bool:
        return not _is_built_in(self.fields)

    def join(self, arrays: CompiledEnv) -> CompiledEnv:
        env: CompiledEnv = eqx.combine(self.fields, arrays)
        return env

    def __repr__(self) -> str:
        return repr((type(self.fields), vars(self.fields), self.time_limit, self.code, self.info_keys))


def _is_built_in(env: CompiledEnv) -> bool:
    return type(env).__module__.startswith("matinee.tasks.")


def partition(env: CompiledEnv, info_keys: Sequence[str] = ()) -> tuple[CompiledEnv, Static]:
    """Split off the arrays of an environment, and refuse it if it breaks the protocol."""
    limit = Setting(low=1, high=2**31 - 1, type=int | None).check("max_episode_steps", _time_limit(env))
    arrays, fields = eqx.partition(env, eqx.is_array)
    try:
        hash(fields)
    except TypeError as error:
        raise UsageError(
            f"The fields of {type(env).__name__} must be arrays or hashable ({error}). "
            "Give its spaces as class attributes or properties."
        ) from error
    try:
        if _is_built_in(env):  # tracing ours again would only cost time
            return arrays, Static(fields, limit, own_code(type(env).__module__))
        code = traced_digest(
            lambda arrays, key: _try_out(eqx.combine(fields, arrays), key), arrays, _SOME_KEY
        )
    except MatineeError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        failure = EnvError(f"{type(env).__name__} does not compile. {type(error).__name__}: {cause}")
        raise with_traceback(failure, error) from error
    return arrays, Static(fields, limit, code, tuple(info_keys))


def _time_limit(env: CompiledEnv) -> int | None:
    return getattr(env, "max_episode_steps", None)


def _try_out(env: CompiledEnv, key_data: Array) -> PyTree:
    """Call each method once, and check what it gives. This is only ever traced."""
    name, key = type(env).__name__, jax.random.wrap_key_data(key_data, impl="threefry2x32")
    actions = Spaces(env.observation_space, env.action_space).actions
    state = env.reset(key)
    obs, mask = env.observe(state), getattr(env, MASK_METHOD)(state) if hasattr(env, MASK_METHOD) else None
    if mask is not None and mask.size != actions.num_logits:
        raise UsageError(f"{name}.{MASK_METHOD} must give {actions.num_logits} flags, one for each option.")
    action = tuple(
        jnp.zeros(part.shape, jnp.int32 if part.categories else jnp.float32) for part in actions.parts
    )
    result = env.step(state, actions.nest(action), key)
    if len(result) != 3 or any(jnp.size(number) != 1 for number in result[1:]):
        raise UsageError(f"{name}.step must return the next state, one reward and one terminated flag.")

    def form(state: PyTree) -> PyTree:
        """As plain values, since the state's own class may define what equal means."""
        leaves, structure = jax.tree.flatten(state)
        return structure, [(jnp.shape(x), jnp.issubdtype(jnp.asarray(x).dtype, jnp.inexact)) for x in leaves]

    if form(state) != form(result[0]):
        before, after = (jax.tree.map(lambda x: jax.typeof(x).str_short(), s) for s in (state, result[0]))
        raise UsageError(
            f"{name}'s state must keep its form, but reset gives {before} and step gives {after}."
        )
    truncated = env.truncated(state) if hasattr(env, "truncated") else False
    if jnp.size(truncated) != 1:
        raise UsageError(f"{name}.truncated must return one flag.")
    return jax.tree.map(jnp.asarray, (state, obs, mask, result, truncated, _info(env, state)))


def _info(env: CompiledEnv, state: PyTree) -> dict[str, Array]:
    """One environment's, with each number that lies deeper under a name such as `a.b`."""
    info = env.info(state) if hasattr(env, "info") else {}
    if not isinstance(info, Mapping):
        raise UsageError(f"{type(env).__name__}.info must return a dictionary of numbers.")
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): jnp.asarray(value, jnp.float32).reshape(())
        for path, value in jax.tree.leaves_with_path(dict(info))
        if jnp.size(value) == 1
    }


class Slots(NamedTuple):
    """N running episodes."""

    state: PyTree
    elapsed: Array


class StepResult(NamedTuple):
    """What one step did in each slot. `next_obs` is from before any reset."""

    next_obs: PyTree
    reward: Array
    terminated: Array
    truncated: Array
    next_mask: Array | None = None
    info: Array | None = None  # (N, keys): the values that were asked for, or NaN
    success: Array | None = None


def start(env: CompiledEnv, keys: Array) -> Slots:
    """A new episode for each key."""
    return Slots(jax.vmap(env.reset)(keys), jnp.zeros(len(keys), jnp.int32))


def advance(env: CompiledEnv, slots: Slots, actions: PyTree, keys: Array) -> tuple[Slots, StepResult]:
    """Step every slot, and apply the time limit."""
    state, reward, terminated = jax.vmap(env.step)(slots.state, actions, keys)
    elapsed = slots.elapsed + 1
    limit = _time_limit(env)
    truncated = jnp.zeros(len(keys), bool) if limit is None else elapsed >= limit
    if hasattr(env, "truncated"):
        truncated |= jax.vmap(env.truncated)(state).ravel().astype(bool)
    reward, terminated = reward.ravel().astype(jnp.float32), terminated.ravel().astype(bool)
    return Slots(state, elapsed), StepResult(jax.vmap(env.observe)(state), reward, terminated, truncated)


def restart_ended(env: CompiledEnv, slots: Slots, done: Array, keys: Array) -> Slots:
    """Start new episodes where `done`. Most steps end none, and then nothing is worked out."""
    like = jax.eval_shape(functools.partial(start, env), keys)
    slots = jax.tree.map(lambda array, form: array.astype(form.dtype), slots, like)
    restarted: Slots = jax.lax.cond(done.any(), lambda: restart(done, start(env, keys), slots), lambda: slots)
    return restarted


def infos(env: CompiledEnv, slots: Slots) -> dict[str, Array]:
    return jax.vmap(lambda state, _: _info(env, state))(*slots)


def masks(env: CompiledEnv, slots: Slots) -> tuple[Array, ...]:
    """The slots' action masks in a tuple, which is empty if the environment has none."""
    if not hasattr(env, MASK_METHOD):
        return ()
    return (jax.vmap(getattr(env, MASK_METHOD))(slots.state).reshape(len(slots.elapsed), -1).astype(bool),)


def draw_keys(key: Array, *shape: int) -> Array:
    """Keys of JAX's default kind, which some samplers, such as `jax.random.poisson`, insist on."""
    keys: Array = jax.random.wrap_key_data(jax.random.bits(key, (*shape, 2), jnp.uint32), impl="threefry2x32")
    return keys


Drawn = tuple[Array, Slots | Array]


class CompiledEnvs(NamedTuple):
    """N copies in the rollout loop. Their state is `Slots`."""

    env: CompiledEnv
    spaces: Spaces
    with_masks: bool
    info_keys: tuple[str, ...] = ()

    def draw(self, step_key: Array, reset_key: Array, shape: tuple[int, int], like: Slots) -> Drawn:
        """For each step of each copy: a key, and the episode that would start after it.

        A large state would fill the memory, so for that it gives only the key to start it from.
        """
        keys, fresh = draw_keys(step_key, *shape), draw_keys(reset_key, *shape)
        if sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(like)) > SMALL_STATE:
            return keys, fresh
        return keys, jax.vmap(functools.partial(start, self.env))(fresh)

    def observe(self, state: Slots) -> Parts:
        obs = self._parts(jax.vmap(self.env.observe)(state.state))
        return obs + masks(self.env, state) if self.with_masks else obs

    def step(self, state: Slots, actions: Parts, drawn: Drawn) -> tuple[Slots, Array, StepResult]:
        keys, fresh = drawn
        state, result = advance(self.env, state, self.spaces.actions.nest(actions), keys)
        done = result.terminated | result.truncated
        next_mask = next(iter(masks(self.env, state)), None) if self.with_masks else None
        result = result._replace(next_obs=self._parts(result.next_obs), next_mask=next_mask)
        info, success = self._logged(state)
        result = result._replace(info=info, success=success)
        if isinstance(fresh, Slots):
            return restart(done, fresh, state), done, result
        return restart_ended(self.env, state, done, fresh), done, result

    def _logged(self, slots: Slots) -> tuple[Array | None, Array | None]:
        info, missing = infos(self.env, slots), jnp.full(len(slots.elapsed), jnp.nan, jnp.float32)
        asked = [info.get(key, missing) for key in self.info_keys]
        success = next((info[key] for key in SUCCESS if key in info), None)
        return jnp.stack(asked, axis=-1) if asked else None, success

    def _parts(self, obs: PyTree) -> Parts:
        layout = self.spaces.observations
        parts = tuple(
            jnp.asarray(x, part.dtype) for x, part in zip(layout.split(obs), layout.parts, strict=True)
        )
        for array, part in zip(parts, layout.parts, strict=True):
            if array.shape[1:] != part.shape:
                raise wrong_shape(part, array.shape[1:])
        return parts
