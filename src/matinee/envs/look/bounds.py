"""Checking whether an action's bounds are real, and how large an action without any should be.

A bound of 1e9 may be a power station's, or someone's way to write "no bound". So the same seed is played
with actions of growing size, and compared with doing nothing.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from matinee.envs.random_play import random_steps
from matinee.envs.vector import VectorEnvironment
from matinee.errors import EnvError
from matinee.spaces import Findings, Spaces

STEPS = 16
LEAST_DOUBTED = 9990.0  # a smaller bound is always real
TOO_WIDE = 1000.0  # a bound is none if actions this many times smaller are already far too large
RUINOUS = 5.0  # times the rewards of doing nothing
UNNOTICED = 1e-3  # of the spread that a value has anyway
CLEAR = 0.25  # of that spread too


class Played(NamedTuple):
    rewards: np.ndarray  # (steps, environments)
    observations: np.ndarray  # (steps, entries)


def doubtful_entries(spaces: Spaces) -> np.ndarray:
    """Whether each amount has no bound, or one that is large and round, as 1e6, 99999 and 2³¹ are."""
    size = spaces.actions.reach.clip(1, 1e30)
    powers = [base ** np.round(np.emath.logn(base, size)) for base in (2.0, 10.0)]
    is_round = np.isclose(size, powers, rtol=1e-3).any(axis=0)
    return np.asarray(~spaces.actions.bounded | ((size >= LEAST_DOUBTED) & is_round))


def look_at_bounds(envs: VectorEnvironment, findings: Findings) -> dict[int, float]:
    """The usual size of each amount that has no real bounds. Amounts with equal bounds are tried together."""
    actions, doubtful = envs.spaces.actions, doubtful_entries(envs.spaces)
    units: dict[int, float] = {}
    for reach in np.unique(actions.reach[doubtful]):
        entries = doubtful & (actions.reach == reach)
        trial = _Trial(envs, findings, entries)
        if not actions.bounded[entries].all() or trial.has_no_bound(reach):
            units |= dict.fromkeys(np.flatnonzero(entries).tolist(), trial.unit(min(reach, 1e18)))
    return units


class _Trial:
    def __init__(self, envs: VectorEnvironment, findings: Findings, entries: np.ndarray) -> None:
        self._envs, self._findings, self._entries = envs, findings, entries
        self._idle = self._play(0)

    def _play(self, size: float) -> Played | None:
        """With these entries at ±size, and the others as near 0 as they may be. None if that fails."""
        units = dict(enumerate((size * self._entries).tolist()))
        spaces = self._envs.spaces.with_findings(dataclasses.replace(self._findings, units=units))
        try:
            steps = list(itertools.islice(random_steps(self._envs, 0, spaces=spaces, at_ends=True), STEPS))
        except EnvError:
            return None
        observations = [np.concatenate([part.ravel() for part in step.next_obs]) for step in steps]
        return Played(np.array([step.reward for step in steps]), np.array(observations))

    def has_no_bound(self, bound: float) -> bool:
        if self._idle is None:
            return False
        idle = before = self._idle.rewards
        rewards_moved, loss_before = False, math.inf
        for size in _powers_of_ten(1, 1.01 * bound / TOO_WIDE):
            if (played := self._play(size)) is None:
                return True
            gains = played.rewards - idle
            loss = -gains.mean()
            # A fee for acting at all may be large too, but it does not grow.
            if loss > RUINOUS * max(np.abs(idle).mean(), gains.max(), loss_before) and idle.any():
                return True
            if gains.any() and np.array_equal(played.rewards, before):  # the simulator may clip its actions
                full = self._play(bound)
                return full is None or np.array_equal(full.rewards, before)
            before, loss_before = played.rewards, loss
            rewards_moved |= bool(gains.any())
        # If the rewards never moved, only ±1e9 or more means "no bound", and only if an action of 1 is felt.
        is_usual_way = bound >= 0.99e9 and self._envs.spaces.actions.symmetric[self._entries].all()
        return bool(not rewards_moved and is_usual_way and self._is_noticed(self._play(1)))

    def _is_noticed(self, played: Played | None) -> bool:
        if played is None or self._idle is None:
            return True
        return any(_differ(values, idle, UNNOTICED) for values, idle in zip(played, self._idle, strict=True))

    def unit(self, largest: float) -> float:
        """1, unless actions of that size go unnoticed. Then the first size that clearly moves the rewards."""
        idle, small = self._idle, self._play(1)
        if idle is None or small is None or self._is_noticed(small):
            return 1.0
        if np.array_equal(small.rewards, idle.rewards):
            return 1.0
        for size in _powers_of_ten(10, largest):
            if (played := self._play(size)) is None:
                break
            if _differ(played.rewards, idle.rewards, CLEAR):
                return size
        return 1.0


def _differ(values: np.ndarray, idle: np.ndarray, share: float) -> bool:
    """Whether some column has moved by more than this share of its spread, or of its size if it is steady."""
    spread = np.where(idle.std(axis=0) > 0, idle.std(axis=0), np.abs(idle[0]))
    return bool((np.abs(values - idle).mean(axis=0) > share * spread).any())


def _powers_of_ten(first: float, last: float) -> Iterator[float]:
    sizes = (first * 10.0**power for power in itertools.count())
    return itertools.takewhile(lambda size: size <= last, sizes)
