"""Steps with a teacher's action for each."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from matinee.spaces import Parts
from matinee.spaces.observations import Observations


class Demonstrations(NamedTuple):
    """Episode after episode. One that was cut off counts as truncated."""

    obs: Parts  # as networks read them, and followed by a mask if the actions have choices
    next_obs: Parts
    action: np.ndarray  # that was taken, as a vector of a network's choices
    label: np.ndarray  # the teacher's, which is another where a student acted
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    @property
    def size(self) -> int:
        return len(self.reward)

    @property
    def starts(self) -> np.ndarray:
        """For each row, the first of its episode."""
        follows_an_end = np.roll(self.terminated | self.truncated, 1)
        return np.maximum.accumulate(np.where(follows_an_end, np.arange(self.size), 0))


def joined(pieces: Sequence[Demonstrations]) -> Demonstrations:
    whole: Demonstrations = jax.tree.map(lambda *columns: np.concatenate(columns), *pieces)
    return whole


def stacks(layout: Observations, obs: Parts, starts: np.ndarray, rows: np.ndarray) -> Parts:
    """The observations of some rows, each with any earlier frames."""
    frames = np.maximum(rows[..., None] - np.arange(layout.frames)[::-1], starts[rows][..., None])
    return tuple(array[frames if position in layout.stacked else rows] for position, array in enumerate(obs))
