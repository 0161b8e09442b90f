"""Choosing the tuned settings for an environment."""

import contextlib
import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from matinee.aliases import Json
from matinee.config.base import Config
from matinee.config.catalog import config_type, is_auto, tuned_settings
from matinee.config.off_policy import OffPolicy
from matinee.config.on_policy import Minibatched
from matinee.envs.adapters import suites
from matinee.envs.auto import pick
from matinee.envs.compiled import CompiledEnv
from matinee.envs.naming import UNITY, find_spec, names_a_file
from matinee.envs.opening import open_env
from matinee.envs.source import Source
from matinee.envs.wrapping import unwrapped
from matinee.errors import UsageError

SHORTEST_ROLLOUT = 8  # steps: with very many environments, a rollout must still show consequences


def preset(name: str, env: object = None, **overrides: object) -> Config:
    """The settings of an algorithm that are tuned for `env`, else its defaults, with `overrides`.

    For "auto", they are what it picks.
    """
    if is_auto(name):
        if env is None:
            raise UsageError("auto picks its settings for an environment. Give one.")
        with open_env(env) as source:
            return pick(source, source.count_for(cast(int, overrides.get("num_envs"))), overrides).config
    config_type(name)
    is_function = callable(env) and not isinstance(env, type | gym.Env | VectorEnv | CompiledEnv)
    if is_function or suites.is_id(env) or suites.suite_of(env):
        # Only making it shows whether a function makes a registered environment.
        with contextlib.suppress(UsageError), open_env(env) as source:
            return preset_for(name, spec_of(env, source), source.own_count, overrides)
    count = getattr(env, "num_envs", 1) if isinstance(env, gym.Env | VectorEnv) else None
    return preset_for(name, _spec(env), count, overrides)


def spec_of(env: object, source: Source) -> object:
    """The registration of an open environment, however it was given."""
    return _spec(env) or getattr(source.first, "spec", None)


def preset_name(name: str, spec: object) -> str | None:
    """The id or the family whose preset applies."""
    return _tuned(name, spec)[0]


def _tuned(name: str, spec: object) -> tuple[str | None, Json]:
    if not isinstance(spec, EnvSpec):
        return None, {}
    family = str(spec.entry_point).removeprefix("gymnasium.envs.").partition(".")[0]  # mujoco, box2d, ...
    return tuned_settings(name, spec.id, family)


def preset_for(name: str, spec: object, own_count: int | None, overrides: Mapping[str, Any]) -> Config:
    algorithm = config_type(name)
    _, settings = _tuned(name, spec)
    if not settings:
        return algorithm(**overrides)
    tuned = algorithm(**settings).resolve(None)
    # The tuned rollout is shared among however many environments there are.
    count = algorithm(num_envs=overrides.get("num_envs")).num_envs or own_count
    if count:
        steps = max(math.ceil(tuned.rollout_size / count), min(tuned.rollout_shape[0], SHORTEST_ROLLOUT))
        settings |= {"num_envs": None, "rollout_steps": steps}
    if "batch_size" in settings and "rollout_steps" in overrides and isinstance(tuned, Minibatched):
        steps = algorithm(rollout_steps=overrides["rollout_steps"]).rollout_steps or tuned.rollout_size
        settings["batch_size"] = min(settings["batch_size"], steps * (count or tuned.rollout_shape[1]))
    budgeted = tuned.with_budget(overrides.get("steps"))
    settings["schedule_steps"] = budgeted.schedule_steps
    if "replay_size" in settings and budgeted.steps > tuned.steps:  # it keeps its share of a longer run
        grown = settings["replay_size"] * budgeted.steps // tuned.steps
        settings["replay_size"] = min(grown, OffPolicy.replay_size)
    return algorithm(**{**settings, **overrides})


def _spec(env: object) -> object:
    env, _ = unwrapped(env)
    if suites.is_id(env) or suites.suite_of(env):
        return None
    if not isinstance(env, str):
        return getattr(env, "spec", None)
    if env.startswith(UNITY):
        is_reacher = Path(env.removeprefix(UNITY)).name.startswith("Reacher")
        return find_spec("matinee/Reacher-v0") if is_reacher else None
    envpool_ids = getattr(sys.modules.get("envpool"), "list_all_envs", list)  # none unless it is imported
    if names_a_file(env) or env in envpool_ids():
        return gym.registry.get(env)  # EnvPool has ids that Gymnasium lacks
    return find_spec(env)
