"""When chunks end and when runs are saved. Both go by the clock, and neither changes a result."""

import math
import time
import warnings
from collections.abc import Iterable

from matinee.errors import RunError
from matinee.training.session import Session

CHUNK_SECONDS = 0.2
CHUNK_SECONDS_PER_RUN = 0.005  # stacked runs each take a little of the host's time after every chunk
SAVE_EVERY_SECONDS = 10
SAVING_SHARE = 0.02  # of the time, at most


class ChunkSizer:
    """Makes chunks long enough to be efficient, and short enough to answer Ctrl-C."""

    def __init__(self, most_rollouts: int, runs: int = 1) -> None:
        self._most, self._seconds = most_rollouts, max(CHUNK_SECONDS, CHUNK_SECONDS_PER_RUN * (runs - 1))
        self._wanted = self._given = 1
        self._started = 0.0

    def start(self, session: Session) -> int:
        """The rollouts in the next chunk, which ends at the session's next pause if not before."""
        config = session.job.config
        left = math.ceil((min(session.next_pause, config.steps) - session.steps) / config.rollout_size)
        self._given, self._started = min(self._wanted, self._most, left), time.perf_counter()
        return self._given

    def stop(self) -> None:
        pace = (time.perf_counter() - self._started) / self._given
        self._wanted = max(int(min(self._seconds / pace, 4 * self._wanted)), 1)


class SaveTimer:
    def __init__(self, every: float | None) -> None:
        self._every = every
        self._due = time.monotonic() + (SAVE_EVERY_SECONDS if every is None else every)

    def save_if_due(self, sessions: Iterable[Session]) -> None:
        if (began := time.monotonic()) < self._due:
            return
        for session in sessions:
            try:
                session.save()
            except RunError as error:
                warnings.warn(f"{error} Training goes on.", stacklevel=1)
        pause = max(SAVE_EVERY_SECONDS, (time.monotonic() - began) / SAVING_SHARE)
        self._due = time.monotonic() + (pause if self._every is None else self._every)
