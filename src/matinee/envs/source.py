"""An open environment: what a look at it shows, and its copies as one vector environment."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv, VectorEnv

from matinee.config.env_record import EnvRecord
from matinee.envs.adapters.atari import AtariGames, AtariVector
from matinee.envs.adapters.env_list import EnvList, refuse_shared
from matinee.envs.adapters.envpool import EnvPoolVector, is_envpool
from matinee.envs.adapters.gymnasium_vector import GymnasiumVector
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
from matinee.envs.vector import VectorEnvironment, with_traceback
from matinee.errors import UsageError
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
