"""Jumanji. Where several agents act, one policy chooses for all, and earns the sum of their rewards."""

from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from matinee.aliases import Space
from matinee.envs.adapters.suites.base import SOME_KEY, Moment, Suite, SuiteEnv, box, refuse_unknown
from matinee.errors import import_extra
from matinee.spaces.parts import Nest

REPLACED = ("AutoResetWrapper", "VmapAutoResetWrapper", "VmapWrapper")  # Matinee batches and restarts
MOST_CATEGORIES = 64  # an observed number with more values is read as a quantity


def load(env_id: str, **kwargs: object) -> object:
    jumanji = import_extra("jumanji", "jumanji")
    refuse_unknown("Jumanji", env_id, jumanji.registered_environments())
    return jumanji.make(env_id, **kwargs)


def adapted(env: Any) -> SuiteEnv:
    return SuiteEnv(Jumanji(env))


class Jumanji(Suite):
    family = "jumanji"

    def __init__(self, env: Any) -> None:
        self._env, self._with_more_time = _copy(env, 0), _copy(env, 1)
        obs = jax.eval_shape(self._env.reset, SOME_KEY)[1].observation
        self.observation_space = _observation_space(env.observation_spec, obs)
        self._nest, self._spec = Nest(self.observation_space), env.action_spec
        low, high = (
            np.broadcast_to(bound, self._spec.shape) for bound in (self._spec.minimum, self._spec.maximum)
        )
        self._joint: tuple[int, ...] | None = None
        if np.dtype(self._spec.dtype).kind == "f":
            self.action_space = box(self._spec.shape, low, high)
        elif not self._spec.shape:
            self.action_space = gym.spaces.Discrete(int(high - low + 1), start=int(low))
        elif getattr(getattr(obs, "action_mask", None), "shape", None) == tuple(high + 1):
            # The mask has a flag for each combination, so the combinations are the options.
            self._joint = obs.action_mask.shape
            self.action_space = gym.spaces.Discrete(obs.action_mask.size)
        else:
            self.action_space = gym.spaces.MultiDiscrete(high - low + 1, start=low)

    def _moment(self, state: PyTree, timestep: PyTree) -> Moment:
        obs = self._nest.nest(self._nest.split(timestep.observation))
        return Moment(state, obs, timestep.last(), timestep.extras)

    def reset(self, key: Array) -> Moment:
        return self._moment(*self._env.reset(key))

    def step(self, inner: PyTree, action: PyTree, key: Array) -> tuple[Moment, Array, Array]:
        if self._joint:
            action = jnp.stack(jnp.unravel_index(action, self._joint))
        action = jnp.asarray(action, self._spec.dtype)
        state, timestep = self._env.step(inner, action)
        # Most report their time limit as a termination. A true one would have come with more time too.
        _, otherwise = self._with_more_time.step(inner, action)
        terminated = timestep.last() & otherwise.last() & jnp.all(otherwise.discount == 0)
        moment = self._moment(state, timestep)._replace(truncated=timestep.last() & ~terminated)
        return moment, timestep.reward.sum(), terminated


def _copy(env: Any, more_steps: int) -> Any:
    """Without the wrappers that Matinee replaces, and with a later time limit."""
    if type(env).__name__ in REPLACED:
        return _copy(env._env, more_steps)
    copy = object.__new__(type(env))
    fields = vars(copy)
    fields.update(vars(env))
    if "_env" in fields:
        fields["_env"] = _copy(env._env, more_steps)
    elif "time_limit" in fields:
        fields["time_limit"] += more_steps
    return copy


def _observation_space(spec: Any, like: PyTree) -> Space:
    if not hasattr(spec, "dtype"):
        parts = {key: _observation_space(part, getattr(like, key)) for key, part in spec._specs.items()}
        return gym.spaces.Dict(parts)
    if like.dtype == bool:
        return gym.spaces.Box(0, 1, like.shape, np.uint8)
    if type(spec).__name__ == "DiscreteArray" and not like.shape and spec.num_values <= MOST_CATEGORIES:
        return gym.spaces.Discrete(int(spec.num_values) + 2, start=-1)  # they pass their ends by one
    if hasattr(spec, "minimum") and spec.shape == like.shape:
        return box(like.shape, spec.minimum, spec.maximum)
    return box(like.shape)
