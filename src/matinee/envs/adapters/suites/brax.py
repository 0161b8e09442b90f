"""Brax, whose interface MuJoCo Playground shares."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree
from numpy.typing import ArrayLike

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

USUAL_EPISODE = 1000  # as `brax.envs.create` has it
PRIVILEGED = "privileged_state"
# Matinee batches, limits and restarts episodes itself. These would lose each one's last observation.
REPLACED = ("AutoResetWrapper", "BraxAutoResetWrapper", "EpisodeWrapper", "EvalWrapper", "VmapWrapper")


def load(env_id: str, **kwargs: object) -> object:
    envs = import_extra("brax.envs", "brax")
    refuse_unknown("Brax", env_id, envs._envs)
    return envs.create(env_id, **kwargs)


def adapted(env: Any) -> SuiteEnv:
    if hasattr(env.unwrapped, "mjx_model"):  # Playground's, inside one of Brax's wrappers
        from matinee.envs.adapters.suites import playground

        return playground.adapted(env)
    return SuiteEnv(Brax(env, USUAL_EPISODE, 1))


class Brax(Suite):
    family = "brax"

    def __init__(self, env: Any, episode_length: int, action_repeat: int) -> None:
        """The last two count the simulator's steps, and give way to those of an `EpisodeWrapper`."""
        while type(env).__name__ in REPLACED:
            if type(env).__name__ == "EpisodeWrapper":
                episode_length, action_repeat = env.episode_length, env.action_repeat
            env = env.env
        inner = env
        while inner := vars(inner).get("env"):
            if type(inner).__name__ in REPLACED or "Vmap" in type(env).__name__:
                raise UsageError(
                    f"{type(env).__name__} batches the environment, or is outside a wrapper that batches or "
                    "restarts it. Matinee does both itself, so give it one plain copy."
                )
        self._env, self._repeat = env, action_repeat
        self.time_limit = math.ceil(episode_length / action_repeat)
        obs = jax.eval_shape(env.reset, SOME_KEY).obs
        self.observation_space, self.action_space = space_like(obs), box((env.action_size,), -1, 1)
        self.critic_only = (
            (PRIVILEGED,) if isinstance(obs, dict) and PRIVILEGED in obs and len(obs) > 1 else None
        )

    def reset(self, key: Array) -> Moment:
        state = self._env.reset(key)
        return Moment(state, state.obs, info=state.metrics)

    def step(self, inner: PyTree, action: PyTree, key: Array) -> tuple[Moment, Array, Array]:
        def once(state: PyTree, _: None) -> tuple[PyTree, tuple[Array, Array]]:
            state = self._env.step(state, action)
            return state, (state.reward, state.done)

        state, (rewards, ends) = jax.lax.scan(once, inner, length=self._repeat)
        return Moment(state, state.obs, info=state.metrics), rewards.sum(), jnp.any(ends)

    def render(self, inner: PyTree) -> ArrayLike:
        picture: ArrayLike = self._env.render([inner.pipeline_state])[0]
        return picture
