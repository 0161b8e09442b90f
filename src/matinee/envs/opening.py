"""Every way of giving an environment, reduced to one `Source` that can make copies of it."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import equinox as eqx
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from matinee.config.criterion import declared_by
from matinee.config.env_record import EnvRecord, callable_name, is_plain_id
from matinee.config.settings import Setting
from matinee.envs import making, naming, wrapping
from matinee.envs.adapters import suites
from matinee.envs.adapters.atari import AtariGames, games_of
from matinee.envs.adapters.old_gym import is_old
from matinee.envs.compiled import CompiledEnv
from matinee.envs.generators import CallersGenerators
from matinee.envs.packages import ATARI_IDS
from matinee.envs.source import POOLS, Backend, EnvLike, Source
from matinee.envs.twins import twin_of
from matinee.errors import UsageError, import_extra, suggestion


@contextlib.contextmanager
def open_env(
    env: EnvLike,
    env_kwargs: Mapping[str, Any] | None = None,
    backend: Backend = "auto",
    workers: int = 0,
    log_info: Sequence[str] = (),
    seed: Sequence[int] = (0,),
) -> Iterator[Source]:
    """Make the first copy of an environment. Afterwards, close all and give the global generators back.

    `seed` is for what constructors draw from those.
    """
    Setting(type=Backend).check("backend", backend)
    kwargs, (env, wrappers) = read_kwargs(env_kwargs), wrapping.unwrapped(env)
    name = name_of(env)
    with contextlib.ExitStack() as stack:
        callers_generators, make = CallersGenerators(), None
        stack.callback(callers_generators.give_back)
        if isinstance(env, gym.Env | VectorEnv | CompiledEnv) or suites.suite_of(env) or is_old(env):
            if kwargs:
                raise UsageError("env_kwargs cannot reach an environment that is already made.")
            first = making.adapted(env, wrappers)
        else:
            if wrappers and backend in POOLS:
                raise UsageError(
                    f"wrappers go around single environments, which the backend {backend!r} lacks."
                )
            wanted = "gymnasium" if backend == "auto" and wrappers else backend
            factory = _factory(
                env, kwargs, wanted, allows_twin=wanted == "compiled" or not (workers or log_info)
            )
            portable = tuple(map(wrapping.from_any_folder, wrappers))
            make = functools.partial(
                making.seeded_copy, functools.partial(making.make, name, factory, portable, **kwargs), seed
            )
            first = make()
        if not isinstance(first, gym.Env | VectorEnv | CompiledEnv):
            raise UsageError(f"{name} gave a {type(first).__name__}, which is not a gymnasium.Env.")
        registered = isinstance(env, str) and is_plain_id(env)
        outside = "envpool" if backend == "envpool" and make else "gymnasium"
        kind = "compiled" if isinstance(first, CompiledEnv) else outside
        kind = "atari" if isinstance(first, AtariGames) else kind
        spec = gym.registry.get(name) or getattr(first, "spec", None)
        record = EnvRecord(name, kwargs, registered, kind, getattr(spec, "reward_threshold", None))
        record = dataclasses.replace(
            record, wrappers=tuple(map(wrapping.name_of, wrappers)), criterion=declared_by(first)
        )
        workers = 0 if kind == "atari" else workers  # it has threads of its own
        source = Source(record, first, make, workers, log_info, callers_generators)
        stack.callback(source.close)
        _ = source.declared  # which refuses spaces that cannot be used
        if backend == "compiled" and kind != "compiled":
            arguments = f" with the arguments {', '.join(kwargs)}" if kwargs else ""
            raise UsageError(f"{name} has no compiled twin{arguments}. Use the backend 'auto'.")
        if workers and (make is None or isinstance(first, VectorEnv | CompiledEnv)):
            raise UsageError("workers needs an id, a class or a function that makes one gymnasium.Env.")
        if backend == "atari" and kind != "atari":
            raise UsageError(f"The backend 'atari' needs a game such as ALE/Pong-v5, and {name} is none.")
        if log_info and kind == "compiled" and not hasattr(first, "info"):
            raise UsageError(f"{name} has no info to log. A compiled environment needs a method info(state).")
        yield source


def is_atari(env: EnvLike, env_kwargs: Mapping[str, Any] | None) -> bool:
    """Whether the backend "auto" would preprocess it."""
    if not isinstance(env, str) or not re.match(ATARI_IDS, env.rpartition(":")[2]):
        return False
    return games_of(naming.find_spec(env), read_kwargs(env_kwargs)) is not None


def backend_for(env: EnvLike, env_kwargs: Mapping[str, Any] | None, asked: Backend, actors: int) -> Backend:
    """Actors step the Python environment, never its compiled twin."""
    return "gymnasium" if actors and asked == "auto" and not is_atari(env, env_kwargs) else asked


def read_kwargs(env_kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(env_kwargs, Mapping | None):
        raise UsageError(f"env_kwargs must be a dictionary, not {env_kwargs!r}.")
    return dict(env_kwargs or {})


def name_of(env: Any) -> str:
    env, _ = wrapping.unwrapped(env)
    if isinstance(env, str):
        return str(env)
    if suites.suite_of(env):
        inner = env[0] if isinstance(env, tuple) else getattr(env, "unwrapped", env)
        return str(getattr(inner, "metadata", {}).get("name") or type(inner).__name__)
    if isinstance(env, CompiledEnv):  # with its fields, so that a sweep can tell two apart
        arrays = {name: np.asarray(x) for name, x in vars(env).items() if eqx.is_array_like(x)}
        fields = ", ".join(f"{name}={np.array2string(x, threshold=6)}" for name, x in arrays.items())
        return f"{type(env).__name__}({fields})" if fields else type(env).__name__
    spec = getattr(env, "spec", None)
    named = getattr(env, "unwrapped", env) if isinstance(env, gym.Env | VectorEnv) or is_old(env) else env
    return spec.id if isinstance(spec, EnvSpec) else callable_name(named) or type(named).__name__


def _factory(env: Any, kwargs: Mapping[str, Any], backend: Backend, allows_twin: bool) -> Callable[..., Any]:
    if backend == "envpool":
        envpool = import_extra("envpool", "envpool")
        if env not in (ids := envpool.list_all_envs()):
            raise UsageError(f"EnvPool has no environment {env!r}.{suggestion(str(env), ids)}")
        return functools.partial(envpool.make_gymnasium, env)
    if isinstance(env, str):
        if env.startswith(naming.UNITY):
            unity = import_extra("matinee.envs.unity.vector_env", "unity")
            return functools.partial(unity.UnityVectorEnv, env.removeprefix(naming.UNITY))
        if naming.names_a_file(env):
            naming.load_factory(env)
            return functools.partial(naming.file_factory, naming.pinned(env).absolute())
        if suites.is_id(env):
            return functools.partial(suites.load, env)
        spec = naming.find_spec(env)
        if backend in ("auto", "atari") and (games := games_of(spec, kwargs)):
            return games
        twin = twin_of(spec, kwargs) if allows_twin and backend != "gymnasium" else None
        return twin or functools.partial(naming.spec_factory, naming.portable(spec))
    if not callable(env):
        raise UsageError(
            f"{env!r} is not an environment. Give a Gymnasium id, 'file.py:Name', a class or function, "
            "a gymnasium.Env or a vector environment."
        )
    return functools.partial(env)
