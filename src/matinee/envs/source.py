"""Every way of giving an environment, reduced to one thing that can make copies of it."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorEnv

from matinee.config.settings import Setting
from matinee.envs.acrobot import Acrobot
from matinee.envs.batch import Batch, EnvList, VectorBatch
from matinee.envs.cartpole import CartPole
from matinee.envs.compiled import CompiledEnv
from matinee.envs.mountain_car import MountainCar, MountainCarContinuous
from matinee.envs.naming import find_spec, load_factory, names_a_file
from matinee.envs.pendulum import Pendulum
from matinee.envs.reacher.task import Reacher
from matinee.envs.to_gymnasium import CompiledVectorEnv
from matinee.errors import MatineeError, UsageError

Backend = Literal["auto", "compiled", "gymnasium"]
Made = gym.Env[Any, Any] | VectorEnv[Any, Any, Any] | CompiledEnv
EnvLike = str | Made | Callable[..., Any]

# By entry point, so that an id registered anew with other code never gets a twin.
TWINS: dict[str, type[CompiledEnv]] = {
    "gymnasium.envs.classic_control.cartpole:CartPoleEnv": CartPole,
    "gymnasium.envs.classic_control.pendulum:PendulumEnv": Pendulum,
    "gymnasium.envs.classic_control.acrobot:AcrobotEnv": Acrobot,
    "gymnasium.envs.classic_control.mountain_car:MountainCarEnv": MountainCar,
    "gymnasium.envs.classic_control.continuous_mountain_car:Continuous_MountainCarEnv": MountainCarContinuous,
    "matinee.envs.reacher.gym_envs:ReacherEnv": Reacher,
}


@dataclasses.dataclass(frozen=True)
class EnvRecord:
    """What a run remembers of its environment."""

    name: str
    kwargs: Mapping[str, Any]
    registered: bool  # the name is a plain id, so making it again runs none of the user's code
    compiled: bool


class Source:
    """An open environment: its first copy, and a way to make more unless it was given ready-made."""

    def __init__(self, record: EnvRecord, first: Made, make: Callable[[], Made] | None) -> None:
        self.record = record
        self.first = first
        self._make = make
        self._owned = [] if make is None else [first]

    @property
    def own_count(self) -> int | None:
        """How many environments there are, where that cannot be chosen."""
        if isinstance(self.first, VectorEnv):
            return self.first.num_envs
        return 1 if self._make is None and isinstance(self.first, gym.Env) else None

    def batch(self, size: int) -> Batch:
        if isinstance(self.first, CompiledEnv):
            return VectorBatch(CompiledVectorEnv(self.first, size))
        if type(self.first) is SyncVectorEnv:
            # Stepping its members is faster, wastes no step on resets, and copies final observations.
            return EnvList(self.first.envs)
        if isinstance(self.first, VectorEnv):
            return VectorBatch(self.first)
        while self._make and len(self._owned) < size:
            self._owned.append(self._make())
        envs: list[Any] = self._owned or [self.first]
        return EnvList(envs)

    def close(self) -> None:
        """Close what Matinee made. What the user made stays open."""
        for env in self._owned:
            if not isinstance(env, CompiledEnv):
                try:
                    env.close()
                except Exception as error:  # no reason to lose a finished run
                    warnings.warn(f"Closing {self.record.name} failed: {error!r}", stacklevel=1)


@contextlib.contextmanager
def open_env(
    env: EnvLike, env_kwargs: Mapping[str, Any] | None = None, backend: Backend = "auto"
) -> Iterator[Source]:
    """Make the first copy of an environment, and close all copies afterwards."""
    Setting(type=Backend).check("backend", backend)
    if not isinstance(env_kwargs, Mapping | None):
        raise UsageError(f"env_kwargs must be a dictionary, not {env_kwargs!r}.")
    kwargs = dict(env_kwargs or {})
    name = env if isinstance(env, str) else _name_of(env)
    make = None
    if isinstance(env, gym.Env | VectorEnv | CompiledEnv):
        if kwargs:
            raise UsageError("env_kwargs cannot reach an environment that is already made.")
        first = env
    else:
        make = functools.partial(_make, name, _factory(env, kwargs, backend), kwargs)
        first = make()
    registered = isinstance(env, str) and ":" not in env
    source = Source(EnvRecord(name, kwargs, registered, isinstance(first, CompiledEnv)), first, make)
    with contextlib.closing(source):
        for space in ("observation_space", "action_space"):
            if not isinstance(getattr(first, space, None), gym.Space):
                raise UsageError(f"{name} must have a Gymnasium space as its {space}.")
        if backend == "compiled" and not source.record.compiled:
            arguments = f" with the arguments {', '.join(kwargs)}" if kwargs else ""
            raise UsageError(f"{name} has no compiled twin{arguments}. Use the backend 'auto'.")
        yield source


def _name_of(env: Any) -> str:
    spec = getattr(env, "spec", None)
    named = getattr(env, "unwrapped", env) if isinstance(env, gym.Env | VectorEnv) else env
    return spec.id if isinstance(spec, EnvSpec) else getattr(named, "__name__", type(named).__name__)


def _factory(env: Any, kwargs: Mapping[str, Any], backend: Backend) -> Callable[..., Any]:
    if isinstance(env, str):
        if names_a_file(env):
            return load_factory(env)
        spec = find_spec(env)
        twin = None if backend == "gymnasium" else _twin(spec, kwargs)
        return twin or functools.partial(gym.make, spec.id, disable_env_checker=True)
    if not callable(env):
        raise UsageError(
            f"{env!r} is not an environment. Give a Gymnasium id, 'file.py:Name', a class or function, "
            "a gymnasium.Env or a vector environment."
        )
    return functools.partial(env)


def _twin(spec: EnvSpec, kwargs: Mapping[str, Any]) -> Callable[..., CompiledEnv] | None:
    """The compiled version of a registered environment, if there is one that honours every argument."""
    twin = TWINS.get(str(spec.entry_point))
    if twin is None or spec.additional_wrappers:
        return None
    registered = {"max_episode_steps": spec.max_episode_steps, **spec.kwargs}
    fields = {field.name for field in dataclasses.fields(twin)}
    plain = all(isinstance(value, int | float) for value in kwargs.values())
    limit = kwargs.get("max_episode_steps", 1)  # Gymnasium has its own meanings for the others
    if registered.keys() | kwargs.keys() <= fields and plain and isinstance(limit, int) and limit > 0:
        return functools.partial(twin, **registered)
    return None


def _make(name: str, factory: Callable[..., Any], kwargs: Mapping[str, Any]) -> Made:
    try:
        made = factory(**kwargs)
    except MatineeError:
        raise
    except Exception as error:
        raise UsageError(f"Could not make {name}. {type(error).__name__}: {error}") from error
    if not isinstance(made, gym.Env | VectorEnv | CompiledEnv):
        raise UsageError(f"{name} gave a {type(made).__name__}, which is not a gymnasium.Env.")
    return made
