"""The log of finished episodes, worked out from the rewards and endings of either collector."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Episodes:
    """Finished episodes in the order that they ended. Returns are undiscounted and not normalised."""

    step: np.ndarray  # transitions collected, over all environments, when the episode ended
    returns: np.ndarray
    length: np.ndarray
    env_index: np.ndarray

    def __len__(self) -> int:
        return len(self.step)

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        columns = zip(*(vars(piece).values() for piece in pieces), strict=True)
        return cls(*map(np.concatenate, columns))


class EpisodeTracker:
    """Carries the unfinished episodes from one chunk to the next."""

    def __init__(self, num_envs: int) -> None:
        self._returns = np.zeros(num_envs)
        self._lengths = np.zeros(num_envs)

    def add(self, steps: int, reward: np.ndarray, done: np.ndarray, valid: np.ndarray) -> Episodes:
        """The episodes that end in these rows of shape (T, N), which follow `steps` transitions."""
        # Number the episodes, finished or not, environment by environment.
        counts = done.sum(axis=0) + 1
        first = np.cumsum(counts) - counts
        episode = first + np.cumsum(done, axis=0) - done
        labels = np.concatenate([first, episode.ravel()])
        # bincount adds in order, so a return is rounded alike wherever the chunks fall.
        returns, lengths = (
            np.bincount(labels, np.concatenate([carried, new.ravel()]), counts.sum())
            for carried, new in ((self._returns, reward), (self._lengths, valid))
        )
        self._returns, self._lengths = returns[first + counts - 1], lengths[first + counts - 1]
        row, env_index = np.nonzero(done)
        ended = episode[row, env_index]
        steps_by_row = steps + np.cumsum(valid.sum(axis=1))
        return Episodes(steps_by_row[row], returns[ended], lengths[ended].astype(np.int64), env_index)
