"""Environments written in JAX, which compile into the training loop."""

import abc
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
from jax import Array

from matinee.errors import EnvError, UsageError


class CompiledEnv(eqx.Module):
    """One environment as pure functions of a state, which is any pytree of arrays.

    Declare parameters as dataclass fields. Give `observation_space` and `action_space` as class
    attributes or properties, and `max_episode_steps` if there is a time limit. Matinee does the
    batching, the time limit and the resets.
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
    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Array, Array]:
        """The next state, the reward, and whether the task has terminated."""


def partition(env: CompiledEnv) -> tuple[Any, Any]:
    """The environment's arrays, and the rest, by which its compiled code is found again."""
    arrays, static = eqx.partition(env, eqx.is_array)
    try:
        hash(static)
    except TypeError as error:
        raise UsageError(
            f"The fields of {type(env).__name__} must be arrays or hashable ({error}). "
            "Give its spaces as class attributes or properties."
        ) from error
    return arrays, static


class Slots(NamedTuple):
    """N running episodes."""

    state: Any
    elapsed: Array


class Outcome(NamedTuple):
    """What one step did in each slot. `next_obs` is from before any reset."""

    next_obs: Any
    reward: Array
    terminated: Array
    truncated: Array


def start(env: CompiledEnv, keys: Array) -> Slots:
    """A new episode for each key."""
    return Slots(jax.vmap(env.reset)(keys), jnp.zeros(len(keys), jnp.int32))


def advance(env: CompiledEnv, slots: Slots, actions: Array, keys: Array) -> tuple[Slots, Outcome]:
    """Step every slot, and apply the time limit."""
    state, reward, terminated = jax.vmap(env.step)(slots.state, actions, keys)
    if not reward.size == terminated.size == len(keys):
        raise EnvError(
            f"{type(env).__name__}.step must return one reward and one flag, but their shapes are "
            f"{reward.shape[1:]} and {terminated.shape[1:]}."
        )
    elapsed = slots.elapsed + 1
    limit = getattr(env, "max_episode_steps", None)
    truncated = jnp.zeros(len(keys), bool) if limit is None else elapsed >= limit
    reward, terminated = reward.ravel().astype(jnp.float32), terminated.ravel().astype(bool)
    return Slots(state, elapsed), Outcome(jax.vmap(env.observe)(state), reward, terminated, truncated)


def restart(done: Array, fresh: Any, running: Any) -> Any:
    """Take `fresh` in the slots that are done, and `running` in the others."""

    def choose(new: Array, old: Array) -> Array:
        return jnp.where(done.reshape(done.shape + (1,) * (old.ndim - 1)), new, old).astype(new.dtype)

    return jax.tree.map(choose, fresh, running)
