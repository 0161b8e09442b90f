"""Finding the runs in a sweep's folder of format 1.

That format knew an environment by its name and its arguments' shortened text, which different ones can
share. So it also kept a sample of seeded play, and only an environment that repeats it gets those runs.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import gymnasium as gym
import numpy as np

from matinee.aliases import Json
from matinee.config.base import Config
from matinee.config.env_record import EnvRecord, steady_repr
from matinee.config.off_policy import USUAL_HINDSIGHT, OffPolicy
from matinee.config.on_policy import PPO
from matinee.envs.random_play import random_steps
from matinee.envs.source import Source
from matinee.envs.vector import VectorEnvironment
from matinee.errors import MatineeError


def old_identity(env: EnvRecord) -> str:
    kwargs = steady_repr(sorted(env.kwargs.items()))
    return f"{Path(env.name).name if '.py:' in env.name else env.name} {env.backend} {kwargs}"


def old_config(config: Config) -> Config:
    """The config without what the defaults have gained since."""
    old: Json = {"gamma": 0.99}
    if isinstance(config, PPO):
        old = {"gamma": 0.98, "barrier_coef": None}
    if isinstance(config, OffPolicy):
        old |= config.PLAIN
        if config.hindsight == USUAL_HINDSIGHT:
            config = config.replace(hindsight=None)
        if config.lane_updates == config.replace(lane_updates=None).block_size:
            config = config.replace(lane_updates=0)
    at_default = [name for name in old if getattr(config, name) == getattr(type(config), name)]
    return config.replace(**{name: old[name] for name in at_default})


def is_the_same(source: Source, samples: dict[str, list[float]]) -> bool:
    """Whether this is the environment that the folder's runs of its name were made on."""
    spec, name = gym.registry.get(source.record.name), old_identity(source.record)
    entry_point = str(getattr(spec, "entry_point", ""))
    if source.record.registered and entry_point.startswith(("gymnasium.", "matinee.")):
        return True
    if name not in samples or "..." in name:
        return False
    with contextlib.suppress(MatineeError), source.reopened() as copy:
        return _repeats(copy.vector(copy.own_count or 1, copy.declared), samples[name])
    return False


def _repeats(envs: VectorEnvironment, sample: Sequence[float]) -> bool:
    def played() -> Iterator[float]:
        for step in random_steps(envs, 0):
            arrays = *step.next_obs, step.reward, step.terminated, step.truncated
            yield from (float(np.abs(array).sum()) for array in arrays)

    return all(math.isclose(*pair, rel_tol=1e-3) for pair in zip(sample, played(), strict=False))
