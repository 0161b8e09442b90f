"""Choosing the tuned settings for an environment."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from matinee.config.base import Config
from matinee.config.catalog import config_type, tuned_settings
from matinee.envs.naming import find_spec, names_a_file


def preset(name: str, env: object = None, **overrides: Any) -> Config:
    """The settings of an algorithm that are tuned for `env`, else its defaults, with `overrides`."""
    algorithm = config_type(name)
    spec = find_spec(env) if isinstance(env, str) and not names_a_file(env) else getattr(env, "spec", None)
    if not isinstance(spec, EnvSpec):
        return algorithm(**overrides)
    family = str(spec.entry_point).removeprefix("gymnasium.envs.").partition(".")[0]  # mujoco, box2d, ...
    settings = tuned_settings(name, spec.id, family)
    if settings and isinstance(env, gym.Env | VectorEnv):
        # A ready-made environment has its own count, so share the tuned rollout among that many.
        tuned_size = algorithm(**settings).resolve(None).rollout_size
        settings |= {"num_envs": None, "rollout_steps": -(-tuned_size // getattr(env, "num_envs", 1))}
    return algorithm(**settings | overrides)
