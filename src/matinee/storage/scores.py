"""A run's episodes as an environment's criterion counts them."""

from typing import NamedTuple, Self

import numpy as np

from matinee.config.criterion import Criterion
from matinee.storage.episodes import Episodes


def trailing_mean(values: np.ndarray, window: int) -> np.ndarray:
    """The mean of each value with up to `window − 1` before it."""
    sums = np.concatenate([[0], np.cumsum(values, dtype=np.float64)])
    ends = np.arange(1, len(sums))
    starts = np.maximum(ends - window, 0)
    return np.asarray((sums[ends] - sums[starts]) / (ends - starts))


def first_to_reach(values: np.ndarray, window: int, threshold: float) -> int | None:
    """The index that ends the first whole window whose mean reaches the threshold."""
    means = trailing_mean(values, window)[window - 1 :]
    hits = np.flatnonzero((means >= threshold) | np.isclose(means, threshold, rtol=1e-9, atol=0))
    return int(hits[0]) + window - 1 if len(hits) else None


class Scores(NamedTuple):
    criterion: Criterion
    values: np.ndarray  # one for each episode
    step: np.ndarray  # at which it ended

    @classmethod
    def of(cls, episodes: Episodes, criterion: Criterion) -> Self:
        ended = np.flatnonzero(episodes.env_index >= 0)  # a report adds some that are still under way
        if not (criterion.together and len(ended)):
            return cls(criterion, episodes.returns[ended], episodes.step[ended])
        by_copy = ended[np.argsort(episodes.env_index[ended], kind="stable")]
        _, firsts, counts = np.unique(episodes.env_index[by_copy], return_index=True, return_counts=True)
        rounds = by_copy[firsts + np.arange(counts.min())[:, None]]  # (episodes, copies)
        return cls(criterion, episodes.returns[rounds].mean(axis=1), episodes.step[rounds].max(axis=1))

    @property
    def solved_at(self) -> int | None:
        """The last episode, counting from 1, of the first stretch that meets the criterion."""
        index = first_to_reach(self.values, self.criterion.episodes, self.criterion.score)
        return None if index is None else index + 1

    @property
    def verdict(self) -> str:
        if self.solved_at:
            return f"solved at episode {self.solved_at:,}"
        count, needed = len(self.values), self.criterion.episodes
        too_few = f", as that takes {needed:,} or more" if count < needed else ""
        return f"not solved in {count:,} episode{'s' * (count != 1)}{too_few}"
