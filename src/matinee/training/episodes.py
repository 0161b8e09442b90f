"""The log of finished episodes, worked out from the rewards and endings of either collector."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np

COLUMNS = ("step", "return", "length", "env_index")
INFO = "info/"  # begins the name of any other column


@dataclasses.dataclass(frozen=True, eq=False)
class Episodes:
    """Finished episodes in the order that they ended. Returns are undiscounted and not normalised."""

    step: np.ndarray  # transitions collected, over all environments, when the episode ended
    returns: np.ndarray
    length: np.ndarray
    env_index: np.ndarray
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # by the names in `log_info`

    def __len__(self) -> int:
        return len(self.step)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        named = dict(zip(COLUMNS, (self.step, self.returns, self.length, self.env_index), strict=True))
        return named | {INFO + name: column for name, column in self.info.items()}

    @classmethod
    def of(cls, columns: Mapping[str, np.ndarray]) -> Self:
        step, returns, length, env_index = (columns.get(name, np.zeros(0, int)) for name in COLUMNS)
        info = {name.removeprefix(INFO): column for name, column in columns.items() if name not in COLUMNS}
        return cls(step, returns, length, env_index, info)


class EpisodeTracker:
    """Carries the unfinished episodes from one chunk to the next."""

    def __init__(self, num_envs: int) -> None:
        self.returns = np.zeros(num_envs)
        self.lengths = np.zeros(num_envs, np.int64)

    def add(
        self, steps: int, reward: np.ndarray, done: np.ndarray, valid: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The episodes that end in these rows of shape (T, N), which follow `steps` transitions."""
        rows, num_envs = done.shape
        row, env_index = np.divmod(np.flatnonzero(done), num_envs)
        # Lay the environments end to end, each behind its carried total, and cut that line into episodes.
        stride = rows + 1
        after_end = env_index * stride + row + 2
        starts = np.sort(np.concatenate([np.arange(num_envs) * stride, after_end]))
        sizes = np.diff(starts, append=num_envs * stride)
        episode = np.repeat(np.arange(len(starts)), sizes)
        # bincount adds in order, so a return is rounded alike wherever the chunks fall.
        returns = np.bincount(episode, np.column_stack([self.returns, reward.T]).ravel(), len(starts))
        # A length is the rows of its piece, less those of resets, with the carried length for the first.
        invalid_row, invalid_env = np.divmod(np.flatnonzero(~valid), num_envs)
        resets = (invalid_env * stride + invalid_row + 1)[~done[invalid_row, invalid_env]]
        lengths = sizes - np.bincount(episode[resets], minlength=len(starts))
        first = episode[::stride]
        lengths[first] += self.lengths - 1
        running = np.append(first[1:], len(starts)) - 1
        self.returns, self.lengths = returns[running], lengths[running]
        ended = episode[after_end - 1]
        step = steps + (row + 1) * num_envs - np.searchsorted(invalid_row, row, side="right")
        return dict(zip(COLUMNS, (step, returns[ended], lengths[ended], env_index), strict=True))
