"""One run between its chunks: logging, evaluating, deciding when to stop, and saving."""

import dataclasses
import functools
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from matinee.envs.source import Source
from matinee.policy.policy import Policy
from matinee.storage.arrays import Arrays
from matinee.storage.checkpoint import Checkpoint
from matinee.storage.description import Description
from matinee.storage.files import BEST, POLICY
from matinee.storage.folder import RunFolder
from matinee.storage.logs import Outcome, Status
from matinee.storage.policy_file import policy_steps, policy_tensors, with_tensors
from matinee.storage.tables import TABLES, Columns, Table
from matinee.training.collector import Trace
from matinee.training.episodes import Episodes, EpisodeTracker
from matinee.training.loop import digest
from matinee.training.run import RECENT_EPISODES, Job, Run, RunRecord

# Steps between looks at the recent returns for `stop_at`, until that is under 1/64 of the run.
LOOK_EVERY = 1024


class Session:
    def __init__(
        self,
        job: Job,
        source: Source,
        device: str,
        policy: Policy,
        judge: Callable[[Policy], float],
        started: float,
    ) -> None:
        self.job, env = job, source.record
        self._callers_generators = source.callers_generators
        self.description = Description.of(job.config, env, job.seed, job.options)
        self.status: Status = "unfinished"
        self.failure: BaseException | None = None
        self.is_sound = True  # False once the collector has gone on into a chunk that was refused
        self.folder: RunFolder | None = None
        self.steps = 0
        self._env, self._device, self.policy, self._judge, self._started = env, device, policy, judge, started
        self._tables = {name: Table() for name in TABLES}
        self._tracker = EpisodeTracker(job.config.rollout_shape[1])
        self._best: Policy | None = None
        self._best_since = 0
        self._reached: float | None = None
        self.state: Callable[[], Arrays | None] = lambda: None  # the collector's, while it is at this step
        self._seconds = self._total_return = 0.0

    def restore(self, saved: Checkpoint, keeps_episodes: bool) -> None:
        self.steps, self._seconds = saved.steps, saved.seconds
        self._started -= saved.seconds
        for name, columns in saved.logs.items():
            self._tables[name].append(columns)
        self._total_return = float(self.run.episodes.returns.sum())
        self._best_since = saved.best_since if saved.judged_alike(self.description) else saved.steps
        if saved.best and self._best_since == saved.best_since:
            self._best = with_tensors(self.policy.weights, saved.best, self.policy.masked)
        if saved.reached is not None and saved.reached == self.job.options.stop_at:
            self.status, self._reached = "stopped", saved.reached
        elif self.steps >= self.job.config.steps:
            self.status = "finished"
        elif not keeps_episodes:
            message = (
                f"A Python simulator's state is not saved, so episodes start afresh at step {self.steps:,}."
            )
            warnings.warn(message, stacklevel=1)
        if keeps_episodes:
            self._tracker.returns, self._tracker.lengths = saved.running["returns"], saved.running["lengths"]

    @property
    def logs(self) -> dict[str, dict[str, np.ndarray]]:
        return {name: table.columns for name, table in self._tables.items()}

    @property
    def run(self) -> Run:
        """The run so far."""
        job, logs = self.job, self.logs
        head = job.config, self._env, job.seed, self.status, self.steps, self._seconds, self._device
        episodes = Episodes.of(logs["episodes"])
        return Run(
            *head,
            episodes,
            logs["metrics"],
            logs["evaluations"],
            logs["timing"],
            self.policy,
            self._best,
            job.out,
            RunRecord(
                self.description, self._outcome(episodes), functools.partial(self._checkpoint_at, self.steps)
            ),
        )

    def _outcome(self, episodes: Episodes) -> Outcome:
        return Outcome(
            self.status,
            self.steps,
            self._seconds,
            self._device,
            str(self.failure) if self.status == "failed" else None,
            len(episodes),
            self._reached,
            self._total_return,
            np.column_stack([self._tracker.returns, self._tracker.lengths]),
            self._best_since,
        )

    def open_folder(self, path: Path) -> None:
        self.folder = RunFolder(path, self.description, self.logs)
        if policy_steps(path / POLICY) > self.steps:  # the checkpoint fell behind it
            self.folder.set_aside(POLICY, self.steps)
        if not self._best:
            self.folder.set_aside(BEST, self.steps)

    @property
    def next_pause(self) -> int:
        """The step by which a chunk must end. It depends on steps alone, so that runs can be repeated."""
        options = self.job.options
        every = options.eval_every
        if not every and options.stop_at is not None:
            every = max(LOOK_EVERY, 2 ** self.steps.bit_length() // 64)
        return (self.steps // every + 1) * every if every else 2**62

    def add(self, trace: Trace) -> None:
        """Take in a chunk. If it is unsound, this raises and nothing changes."""
        job, pause = self.job, self.next_pause
        chunk = digest(trace, self.steps, self._tracker, job.options.log_info)
        self.steps, self.policy = chunk.steps, trace.policy
        self._seconds = time.perf_counter() - self._started
        timing = {"step": np.array([self.steps]), "seconds": np.array([round(self._seconds, 4)])}
        self._total_return += float(chunk.episodes["return"].sum())
        self._log({"episodes": chunk.episodes, "metrics": chunk.metrics, "timing": timing})
        if self.steps >= pause:
            score = self._evaluate() if job.options.eval_every else self._recent_return()
            if job.options.stop_at is not None and score >= job.options.stop_at:
                self.status, self._reached = "stopped", job.options.stop_at
        if self.status == "unfinished" and self.steps >= job.config.steps:
            self.status = "finished"
        if job.callback:
            try:
                with self._callers_generators.lent():
                    if _is_true(job.callback(self.run)) and self.status == "unfinished":
                        self.status = "stopped"
            except BaseException as error:  # even an exit: the chunk is whole, and can be saved
                self.failure = error

    def _log(self, rows: dict[str, Columns]) -> None:
        for name, columns in rows.items():
            self._tables[name].append(columns)
        if self.folder:
            self.folder.append(rows)

    def _recent_return(self) -> float:
        returns = self._tables["episodes"].columns["return"][-RECENT_EPISODES:]
        return float(returns.mean()) if len(returns) == RECENT_EPISODES else -np.inf

    def _evaluate(self) -> float:
        score = self._judge(self.policy)
        # Among equals the later wins, as it has had longer to settle.
        earlier = self._tables["evaluations"].columns
        if not earlier or score >= earlier["mean"][earlier["step"] > self._best_since].max(initial=-np.inf):
            self._best = self.policy
        self._log({"evaluations": {"step": np.array([self.steps]), "mean": np.array([score])}})
        return score

    def _checkpoint_at(self, steps: int) -> Checkpoint | None:
        state = self.state() if steps == self.steps and self.is_sound else None
        if state is None:
            return None
        return Checkpoint(
            self.description,
            self.policy.spaces.data,
            self.steps,
            self._seconds,
            self._reached,
            self.logs,
            state,
            {"returns": self._tracker.returns, "lengths": self._tracker.lengths},
            policy_tensors(self._best) if self._best else {},
            self._best_since,
        )

    def save(self) -> None:
        if self.folder and self.steps:
            self.folder.save(self._checkpoint_at(self.steps), self.run, self.logs)

    def result(self) -> Run:
        """The run once it has ended, with no hold on the collector or the environments."""
        run = self.run
        is_on_disk = self.folder is not None and self.failure is None
        checkpoint = self._checkpoint_at(self.steps) if self.job.keeps_state and not is_on_disk else None
        return dataclasses.replace(run, record=run.record._replace(checkpoint=lambda: checkpoint))


def _is_true(answer: Any) -> bool:
    """Only a flag counts, and not whatever a callback's last call happened to return."""
    is_flag = isinstance(answer, bool) or (getattr(answer, "dtype", None) == np.bool and answer.shape == ())
    return is_flag and bool(answer)
