"""What the training loop needs from any way of collecting and learning."""

import abc
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.algorithms.learner import Metrics
from matinee.policy.policy import Policy
from matinee.runtime.devices import Device
from matinee.storage.arrays import Arrays
from matinee.training.job import Job

CHUNK_ROWS = 2**18  # transitions that one chunk's log can hold, unless a single rollout is larger
CHUNK_ROLLOUTS = 2**11

MetricsRow = dict[tuple[str, ...], Array]


class Trace(NamedTuple):
    """What happened to a run in K rollouts."""

    reward: np.ndarray  # (K, T, N)
    done: np.ndarray  # (K, T, N)
    valid: np.ndarray  # (K, T, N)
    metrics: dict[str, np.ndarray]  # each (K,)
    policy: Policy  # afterwards
    info: np.ndarray | None = None  # a row for each episode that ended, with the values asked for
    fault: tuple[int, Exception] | None = None  # the first rollout that held a non-finite number, and why
    episodes: dict[str, np.ndarray] | None = None  # those that ended, if the rollouts are of several actors
    success: np.ndarray | None = None  # of each episode that ended, or NaN
    step_info: np.ndarray | None = None  # (K, T, N, keys): in place of `info`, from a compiled environment


def as_row(metrics: Metrics) -> MetricsRow:
    """One array under all the names, which is cheaper to compile, log and fetch than one for each."""
    return {tuple(metrics): jnp.stack([jnp.asarray(value, jnp.float32) for value in metrics.values()])}


def by_name(rows: Sequence[MetricsRow]) -> dict[str, np.ndarray]:
    """The columns of some such rows, or of tables of them."""
    (names,) = rows[0]
    return dict(zip(names, np.vstack([np.asarray(row[names]) for row in rows]).T, strict=True))


def chunk_capacity(job: Job) -> int:
    """The most rollouts in one chunk."""
    return min(max(CHUNK_ROWS // job.config.rollout_size, 1), CHUNK_ROLLOUTS)


class Trainer(abc.ABC):
    """Holds a run's training state, and alternates collecting with learning."""

    KEEPS_EPISODES = True  # whether its checkpoints hold the environments too

    def __init__(self, job: Job, device: Device) -> None:
        self.job, self.device = job, device
        self.halted_by: BaseException | None = None  # what cut the last chunk short, leaving a sound state
        self.meanwhile: Callable[[int], None] = lambda steps: None  # hears of progress within a slow rollout

    @abc.abstractmethod
    def advance(self, steps: int, rollouts: int) -> Trace | None:
        """Run a chunk of rollouts, after `steps` transitions. None means that it was halted in the first."""

    @abc.abstractmethod
    def policy(self) -> Policy: ...

    @abc.abstractmethod
    def arrays(self) -> Arrays:
        """The whole state. Drop these before the next `advance`, which reuses their memory."""

    @abc.abstractmethod
    def restore(self, saved: Arrays) -> None:
        """Go on from what `arrays` gave."""

    def close(self) -> None:  # noqa: B027  (only some hold anything)
        """Let go of any threads and actors."""
