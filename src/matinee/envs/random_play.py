"""Playing at random."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from matinee.envs.vector import Step, VectorEnvironment
from matinee.spaces import Spaces


def random_steps(
    envs: VectorEnvironment,
    seed: int,
    timed: Callable[[float], None] = lambda seconds: None,
    spaces: Spaces | None = None,
    at_ends: bool = False,
) -> Iterator[Step]:
    """Play at random for ever. `timed` hears how long each step of the environments took.

    `spaces` may read masks and scale actions otherwise than the environments' own.
    """
    spaces = spaces or envs.spaces
    rng = np.random.default_rng(seed)
    obs, mask = envs.reset(np.random.SeedSequence(seed))
    while True:
        actions = spaces.actions.random(rng, envs.size, spaces.allowed(obs, mask), at_ends)
        started = time.perf_counter()
        step = envs.step(actions)
        timed(time.perf_counter() - started)
        obs, mask = step.obs, step.mask
        yield step
