"""Choosing the compiled twin of a registered environment."""

import base64
import dataclasses
import functools
import hashlib
import importlib
import importlib.metadata
import importlib.util
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from matinee.envs.compiled import CompiledEnv

# By entry point, so that an id registered anew with other code never gets a twin.
CLASSIC = "gymnasium.envs.classic_control"
TWINS = {
    f"{CLASSIC}.cartpole:CartPoleEnv": "cartpole:CartPole",
    f"{CLASSIC}.pendulum:PendulumEnv": "pendulum:Pendulum",
    f"{CLASSIC}.acrobot:AcrobotEnv": "acrobot:Acrobot",
    f"{CLASSIC}.mountain_car:MountainCarEnv": "mountain_car:MountainCar",
    f"{CLASSIC}.continuous_mountain_car:Continuous_MountainCarEnv": "mountain_car:MountainCarContinuous",
    "matinee.tasks.reacher.gym_envs:ReacherEnv": "reacher.task:Reacher",
}


def twin_of(spec: EnvSpec, kwargs: Mapping[str, object]) -> Callable[..., CompiledEnv] | None:
    """The compiled version of a registered environment, if there is one that honours every argument."""
    entry_point = str(spec.entry_point)
    if entry_point not in TWINS or spec.additional_wrappers or was_changed(entry_point):
        return None
    twin = pkgutil.resolve_name(f"matinee.tasks.{TWINS[entry_point]}")
    registered = {"max_episode_steps": spec.max_episode_steps, **spec.kwargs}
    fields = {field.name for field in dataclasses.fields(twin)}
    plain = all(isinstance(value, int | float) for value in kwargs.values())
    limit = kwargs.get("max_episode_steps", 1)  # Gymnasium gives None and -1 meanings of its own
    if registered.keys() | kwargs.keys() <= fields and plain and isinstance(limit, int) and limit > 0:
        return functools.partial(twin, **registered)
    return None


def was_changed(entry_point: str) -> bool:
    """Whether the original has been patched in memory, or edited on disk. Its twin would know of neither."""
    module_name = entry_point.partition(":")[0]
    loaded, original = importlib.import_module(module_name), _as_installed(module_name)
    return original is None or not _alike(vars(loaded), vars(original), module_name)


@functools.cache
def _as_installed(module_name: str) -> ModuleType | None:
    """A module loaded a second time, or None if its file is no longer the one that Gymnasium installed."""
    spec: Any = importlib.util.find_spec(module_name)
    if module_name.startswith("gymnasium."):
        record = importlib.metadata.distribution("gymnasium").read_text("RECORD") or ""
        digest = base64.urlsafe_b64encode(hashlib.sha256(Path(spec.origin).read_bytes()).digest()).decode()
        listed = f"{module_name.replace('.', '/')}.py,sha256="
        if listed in record and listed + digest.rstrip("=") not in record:
            return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _alike(loaded: Mapping[str, object], original: Mapping[str, object], module_name: str) -> bool:
    """Compare two namespaces: functions by their code, the module's classes in turn, and data by value."""

    def is_same(name: str, ours: Any, theirs: Any) -> bool:
        if inspect.isfunction(theirs):
            same_code = getattr(ours, "__code__", None) == theirs.__code__
            return same_code and ours.__defaults__ == theirs.__defaults__
        if inspect.isclass(theirs) and theirs.__module__ == module_name:
            return inspect.isclass(ours) and _alike(vars(ours), vars(theirs), module_name)
        # Gymnasium itself writes into `metadata`.
        return ours is theirs or name.startswith("_") or name == "metadata" or np.array_equal(ours, theirs)

    return all(is_same(name, loaded.get(name), original.get(name)) for name in {*loaded, *original})
