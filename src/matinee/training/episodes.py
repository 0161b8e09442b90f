"""Working out the finished episodes from rewards and endings."""

import numpy as np

from matinee.storage.episodes import COLUMNS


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
