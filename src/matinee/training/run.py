"""A run: what is asked for, and its result."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from matinee.config.base import Config
from matinee.config.env_record import EnvRecord
from matinee.config.options import Options
from matinee.envs.look.copies import Copies
from matinee.envs.source import Backend, EnvLike
from matinee.policy.policy import Policy
from matinee.storage.description import Description
from matinee.storage.files import PathLike, as_path
from matinee.storage.logs import Outcome, RunLog, Status
from matinee.training.episodes import Episodes

if TYPE_CHECKING:
    from matinee.storage.checkpoint import Checkpoint

RECENT_EPISODES = 20


class RunRecord(NamedTuple):
    description: Description
    outcome: Outcome
    # Gives the whole state, to resume from, if it is still in memory. A sweep keeps none there.
    checkpoint: "Callable[[], Checkpoint | None] | None" = None


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """What `train` and `resume` give, and a callback sees so far. Printing it gives a summary."""

    config: Config  # as resolved
    env: EnvRecord  # its `name`, `kwargs` and `backend`
    seed: int
    status: Status  # "finished", "stopped" by `stop_at` or a callback, "unfinished" or "failed"
    steps: int  # real transitions, over all environments
    seconds: float  # since the run began, compiling included
    device: str  # where it learned
    episodes: Episodes
    metrics: dict[str, np.ndarray]  # diagnostics by name, beside metrics["step"]
    evaluations: dict[str, np.ndarray]  # "step" and "mean", if `eval_every` was given
    timing: dict[str, np.ndarray]  # "step" and "seconds", after each chunk
    policy: Policy  # the latest
    best_policy: Policy | None  # by those evaluations
    out: Path | None  # its folder
    record: RunRecord  # what saving it needs besides

    @property
    def recent_return(self) -> float | None:
        """The mean return of the last 20 episodes. One under way counts once it has outlasted them all."""
        recent = self._recent_returns
        return float(recent.mean()) if len(recent) else None

    @property
    def _recent_returns(self) -> np.ndarray:
        returns, lengths = self.episodes.returns[-RECENT_EPISODES:], self.episodes.length[-RECENT_EPISODES:]
        overdue, overdue_lengths = self.record.outcome.overdue(lengths)
        # Those that ended before the overdue ones began say nothing of the present policy.
        if len(overdue):
            began = self.steps - overdue_lengths.min() * self.config.rollout_shape[1]
            returns = returns[self.episodes.step[-RECENT_EPISODES:] > began]
        return np.append(returns, overdue)

    def save(self, out: PathLike) -> Path:
        """Write the run to a new folder, which `load`, `resume` and `report` take like any other."""
        from matinee.storage.folder import save_run  # which needs this class

        return save_run(self, as_path("out", out).absolute())

    def __getstate__(self) -> dict[str, Any]:
        # A copy in another process needs the results, and not this one's training state.
        return vars(self) | {"record": self.record._replace(checkpoint=None)}

    @property
    def log(self) -> RunLog:
        return RunLog.of(self.record.description, self.record.outcome, self.episodes, self.timing, self.out)

    def __repr__(self) -> str:
        count = len(self._recent_returns)
        score = count and f"mean return {self.recent_return:.5g} in the last {count} episodes"
        by = "the callback" if self.record.outcome.reached is None else "stop_at"
        why = f"; stopped early by {by}" if self.status == "stopped" else ""
        return (
            f"{type(self.config).__name__} on {self.env.name}, seed {self.seed}: {self.steps:,} steps "
            f"in {self.seconds:.1f} s on the {self.device}, {score or 'no episode finished'}{why}"
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """A run to be made, here or in another process."""

    config: Config  # resolved
    env: EnvLike
    env_kwargs: Mapping[str, Any] | None
    backend: Backend
    seed: int
    options: Options
    out: Path | None
    resumes: bool = False  # whether `out` may hold this run already, to go on from
    plots: bool = True  # a sweep leaves that to its report
    eval_env: EnvLike | None = None
    callback: Callable[[Run], object] | None = None
    content: str | None = None  # the environment's, if it is known already
    copies: Copies | None = None  # the same for whether its copies are independent
    keeps_state: bool = False  # whether its run holds on to the whole state, so that `save` can write it
