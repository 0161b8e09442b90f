"""One run between its chunks: logging, evaluating, deciding when to stop, and saving."""

import time
import warnings
from collections.abc import Callable

import numpy as np

from matinee.envs.source import Source
from matinee.errors import RunError
from matinee.runs.checkpoint import Checkpoint
from matinee.runs.description import Description
from matinee.runs.folder import RunFolder
from matinee.runs.logs import Outcome, Status
from matinee.runs.policy_file import policy_tensors, with_tensors
from matinee.runs.run import RECENT_EPISODES, Job, Run
from matinee.runs.tables import TABLES, Columns, Table
from matinee.training.collector import Trace
from matinee.training.episodes import Episodes, EpisodeTracker
from matinee.training.loop import digest
from matinee.training.policy import Policy
from matinee.training.trees import Arrays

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
        self._reached: float | None = None
        self._seconds = 0.0

    def restore(self, saved: Checkpoint, keeps_episodes: bool) -> None:
        self.steps, self._seconds = saved.steps, saved.seconds
        self._started -= saved.seconds
        for name, columns in saved.logs.items():
            self._tables[name].append(columns)
        self._best = with_tensors(self.policy.weights, saved.best, self.policy.masked) if saved.best else None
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
        )

    @property
    def outcome(self) -> Outcome:
        failure = str(self.failure) if self.status == "failed" else None
        return Outcome(
            self.status,
            self.steps,
            self._seconds,
            self._device,
            failure,
            len(self.run.episodes),
            self._reached,
        )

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
        self._log({"episodes": chunk.episodes, "metrics": chunk.metrics, "timing": timing})
        if self.steps >= pause:
            score = self._evaluate() if job.options.eval_every else self._recent_return()
            if job.options.stop_at is not None and score >= job.options.stop_at:
                self.status, self._reached = "stopped", job.options.stop_at
        if self.status == "unfinished" and self.steps >= job.config.steps:
            self.status = "finished"
        if job.callback:
            with self._callers_generators.lent():
                if job.callback(self.run) and self.status == "unfinished":
                    self.status = "stopped"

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
        if score >= self._tables["evaluations"].columns.get("mean", np.zeros(0)).max(initial=-np.inf):
            self._best = self.policy
        self._log({"evaluations": {"step": np.array([self.steps]), "mean": np.array([score])}})
        return score

    def save(self, state: Arrays | None) -> None:
        """Write the policy, and a checkpoint if the collector's state is given."""
        if not self.folder or not self.steps:
            return
        checkpoint = None
        if state is not None:
            running = {"returns": self._tracker.returns, "lengths": self._tracker.lengths}
            best = policy_tensors(self._best) if self._best else {}
            numbers = self.steps, self._seconds, self._reached
            checkpoint = Checkpoint(
                self.description, self.policy.spaces.data, *numbers, self.logs, state, running, best
            )
        try:
            self.folder.save(checkpoint, self.run)
        except OSError as error:
            raise RunError(
                f"Could not save step {self.steps:,} in {self.job.out} ({error}). "
                "Any earlier checkpoint is whole."
            ) from error
