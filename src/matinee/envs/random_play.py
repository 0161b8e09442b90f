"""Playing at random, and a sample of that play by which an environment can be recognised."""

import contextlib
import itertools
import math
import operator
import time
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import numpy as np

from matinee.envs import generators
from matinee.envs.batch import Batch, Step
from matinee.envs.env_list import EnvList
from matinee.errors import MatineeError
from matinee.processes import Worker, pack
from matinee.spaces import Spaces

SAMPLE_STEPS = 1000  # enough for most episodes to end, as edits often touch a time limit or a last reward
SAMPLE_SECONDS = 1


def random_steps(
    envs: Batch,
    seed: int,
    timed: Callable[[float], None] = lambda seconds: None,
    spaces: Spaces | None = None,
    at_ends: bool = False,
) -> Iterator[Step]:
    """Play at random for ever. `timed` hears how long each step of the environments took.

    `spaces` may read masks and scale actions otherwise than the environments' own.
    """
    spaces = spaces or envs.spaces
    rng, (obs, mask) = np.random.default_rng(seed), envs.reset(np.random.SeedSequence(seed))
    while True:
        actions = spaces.actions.random(rng, envs.size, spaces.allowed(obs, mask), at_ends)
        started = time.perf_counter()
        step = envs.step(actions)
        timed(time.perf_counter() - started)
        obs, mask = step.obs, step.mask
        yield step


def sample(envs: Batch) -> list[float]:
    """What some seeded steps give, or nothing if they fail or cannot be repeated."""

    def played() -> Iterator[float]:
        deadline = math.inf
        for step in itertools.islice(random_steps(envs, 0), SAMPLE_STEPS):
            arrays = *step.next_obs, step.reward, step.terminated, step.truncated
            yield from (float(np.abs(array).sum()) for array in arrays)
            # It counts from the first step, which may start or compile the environment.
            deadline = min(deadline, time.monotonic() + SAMPLE_SECONDS)
            if time.monotonic() > deadline:
                return

    with contextlib.suppress(MatineeError), generators.kept():  # a run will report the error
        first, second = list(played()), list(played())
        if all(map(operator.eq, first, second)):
            return first
    return []


def sample_apart(make: Callable[[], Any]) -> list[float]:
    """The same from another process, which is all that a simulator that crashes can take with it."""
    with contextlib.suppress(MatineeError), contextlib.closing(Worker(_serve, pack("", make))) as worker:
        return list(worker.receive())
    return []


def _serve(pipe: Any, recipe: bytes) -> None:
    with contextlib.suppress(Exception), contextlib.closing(cloudpickle.loads(recipe)()) as env:
        pipe.send(sample(EnvList([env], Spaces(env.observation_space, env.action_space))))
