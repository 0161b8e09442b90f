"""Suites that have an interface of their own, each with an adapter in this folder.

Neither a suite nor its adapter is imported until one of its environments is used.
"""

import importlib
from typing import Any

from matinee.config.env_record import JAX_SUITES

# By the package and the name of a base class. Each suite's name is also that of its adapter and its extra.
BASES = {
    ("gymnax", "Environment"): "gymnax",
    ("gymnax", "GymnaxWrapper"): "gymnax",
    ("brax", "Env"): "brax",
    ("mujoco_playground", "MjxEnv"): "playground",
    ("jumanji", "Environment"): "jumanji",
    ("navix", "Environment"): "navix",
    ("pettingzoo", "ParallelEnv"): "pettingzoo",
    ("pettingzoo", "AECEnv"): "pettingzoo",
}


def suite_of(env: object) -> str | None:
    """That of an environment as its maker returns it, which for gymnax is a pair with its parameters."""
    is_pair = type(env) is tuple and len(env) == 2 and hasattr(env[1], "max_steps_in_episode")
    for base in type(env[0] if is_pair else env).__mro__:  # type: ignore[index]
        if suite := BASES.get((base.__module__.partition(".")[0], base.__name__)):
            return suite
    return None


def is_id(name: object) -> bool:
    """Whether it is one such as `gymnax:CartPole-v1`."""
    return isinstance(name, str) and ":" in name and name.partition(":")[0] in (*JAX_SUITES, "pettingzoo")


def load(name: str, /, **kwargs: object) -> Any:
    suite, _, env_id = name.partition(":")
    return importlib.import_module(f"{__name__}.{suite}").load(env_id, **kwargs)


def adapted(env: object) -> Any:
    return importlib.import_module(f"{__name__}.{suite_of(env)}").adapted(env)
