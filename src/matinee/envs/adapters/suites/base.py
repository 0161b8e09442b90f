"""What the adapters of JAX suites share."""

import abc
from collections.abc import Collection, Mapping
from typing import NamedTuple

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.envs.registration import EnvSpec
from jax import Array
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from matinee.aliases import Space
from matinee.envs.compiled import CompiledEnv
from matinee.errors import UsageError, suggestion

SOME_KEY = jax.ShapeDtypeStruct((2,), jnp.uint32)


class Moment(NamedTuple):
    """Where an episode stands."""

    inner: PyTree  # the suite's own state
    obs: PyTree
    truncated: Array | bool = False
    info: PyTree = None


class Suite(abc.ABC):
    """One environment of a suite, without its resets. Keys come as the raw data that all suites take.

    Compiled code is known by what these methods trace to, so all objects of a class count as equal.
    """

    family: str  # whose preset applies
    observation_space: Space
    action_space: Space
    time_limit: int | None = None
    critic_only: tuple[str, ...] | None = None

    @abc.abstractmethod
    def reset(self, key: Array) -> Moment: ...

    @abc.abstractmethod
    def step(self, inner: PyTree, action: PyTree, key: Array) -> tuple[Moment, Array, Array]:
        """Also gives the reward, and whether the task has terminated."""

    def render(self, inner: PyTree) -> ArrayLike:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))


class SuiteEnv(CompiledEnv):
    suite: Suite = eqx.field(static=True)

    @property
    def observation_space(self) -> Space:
        return self.suite.observation_space

    @property
    def action_space(self) -> Space:
        return self.suite.action_space

    @property
    def max_episode_steps(self) -> int | None:
        return self.suite.time_limit

    @property
    def critic_only(self) -> tuple[str, ...] | None:
        return self.suite.critic_only

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(self.suite.family, self.suite.family)

    def reset(self, key: Array) -> Moment:
        moment: Moment = jax.tree.map(jnp.asarray, self.suite.reset(jax.random.key_data(key)))
        return moment

    def observe(self, state: Moment) -> PyTree:
        return state.obs

    def step(self, state: Moment, action: PyTree, key: Array) -> tuple[Moment, Array, Array]:
        inner = jax.tree.map(
            lambda leaf: leaf, state.inner
        )  # a copy, as some suites write into its dictionaries
        moment, reward, terminated = self.suite.step(inner, action, jax.random.key_data(key))
        moment = jax.tree.map(jnp.asarray, moment)
        return moment, jnp.asarray(reward), jnp.asarray(terminated)

    def truncated(self, state: Moment) -> Array | bool:
        return state.truncated

    def info(self, state: Moment) -> PyTree:
        return state.info or {}

    def render(self, state: Moment) -> ArrayLike:
        return self.suite.render(state.inner)


def refuse_unknown(suite: str, env_id: str, known: Collection[str]) -> None:
    if env_id not in known:
        raise UsageError(f"{suite} has no environment {env_id!r}.{suggestion(env_id, known)}")


def box(shape: tuple[int, ...], low: ArrayLike = -np.inf, high: ArrayLike = np.inf) -> gym.spaces.Box:
    """With bounds that may be JAX's arrays, or single numbers."""
    lows, highs = (np.broadcast_to(np.asarray(bound, np.float32), shape) for bound in (low, high))
    return gym.spaces.Box(lows, highs, shape)


def space_like(obs: PyTree) -> Space:
    """That of observations about which only the shapes are known."""
    if isinstance(obs, Mapping):
        return gym.spaces.Dict({key: space_like(part) for key, part in obs.items()})
    return box(obs.shape)
