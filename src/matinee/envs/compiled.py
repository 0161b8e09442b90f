"""Environments written in JAX, which compile into the training loop."""

import abc
import dataclasses
import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from matinee.config.settings import Setting
from matinee.envs.rollout import restart
from matinee.envs.vector import with_traceback
from matinee.errors import EnvError, MatineeError, UsageError
from matinee.runtime.digest import own_code, traced_digest
from matinee.spaces import Parts, Spaces
from matinee.spaces.observations import wrong_shape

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

    @property
    def is_users(self) -> bool:
        return not type(self.fields).__module__.startswith("matinee.")

    def join(self, arrays: CompiledEnv) -> CompiledEnv:
        env: CompiledEnv = eqx.combine(self.fields, arrays)
        return env

    def __repr__(self) -> str:
        return repr((type(self.fields), vars(self.fields), self.time_limit, self.code))


def partition(env: CompiledEnv) -> tuple[CompiledEnv, Static]:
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
    return arrays, Static(fields, limit, code)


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
    return jax.tree.map(jnp.asarray, (state, obs, mask, result))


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


def start(env: CompiledEnv, keys: Array) -> Slots:
    """A new episode for each key."""
    return Slots(jax.vmap(env.reset)(keys), jnp.zeros(len(keys), jnp.int32))


def advance(env: CompiledEnv, slots: Slots, actions: PyTree, keys: Array) -> tuple[Slots, StepResult]:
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


def draw_keys(key: Array, *shape: int) -> Array:
    """Keys of JAX's default kind, which some samplers, such as `jax.random.poisson`, insist on."""
    keys: Array = jax.random.wrap_key_data(jax.random.bits(key, (*shape, 2), jnp.uint32), impl="threefry2x32")
    return keys


class CompiledEnvs(NamedTuple):
    """N copies in the rollout loop. Their state is `Slots`."""

    env: CompiledEnv
    spaces: Spaces
    with_masks: bool

    def draw(self, step_key: Array, reset_key: Array, shape: tuple[int, int]) -> tuple[Array, Slots]:
        """For each step of each copy: a key, and the episode that would start after it."""
        fresh = jax.vmap(functools.partial(start, self.env))(draw_keys(reset_key, *shape))
        return draw_keys(step_key, *shape), fresh

    def observe(self, state: Slots) -> Parts:
        obs = self._parts(jax.vmap(self.env.observe)(state.state))
        return obs + masks(self.env, state) if self.with_masks else obs

    def step(
        self, state: Slots, actions: Parts, drawn: tuple[Array, Slots]
    ) -> tuple[Slots, Array, StepResult]:
        keys, fresh = drawn
        state, result = advance(self.env, state, self.spaces.actions.nest(actions), keys)
        done = result.terminated | result.truncated
        next_mask = next(iter(masks(self.env, state)), None) if self.with_masks else None
        result = result._replace(next_obs=self._parts(result.next_obs), next_mask=next_mask)
        return restart(done, fresh, state), done, result

    def _parts(self, obs: PyTree) -> Parts:
        layout = self.spaces.observations
        parts = tuple(
            jnp.asarray(x, part.dtype) for x, part in zip(layout.split(obs), layout.parts, strict=True)
        )
        for array, part in zip(parts, layout.parts, strict=True):
            if array.shape[1:] != part.shape:
                raise wrong_shape(part, array.shape[1:])
        return parts
