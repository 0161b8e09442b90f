"""What the loop needs from any way of collecting."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.algorithms.learner import Metrics
from matinee.config.base import Config
from matinee.policy.policy import Policy
from matinee.storage.arrays import Arrays
from matinee.training.plan import Plan

CHUNK_ROWS = 2**18  # transitions that one chunk's log can hold, unless a single rollout is larger
CHUNK_ROLLOUTS = 2**11

Rows = dict[tuple[str, ...], Any]


class Trace(NamedTuple):
    """What happened to one run in K rollouts."""

    reward: np.ndarray  # (K, T, N)
    done: np.ndarray  # (K, T, N)
    valid: np.ndarray  # (K, T, N)
    metrics: dict[str, np.ndarray]  # each (K,)
    policy: Policy  # afterwards
    info: np.ndarray | None = None  # a row for each episode that ended, with the values asked for
    fault: tuple[int, Exception] | None = None  # the first rollout that held a non-finite number, and why
    episodes: dict[str, np.ndarray] | None = None  # those that ended, if the rollouts are of several actors


def empty_log(entry: Any, rows: int) -> Any:
    """Room for `rows` pytrees of the shapes in `entry`."""
    return jax.tree.map(lambda leaf: jnp.zeros((rows, *leaf.shape), leaf.dtype), entry)


def write_row(log: Any, row: Array, entry: Any) -> Any:
    return jax.tree.map(
        lambda rows, leaf: jax.lax.dynamic_update_index_in_dim(rows, leaf, row, 0), log, entry
    )


def as_row(metrics: Metrics) -> Rows:
    """One array under all the names, which is cheaper to compile, log and fetch than one for each."""
    return {tuple(metrics): jnp.stack([*metrics.values()])}


def by_name(rows: Rows) -> dict[str, np.ndarray]:
    """The columns of K such rows."""
    ((names, table),) = rows.items()
    return dict(zip(names, table.T, strict=True))


def progress(config: Config, steps: int | np.ndarray) -> np.ndarray:
    """How far the schedule has run after `steps` transitions."""
    return np.asarray(np.minimum(steps / (config.schedule_steps or config.steps), 1), np.float32)


class Collector(abc.ABC):
    """Holds the training state of one run, or of several in step, and alternates collecting with learning."""

    KEEPS_EPISODES = True  # whether its checkpoints hold the environments too

    def __init__(self, plan: Plan, device: Any) -> None:
        self.config, self.program, self.device = plan.config, plan.program, device
        self.capacity = min(max(CHUNK_ROWS // self.config.rollout_size, 1), CHUNK_ROLLOUTS)
        self.halted_by: BaseException | None = None  # what cut the last chunk short, leaving a sound state
        self.meanwhile: Callable[[int], None] = lambda steps: None  # hears of progress within a slow rollout

    @abc.abstractmethod
    def advance(self, steps: int, rollouts: int) -> Sequence[Trace]:
        """Run up to `capacity` rollouts, given that `steps` transitions are already collected.

        Gives a trace for each run, or none if it was halted in the first rollout.
        """

    @abc.abstractmethod
    def policies(self) -> Sequence[Policy]: ...

    @abc.abstractmethod
    def arrays(self) -> Sequence[Arrays]:
        """Each run's whole state. Drop these before the next `advance`, which reuses their memory."""

    @abc.abstractmethod
    def restore(self, saved: Sequence[Arrays]) -> None:
        """Go on from what `arrays` gave."""
