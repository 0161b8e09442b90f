"""Navix, which is MiniGrid in JAX."""

from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from matinee.envs.adapters.suites.base import SOME_KEY, Moment, Suite, SuiteEnv, box, refuse_unknown
from matinee.errors import import_extra

BYTE = 255


def load(env_id: str, **kwargs: Any) -> object:
    """`observation_fn` may be the name of one of Navix's."""
    navix = import_extra("navix", "navix")
    refuse_unknown("Navix", env_id, navix.registry())
    if isinstance(name := kwargs.get("observation_fn"), str):
        kwargs["observation_fn"] = getattr(navix.observations, name)
    return navix.make(env_id, **kwargs)


def adapted(env: Any) -> SuiteEnv:
    return SuiteEnv(Navix(env))


class Navix(Suite):
    family = "navix"

    def __init__(self, env: Any) -> None:
        self._env = env.replace(disable_autoreset=True)
        self.action_space = gym.spaces.Discrete(int(env.action_space.n))
        obs, declared = jax.eval_shape(env.reset, SOME_KEY).observation, env.observation_space
        if obs.dtype.kind == "f":
            self.observation_space = box(obs.shape, declared.minimum, declared.maximum)
        elif declared.maximum >= BYTE:
            self.observation_space = gym.spaces.Box(0, BYTE, obs.shape, np.uint8)
        else:
            self.observation_space = gym.spaces.MultiDiscrete(np.full(obs.shape, int(declared.n)))

    def reset(self, key: Array) -> Moment:
        timestep = self._env.reset(key)
        return Moment(timestep, timestep.observation)

    def step(self, inner: PyTree, action: PyTree, key: Array) -> tuple[Moment, Array, Array]:
        timestep = self._env.step(inner, action)
        moment = Moment(timestep, timestep.observation, timestep.is_truncation())
        return moment, timestep.reward, timestep.is_termination()

    def render(self, inner: PyTree) -> ArrayLike:
        picture: ArrayLike = import_extra("navix", "navix").observations.rgb(
            jax.tree.map(jnp.asarray, inner.state)
        )
        return picture
