"""MuJoCo Playground, on MJX's implementation in JAX."""

from typing import Any

from jaxtyping import PyTree
from numpy.typing import ArrayLike

from matinee.envs.adapters.suites.base import SuiteEnv, refuse_unknown
from matinee.envs.adapters.suites.brax import USUAL_EPISODE, Brax
from matinee.errors import UsageError, import_extra


def load(env_id: str, **overrides: object) -> object:
    registry = import_extra("mujoco_playground", "playground").registry
    refuse_unknown("MuJoCo Playground", env_id, registry.ALL_ENVS)
    return registry.load(env_id, config_overrides={"impl": "jax"} | overrides)


def adapted(env: Any) -> SuiteEnv:
    config = env.unwrapped._config
    if config.get("impl", "jax") != "jax":
        raise UsageError(
            f"This environment runs on {config.impl!r}, whose copies share their contacts' memory. "
            'Load it with config_overrides={"impl": "jax"}.'
        )
    return SuiteEnv(
        Playground(env, config.get("episode_length", USUAL_EPISODE), config.get("action_repeat", 1))
    )


class Playground(Brax):
    family = "playground"

    def render(self, inner: PyTree) -> ArrayLike:
        picture: ArrayLike = self._env.render([inner])[0]
        return picture
