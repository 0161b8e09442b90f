"""A run's result, and how it is written to a folder and read from one."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from matinee.config.base import Config
from matinee.config.env_record import EnvRecord
from matinee.config.options import Options
from matinee.errors import UsageError
from matinee.policy.evaluation import Evaluation
from matinee.policy.loading import load
from matinee.policy.policy import Policy
from matinee.runtime.notebook import image_tag
from matinee.storage.checkpoint import Checkpoint
from matinee.storage.description import Description
from matinee.storage.episodes import Episodes
from matinee.storage.files import BEST, CHECKPOINT, SEARCH, SWEEP, PathLike, as_path, replacing
from matinee.storage.folder import RunFolder, locked, refuse_occupied
from matinee.storage.logs import Outcome, RunLog, Status, check_episodes
from matinee.storage.plots import as_png, plot_run, plot_scores
from matinee.storage.scores import Scores
from matinee.storage.tables import TABLES, Columns, read_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RECENT_EPISODES, RECENT_SUCCESSES = 20, 100


class RunRecord(NamedTuple):
    description: Description
    outcome: Outcome
    # Gives the whole state, to resume from, if it is still in memory. A sweep keeps none there.
    checkpoint: Callable[[], Checkpoint | None] | None = None
    metrics_seen: int = 0  # rows, before the latest chunk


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
    def scores(self) -> np.ndarray:
        """Each episode's return or, if the environment's `criterion` takes copies together, their mean."""
        return self._judged.values if self._judged else self.episodes.returns

    @property
    def solved_at(self) -> int | None:
        """The episode at which the environment's `criterion` was first met, counting from 1."""
        return self._judged.solved_at if self._judged else None

    @functools.cached_property
    def _judged(self) -> Scores | None:
        return Scores.of(self.episodes, self.env.criterion) if self.env.criterion else None

    @property
    def outcome(self) -> Outcome:
        """What outcome.json says."""
        return self.record.outcome._replace(solved_at=self.solved_at)

    @property
    def teacher(self) -> Evaluation | None:
        """With `demos`, the returns of the teacher's own episodes. See `Evaluation.versus`."""
        start = self.record.description.start
        return Evaluation.of_returns(start.teacher_returns) if start and start.teacher_returns else None

    @property
    def recent_success(self) -> float | None:
        """The share of the last 100 episodes that succeeded, if the environment's info says."""
        return self.episodes.success_rate(slice(-RECENT_SUCCESSES, None))

    @property
    def _overdue(self) -> tuple[np.ndarray, np.ndarray]:
        """The returns and lengths of unfinished episodes that have outlasted the recent ones."""
        return self.record.outcome.overdue(self.episodes.length[-RECENT_EPISODES:])

    @property
    def _recent_returns(self) -> np.ndarray:
        returns = self.episodes.returns[-RECENT_EPISODES:]
        overdue, overdue_lengths = self._overdue
        # Those that ended before the overdue ones began say nothing of the present policy.
        if len(overdue):
            began = self.steps - overdue_lengths.min() * self.config.rollout_shape[1]
            returns = returns[self.episodes.step[-RECENT_EPISODES:] > began]
        return np.append(returns, overdue)

    @property
    def new_metrics(self) -> list[dict[str, float]]:
        """In a callback, the rows of `metrics` that it has not yet seen, each with its "step"."""
        columns = {name: column[self.record.metrics_seen :].tolist() for name, column in self.metrics.items()}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def plot(self) -> Figure:
        """A Matplotlib figure of each episode's return against steps or, with a `criterion`, of `scores`."""
        if self._judged:
            return plot_scores(self._judged, self._title)
        return plot_run(self.episodes, self.steps, self._title)

    @property
    def _title(self) -> str:
        return f"{type(self.config).__name__} on {self.env.name}, seed {self.seed}"

    def _repr_html_(self) -> str:
        facts = {"status": self.status, "steps": f"{self.steps:,}", "seconds": f"{self.seconds:.1f}"}
        facts["episodes"] = f"{len(self.episodes):,}"
        if self.recent_return is not None:
            facts["recent return"] = f"{self.recent_return:.5g}"
        if self.recent_success is not None:
            facts["success"] = f"{self.recent_success:.0%}"
        if self._judged:
            facts["criterion"] = self._judged.verdict
        names, values = ("".join(f"<td>{cell}</td>" for cell in row) for row in (facts, facts.values()))
        return f"<table><tr>{names}</tr><tr>{values}</tr></table>{image_tag(as_png(self.plot()))}"

    def save(self, out: PathLike) -> Path:
        """Write the run to a new folder, which `load`, `resume` and `report` take like any other."""
        path = as_path("out", out).absolute()
        refuse_occupied(path, SWEEP, SEARCH)
        checkpoint = self.record.checkpoint() if self.record.checkpoint else None
        if not checkpoint and self.out and Checkpoint.steps_in(self.out / CHECKPOINT) == self.steps > 0:
            checkpoint = Checkpoint.load(self.out / CHECKPOINT)
        with locked(path):
            folder = RunFolder(path, self.record.description, _tables(self))
            try:
                write_run(self, folder, checkpoint)
            finally:
                folder.close(self.outcome, functools.partial(plot, self))
        return path

    def __getstate__(self) -> dict[str, object]:
        # A copy in another process needs the results, and not this one's training state.
        return vars(self) | {"record": self.record._replace(checkpoint=None)}

    @property
    def log(self) -> RunLog:
        return RunLog.of(self.record.description, self.record.outcome, self.episodes, self.timing, self.out)

    @property
    def _latest(self) -> str:
        """How it did in the end, in the words of any criterion."""
        if self._judged and self._judged.criterion.together and len(self.scores):
            return f"score {self.scores[-1]:.5g} in episode {len(self.scores):,}"
        if not (count := len(self._recent_returns)):
            return ""
        overdue, _ = self._overdue
        unfinished = f" ({len(overdue)} unfinished, and longer than those before)" if len(overdue) else ""
        return f"mean return {self.recent_return:.5g} in the last {count} episodes{unfinished}"

    def __repr__(self) -> str:
        score = self._latest
        if self.recent_success is not None:
            score += f", success {self.recent_success:.0%}"
        if self._judged and score:
            score += f", {self._judged.verdict}"
        by = "the callback" if self.record.outcome.reached is None else "stop_at"
        why = f"; stopped early by {by}" if self.status == "stopped" else ""
        return (
            f"{self._title}: {self.steps:,} steps "
            f"in {self.seconds:.1f} s on the {self.device}, {score or 'no episode finished'}{why}"
        )


Result = Run | BaseException  # a run, or what ended it


def _tables(run: Run) -> dict[str, Columns]:
    return {name: run.episodes.columns if name == "episodes" else getattr(run, name) for name in TABLES}


def write_run(run: Run, folder: RunFolder, checkpoint: Checkpoint | None) -> None:
    best = run.best_policy.stored if run.best_policy else None
    folder.save(run.policy.stored, best, checkpoint, run.steps, _tables(run))


def plot(run: Run, file: Path) -> None:
    with replacing(file) as unfinished:
        run.plot().savefig(unfinished)


def read_run(path: Path, config: Config, options: Options) -> Run | None:
    """The run that a folder holds, if it has nothing left to do, and no file to be made again."""
    with contextlib.suppress(UsageError):  # the checkpoint has all that a damaged file had
        outcome = Outcome.read(path)
        spent = (
            outcome.status == "finished"
            and outcome.steps - config.rollout_size < config.steps <= outcome.steps
        )
        if spent or (outcome.reached is not None and outcome.reached == options.stop_at):
            return _read_files(path, config, outcome)
    return None


def _read_files(path: Path, config: Config, outcome: Outcome) -> Run | None:
    description = Description.read(path)
    network = config.network if callable(config.network) else None
    tables = {name: read_csv(path / f"{name}.csv", name, has_ended=False) for name in TABLES}
    check_episodes(path / "episodes.csv", tables["episodes"], outcome)
    if not tables["metrics"]:
        return None
    return Run(
        config,
        description.env,
        description.seed,
        outcome.status,
        outcome.steps,
        outcome.seconds,
        outcome.device,
        Episodes.of(tables.pop("episodes")),
        **tables,
        policy=load(path, network=network),
        best_policy=load(path, best=True, network=network) if (path / BEST).exists() else None,
        out=path,
        record=RunRecord(description, outcome),
    )
