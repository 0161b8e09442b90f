"""Checking what an environment gives a beginner to learn from."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from matinee.envs.random_play import random_steps
from matinee.envs.vector import Step, VectorEnvironment
from matinee.errors import EnvError
from matinee.spaces import Spaces

TRIALS, STEPS = 4, 25


class Signals(NamedTuple):
    is_sparse: bool = False  # whether no reward depended on the state, and no episode terminated
    is_blind: bool = False  # whether every observation was the same, in episodes of several steps


def look_at_signals(envs: VectorEnvironment, spaces: Spaces) -> Signals:
    """Each trial holds one random action. So a reward that changes is not just that action's cost."""
    try:
        trials = [_hold_an_action(envs, spaces, seed) for seed in range(TRIALS)]
        steps = list(itertools.chain(*trials))
        # A held action may only push against a wall.
        is_blind = len(steps) > TRIALS and _all_look_alike(steps)
        is_blind = is_blind and _all_look_alike(itertools.islice(random_steps(envs, 0), TRIALS * STEPS))
    except EnvError:
        return Signals()
    rewards_change = any((step.reward != trial[0].reward).any() for trial in trials for step in trial)
    terminates = any(step.terminated.any() for step in steps)
    return Signals(not (rewards_change or terminates), is_blind)


def _all_look_alike(steps: Iterable[Step]) -> bool:
    return all(
        all(map(np.array_equal, step.obs, following.obs, strict=True))
        for step, following in itertools.pairwise(steps)
    )


def _hold_an_action(envs: VectorEnvironment, spaces: Spaces, seed: int) -> list[Step]:
    """Until an episode ends. Where a mask forbids the action, the same draws choose another."""
    obs, mask = envs.reset(np.random.SeedSequence(seed))
    steps: list[Step] = []
    for _ in range(STEPS):
        actions = spaces.actions.random(np.random.default_rng(seed), envs.size, spaces.allowed(obs, mask))
        step = envs.step(actions)
        steps.append(step)
        if (step.terminated | step.truncated).any():
            break
        obs, mask = step.obs, step.mask
    return steps
