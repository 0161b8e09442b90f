"""gymnax, both 0.0.9, which has one flag for every kind of ending, and 1.x."""

from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from matinee.aliases import Space
from matinee.envs.adapters.suites.base import (
    SOME_KEY,
    Moment,
    Suite,
    SuiteEnv,
    box,
    refuse_unknown,
    space_like,
)
from matinee.errors import UsageError, import_extra


def load(env_id: str, **kwargs: object) -> object:
    """Each argument is one of the environment's parameters, or else goes to its constructor."""
    gymnax = import_extra("gymnax", "gymnax")
    refuse_unknown("gymnax", env_id, gymnax.registered_envs)
    known = vars(gymnax.make(env_id)[1])
    env, params = gymnax.make(env_id, **{name: x for name, x in kwargs.items() if name not in known})
    return env, params.replace(**{name: x for name, x in kwargs.items() if name in known})


def adapted(made: Any) -> SuiteEnv:
    env, params = made if isinstance(made, tuple) else (made, made.default_params)
    if not hasattr(type(env), "step_env"):
        raise UsageError(
            f"gymnax's {type(env).__name__} hides how each episode ends. Give the environment without it: "
            "Matinee flattens, normalises and logs by itself."
        )
    return SuiteEnv(Gymnax(env, params))


class Gymnax(Suite):
    def __init__(self, env: Any, params: Any) -> None:
        self._env, self._params = env, params
        self.family = "minatar" if "MinAtar" in env.name else "gymnax"
        self.action_space = _space(env.action_space(params))
        obs, state = jax.eval_shape(lambda key: env.reset_env(key, params), SOME_KEY)
        declared = _space(env.observation_space(params))
        is_right = isinstance(declared, gym.spaces.Box) and declared.shape == getattr(obs, "shape", None)
        self.observation_space = declared if is_right else space_like(obs)
        action = jax.tree.map(jnp.asarray, self.action_space.sample())
        step = jax.eval_shape(lambda key, state: env.step_env(key, state, action, params), SOME_KEY, state)
        self._later = Moment(step[1], step[0], jax.ShapeDtypeStruct((), bool), step[-1])  # type: ignore[arg-type]

    def reset(self, key: Array) -> Moment:
        obs, state = self._env.reset_env(key, self._params)
        info = jax.tree.map(jnp.zeros_like, self._later.info)
        # Some states begin with a whole number that later has fractions.
        first: Moment = jax.tree.map(
            lambda value, form: jnp.asarray(value, form.dtype), Moment(state, obs, False, info), self._later
        )
        return first

    def step(self, inner: PyTree, action: PyTree, key: Array) -> tuple[Moment, Array, Array]:
        env, params = self._env, self._params
        obs, state, reward, done, info = env.step_env(key, inner, action, params)
        if hasattr(env, "is_truncated"):
            return Moment(state, obs, env.is_truncated(state, params), info), reward, done
        # It terminated if it would have ended with more time too. The compiler shares the two steps' work.
        more_time = params.replace(max_steps_in_episode=params.max_steps_in_episode + 1)
        terminated = done & env.step_env(key, inner, action, more_time)[3]
        return Moment(state, obs, done & ~terminated, info), reward, terminated


def _space(space: Any) -> Space:
    match type(space).__name__:
        case "Discrete":
            return gym.spaces.Discrete(int(space.n))
        case "Dict":
            return gym.spaces.Dict({key: _space(part) for key, part in space.spaces.items()})
        case "Tuple":
            return gym.spaces.Tuple(map(_space, space.spaces))
    shape = (space.shape,) if isinstance(space.shape, int) else tuple(space.shape)
    return box(shape, space.low, space.high)
