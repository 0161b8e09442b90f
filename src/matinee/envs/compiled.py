"""Environments written in JAX, which compile into the training loop."""

import abc
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
from jax import Array

from matinee.config.settings import Setting
from matinee.envs.vector import with_traceback
from matinee.errors import EnvError, MatineeError, UsageError
from matinee.runtime.digest import traced_digest
from matinee.spaces import Spaces

MASK_METHOD = "action_masks"
_SOME_KEY = jax.ShapeDtypeStruct((2,), jnp.uint32)


class CompiledEnv(eqx.Module):
    """One environment as pure functions of a state, which is any pytree of arrays.

    Declare parameters as dataclass fields. Give `observation_space` and `action_space` as class
    attributes or properties, and `max_episode_steps` if there is a time limit. Matinee does the
    batching, the time limit and the resets. A method `action_masks(state)` may say which actions are allowed.
    """

    if TYPE_CHECKING:

        @property
        def observation_space(self) -> gym.Space[Any]: ...

        @property
        def action_space(self) -> gym.Space[Any]: ...

    @abc.abstractmethod
    def reset(self, key: Array) -> Any:
        """A state in which to start an episode."""

    @abc.abstractmethod
    def observe(self, state: Any) -> Any:
        """What the agent sees of a state."""

    @abc.abstractmethod
    def step(self, state: Any, action: Any, key: Array) -> tuple[Any, Array, Array]:
        """The next state, the reward, and whether the task has terminated."""


class Static(NamedTuple):
    """All of an environment but its arrays: the key by which its compiled code is found again."""

    fields: Any
    time_limit: int | None  # often a class attribute, which a user may change between runs
    code: str  # what its methods trace to, with any globals and class attributes that they read

    def join(self, arrays: Any) -> CompiledEnv:
        env: CompiledEnv = eqx.combine(self.fields, arrays)
        return env


def partition(env: CompiledEnv) -> tuple[Any, Static]:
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
        if type(env).__module__.startswith("matinee."):  # tracing ours again would only cost time
            return arrays, Static(fields, limit, "")
        code = traced_digest(
            lambda arrays, key: _try_out(eqx.combine(fields, arrays), key), arrays, _SOME_KEY
        )
    except MatineeError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        failure = EnvError(f"{type(env).__name__} does not compile. {type(error).__name__}: {cause}")
        raise with_traceback(failure, error) from error
    return arrays, Static(fields, limit, code)


def _time_limit(env: CompiledEnv) -> int | None:
    return getattr(env, "max_episode_steps", None)


def _try_out(env: CompiledEnv, key_data: Array) -> Any:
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

    def form(state: Any) -> Any:
        """As plain values, since the state's own class may define what equal means."""
        leaves, structure = jax.tree.flatten(state)
        return structure, [(jnp.shape(x), jnp.issubdtype(jnp.asarray(x).dtype, jnp.inexact)) for x in leaves]

    if form(state) != form(result[0]):
        before, after = (jax.tree.map(lambda x: jax.typeof(x).str_short(), s) for s in (state, result[0]))
        raise UsageError(
            f"{name}'s state must keep its form, but reset gives {before} and step gives {after}."
        )
    return jax.tree.map(jnp.asarray, (state, obs, mask, result))


class Slots(NamedTuple):
    """N running episodes."""

    state: Any
    elapsed: Array


class StepResult(NamedTuple):
    """What one step did in each slot. `next_obs` is from before any reset."""

    next_obs: Any
    reward: Array
    terminated: Array
    truncated: Array


def start(env: CompiledEnv, keys: Array) -> Slots:
    """A new episode for each key."""
    return Slots(jax.vmap(env.reset)(keys), jnp.zeros(len(keys), jnp.int32))


def advance(env: CompiledEnv, slots: Slots, actions: Any, keys: Array) -> tuple[Slots, StepResult]:
    """Step every slot, and apply the time limit."""
    state, reward, terminated = jax.vmap(env.step)(slots.state, actions, keys)
    elapsed = slots.elapsed + 1
    limit = _time_limit(env)
    truncated = jnp.zeros(len(keys), bool) if limit is None else elapsed >= limit
    reward, terminated = reward.ravel().astype(jnp.float32), terminated.ravel().astype(bool)
    return Slots(state, elapsed), StepResult(jax.vmap(env.observe)(state), reward, terminated, truncated)


def masks(env: CompiledEnv, slots: Slots) -> tuple[Array, ...]:
    """The slots' action masks in a tuple, which is empty if the environment has none."""
    if not hasattr(env, MASK_METHOD):
        return ()
    return (jax.vmap(getattr(env, MASK_METHOD))(slots.state).reshape(len(slots.elapsed), -1).astype(bool),)


def restart(done: Array, fresh: Any, running: Any) -> Any:
    """Take `fresh` in the slots that are done, and `running` in the others."""

    def choose(new: Array, old: Array) -> Array:
        return jnp.where(done.reshape(done.shape + (1,) * (old.ndim - 1)), new, old).astype(new.dtype)

    return jax.tree.map(choose, fresh, running)
