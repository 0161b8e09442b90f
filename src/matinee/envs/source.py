"""Every way of giving an environment, reduced to one thing that can make copies of it."""

import contextlib
import dataclasses
import functools
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import equinox as eqx
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorEnv

from matinee.config.criterion import declared_by
from matinee.config.env_record import EnvRecord, callable_name, is_plain_id
from matinee.config.settings import Setting
from matinee.envs import making, naming, wrapping
from matinee.envs.adapters import suites
from matinee.envs.adapters.atari import AtariGames, AtariVector, games_of
from matinee.envs.adapters.env_list import EnvList, refuse_shared
from matinee.envs.adapters.envpool import EnvPoolVector, is_envpool
from matinee.envs.adapters.gymnasium_vector import GymnasiumVector
from matinee.envs.adapters.old_gym import is_old
from matinee.envs.adapters.suites.pettingzoo import AgentSlots, Game
from matinee.envs.adapters.to_gymnasium import CompiledVectorEnv
from matinee.envs.adapters.workers import WorkerEnvs
from matinee.envs.compiled import MASK_METHOD, CompiledEnv
from matinee.envs.generators import CallersGenerators
from matinee.envs.identity import env_content
from matinee.envs.infos import info_key
from matinee.envs.look.bounds import doubtful_entries, look_at_bounds
from matinee.envs.look.copies import Copies, look_at_copies, look_in_worker
from matinee.envs.look.observations import is_doubtful, look_at_observations
from matinee.envs.look.signals import Signals, look_at_signals
from matinee.envs.packages import ATARI_IDS
from matinee.envs.twins import twin_of
from matinee.envs.vector import VectorEnvironment, with_traceback
from matinee.errors import UsageError, import_extra, suggestion
from matinee.spaces import Spaces

Backend = Literal["auto", "compiled", "gymnasium", "envpool", "atari"]
Made = gym.Env[Any, Any] | VectorEnv[Any, Any, Any] | CompiledEnv
EnvLike = Any  # an id, `file.py:Name`, a class or a function, or what one of those makes

POOLS = ("envpool", "atari")  # backends that make any number of copies as one object
MOST_PROCESSES = 64  # for copies that share their state, and so need one each


@dataclasses.dataclass(eq=False, repr=False)
class Source:
    """An open environment: its first copy, and a way to make more unless it was given ready-made."""

    record: EnvRecord
    first: Made
    _make: Callable[..., Any] | None  # `_make(slot)` makes a copy
    _workers: int
    log_info: Sequence[str]
    callers_generators: CallersGenerators

    def __post_init__(self) -> None:
        self.looks_in_worker = bool(self._workers)  # whether a simulator's crash must not reach this process
        self.copies_found: Copies | None = None  # until there is a reason to make a second one
        self.gives_masks = isinstance(self.first, CompiledEnv) and hasattr(self.first, MASK_METHOD)
        self._owned: list[Any] = [] if self._make is None else [self.first]

    @functools.cached_property
    def declared(self) -> Spaces:
        """The spaces as the environment gives them."""
        prefix = "single_" if isinstance(self.first, VectorEnv) else ""
        return Spaces(*(self._space(f"{prefix}{side}_space") for side in ("observation", "action")))

    def _space(self, attribute: str) -> Any:
        name = self.record.name
        try:
            space = getattr(self.first, attribute)
        except Exception as error:
            if not isinstance(error, AttributeError) or hasattr(type(self.first), attribute):
                failure = UsageError(f"{name}'s {attribute} failed. {type(error).__name__}: {error}")
                raise with_traceback(failure, error) from error
            space = None
        if not isinstance(space, gym.Space):
            raise UsageError(f"{name} must have a Gymnasium space as its {attribute}, not {space!r:.100}.")
        return space

    @functools.cached_property
    def spaces(self) -> Spaces:
        """The spaces, with what a look at the environment shows."""
        declared, bounds_in_doubt = self.declared, doubtful_entries(self.declared).any()
        is_trusted = isinstance(self.first, CompiledEnv | AtariGames) or is_envpool(self.first)
        if is_trusted and not bounds_in_doubt and not is_doubtful(declared):
            return declared
        envs = self._in_this_process(self.own_count or 1, declared.exact(), ())
        findings, self.gives_masks = look_at_observations(envs)
        if bounds_in_doubt:
            findings = dataclasses.replace(findings, units=look_at_bounds(envs, findings))
        self._end_a_look()
        return declared.with_findings(findings)

    @functools.cached_property
    def signals(self) -> Signals:
        """What another look shows, which only "auto" needs."""
        spaces = self.spaces.exact()
        signals = look_at_signals(self._in_this_process(self.own_count or 1, spaces, ()), spaces)
        self._end_a_look()
        return signals

    def _end_a_look(self) -> None:
        if self._can_be_copied and not _is_built_in(self.first):
            self.close()  # training gets a copy that nothing has touched

    @property
    def copies(self) -> Copies:
        """Whether copies can be stepped side by side in one process."""
        if self._make is None or not self._can_be_copied or _is_built_in(self.first):
            return "independent"
        if self.copies_found is None:
            look, spaces = look_in_worker if self.looks_in_worker else look_at_copies, self.spaces.exact()
            self.close()
            self.copies_found = look(self._make, spaces)
        return self.copies_found

    @property
    def _can_be_copied(self) -> bool:
        return self._make is not None and isinstance(self.first, gym.Env) and not is_envpool(self.first)

    @property
    def is_ready_made(self) -> bool:
        """Whether there is only the object that the user gave, which has a state."""
        return self._make is None and not isinstance(self.first, CompiledEnv)

    @property
    def own_count(self) -> int | None:
        """How many environments there are, where that cannot be chosen."""
        if isinstance(self.first, VectorEnv):
            return None if self.record.backend in POOLS else self.first.num_envs
        return 1 if self.is_ready_made else None

    def count_for(self, asked: int | None) -> int | None:
        """How many environments to step where the usual count will not do: one for each process."""
        if isinstance(self.first, Game) and self._make and asked and asked > 1:
            if asked % self.first.num_envs:
                raise UsageError(
                    f"num_envs counts agents, so it must be a multiple of {self.first.num_envs}."
                )
            return asked
        if self.own_count or asked or self.copies == "independent":
            return self.own_count
        return self._workers or 1

    def vector(self, size: int, spaces: Spaces | None = None) -> VectorEnvironment:
        """`spaces` may be a policy's, to read observations as it does."""
        spaces, workers = spaces or self.spaces, self._workers
        keys = [info_key(name)[0] for name in self.log_info]
        if size > max(workers, 1) and self.copies == "shared":
            workers = size
            if size > MOST_PROCESSES:
                raise UsageError(
                    f"Copies of {self.record.name} share their state, so each needs a process. "
                    f"Lower num_envs to {MOST_PROCESSES} or less."
                )
        if self._make and workers:
            self.close()  # the first copy may hold a port or a licence
            batch = WorkerEnvs(self._make, spaces, size, min(workers, size), keys)
            self._owned.append(batch)
            return batch
        return self._in_this_process(size, spaces, keys)

    def _in_this_process(self, size: int, spaces: Spaces, keys: Sequence[str]) -> VectorEnvironment:
        first, make = self.first, self._make
        if isinstance(first, CompiledEnv):
            paint = getattr(first, "render", None)
            return GymnasiumVector(CompiledVectorEnv(first, size, paint and "rgb_array", paint), spaces, keys)
        if make and self.record.backend == "envpool":
            make_pool = functools.partial(make, num_envs=size)
            return EnvPoolVector(make_pool(), spaces, keys, lambda seed: make_pool(seed=seed))
        if make and self.record.backend == "atari":
            return AtariVector(make(num_envs=size), spaces, keys)
        if isinstance(first, Game):
            return AgentSlots(self._copies(math.ceil(size / first.num_envs)), spaces, keys)
        if is_envpool(first):
            return EnvPoolVector(first, spaces, keys, None)
        if type(first) is SyncVectorEnv:
            # Stepping its members is faster, wastes no step on resets, and copies final observations.
            return EnvList(first.envs, spaces, keys)
        if isinstance(first, VectorEnv):
            return GymnasiumVector(first, spaces, keys)
        return EnvList(self._copies(size), spaces, keys)

    def _copies(self, count: int) -> list[Any]:
        while self._make and len(self._owned) < count:
            self._owned.append(self._make(len(self._owned)))
            self.first = self._owned[0]
        return self._owned[:count] or [self.first]

    def reopened(self) -> contextlib.closing[Source]:
        """Other copies of the environment, to be stepped between this one's steps."""
        if self._make and self.copies != "independent":  # so they stay out of this process
            other = dataclasses.replace(self, _workers=max(self._workers, 1), log_info=())
            other._owned = []
        else:
            first = self._make() if self._make else self.first
            other = dataclasses.replace(self, first=first, log_info=())
        other.copies_found, other.spaces = self.copies_found, self.spaces
        return contextlib.closing(other)

    def identify(self, env: EnvLike, content: str | None = None) -> str:
        """Put the environment's content in the record, unless another process has worked it out."""
        content = content or env_content(env, self.record.kwargs)
        self.record = dataclasses.replace(self.record, content=content)
        return content

    def refuse_sharing(self, other: Source) -> None:
        """Two sources that step one object would each see the other's steps."""
        if not self._workers and not any(isinstance(each.first, CompiledEnv) for each in (self, other)):
            inner = [source.first.unwrapped for source in (self, other)]  # type: ignore[union-attr]
            members = [each.envs if type(each) is SyncVectorEnv else [each] for each in inner]
            refuse_shared([env for envs in members for env in envs])

    def close(self) -> None:
        """Close what Matinee made. What the user made stays open."""
        while self._owned:
            if not isinstance(env := self._owned.pop(), CompiledEnv):
                try:
                    env.close()
                except Exception as error:  # no reason to lose a finished run
                    warnings.warn(f"Closing {self.record.name} failed: {error!r}", stacklevel=1)


def _is_built_in(env: Any) -> bool:
    """Whether an environment and all its wrappers are Gymnasium's own, or Matinee's tasks."""
    built_in = type(env).__module__.startswith(("gymnasium.", "matinee.tasks.reacher."))
    return built_in and (not isinstance(env, gym.Wrapper) or _is_built_in(env.env))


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
