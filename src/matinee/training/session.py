"""One run between its chunks: logging, evaluating, deciding when to stop, and saving."""

import dataclasses
import functools
import time
import warnings
from collections.abc import Callable

import numpy as np

from matinee.algorithms.learner import LOGGED
from matinee.config.options import SUCCESS
from matinee.envs.infos import InfoTally
from matinee.envs.source import Source
from matinee.errors import RunError
from matinee.policy.policy import Policy
from matinee.runtime import devices
from matinee.runtime.devices import Device
from matinee.storage.arrays import Arrays
from matinee.storage.checkpoint import Checkpoint
from matinee.storage.episodes import INFO, Episodes
from matinee.storage.files import BEST, POLICY
from matinee.storage.folder import RunFolder
from matinee.storage.logs import Outcome, Status
from matinee.storage.policy_file import policy_steps, weights_by_name, with_tensors
from matinee.storage.tables import TABLES, Columns, Table
from matinee.training import faults
from matinee.training.episodes import EpisodeTracker
from matinee.training.job import Job
from matinee.training.run import RECENT_EPISODES, Result, Run, RunRecord, plot, write_run
from matinee.training.trainer import Trace

Watch = Callable[[Run], None]  # sees a run after each chunk

# Steps between looks at the recent returns for `stop_at`, until that is under 1/64 of the run.
LOOK_EVERY = 1024


class Session:
    def __init__(
        self,
        job: Job,
        source: Source,
        device: Device,
        policy: Policy,
        evaluate: Callable[[int, Policy], float],
        state: Callable[[], Arrays | None],
        started: float,
    ) -> None:
        """`evaluate` takes a seed, and `state` gives the trainer's arrays as they are when it is called."""
        self.job, self.policy, self.description = job, policy, job.description
        self.status: Status = "unfinished"
        self.failure: BaseException | None = None
        self.steps = 0
        self._callers_generators, self._device = source.callers_generators, devices.describe(device)
        self._score, self._started = evaluate, started
        self._state: Callable[[], Arrays | None] | None = state  # None once it is no longer that of `steps`
        self._folder: RunFolder | None = None
        self._tables = {name: Table() for name in TABLES}
        self._tracker = EpisodeTracker(job.config.rollout_shape[1])
        self._tally = InfoTally(job.options.log_info, job.config.rollout_shape[1])
        self._best: Policy | None = None
        self._best_since = self._metrics_seen = 0
        self._reached: float | None = None
        self._seconds = self._total_return = 0.0

    def open(self, saved: Checkpoint | None, keeps_episodes: bool) -> None:
        """Go on from any checkpoint, and take over the run's folder."""
        if saved:
            self._restore(saved, keeps_episodes)
        if path := self.job.out:
            self._folder = RunFolder(path, self.description, self.logs)
            if policy_steps(path / POLICY) > self.steps:  # the checkpoint fell behind it
                self._folder.set_aside(POLICY, self.steps)
            if not self._best:
                self._folder.set_aside(BEST, self.steps)

    @property
    def goes_on(self) -> bool:
        return self.status == "unfinished" and not self.failure

    def _restore(self, saved: Checkpoint, keeps_episodes: bool) -> None:
        self.steps, self._seconds = saved.steps, saved.seconds
        self._started -= saved.seconds
        for name, columns in saved.logs.items():
            self._tables[name].append(columns)
        self._total_return = float(self.run.episodes.returns.sum())
        self._best_since = saved.best_since if saved.judged_alike(self.description) else saved.steps
        if saved.best and self._best_since == saved.best_since:
            self._best = Policy(*with_tensors(self.policy.weights, saved.best), self.policy.masked)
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
            for name, array in self._tallied.items():
                array[...] = saved.running[name]

    @property
    def _tallied(self) -> dict[str, np.ndarray]:
        """What `log_info` has summed up of a compiled environment's running episodes."""
        return self._tally.arrays if self.job.is_compiled and self.job.options.log_info else {}

    @property
    def logs(self) -> dict[str, dict[str, np.ndarray]]:
        return {name: table.columns for name, table in self._tables.items()}

    @property
    def run(self) -> Run:
        """The run so far."""
        job, logs = self.job, self.logs
        head = job.config, job.record, job.seed, self.status, self.steps, self._seconds, self._device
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
                self.description,
                self._outcome(episodes),
                functools.partial(self._checkpoint_at, self.steps),
                self._metrics_seen,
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

    @property
    def next_pause(self) -> int:
        """The step by which a chunk must end. It depends on steps alone, so that runs can be repeated."""
        options = self.job.options
        every = options.eval_every
        if not every and options.stop_at is not None:
            every = max(LOOK_EVERY, 2 ** self.steps.bit_length() // 64)
        return (self.steps // every + 1) * every if every else 2**62

    def add(self, trace: Trace, watch: Watch) -> None:
        """Take in a chunk. Whatever goes wrong in that becomes the run's failure."""
        try:
            self._add(trace)
            watch(self.run)
        except Exception as error:
            self.failure = error
            if self.policy is not trace.policy:  # the trainer has gone on into a chunk that was refused
                self._state = None

    def _add(self, trace: Trace) -> None:
        job, pause = self.job, self.next_pause
        steps = self.steps + np.cumsum(np.count_nonzero(trace.valid, axis=(1, 2)))  # after each rollout
        faults.check(trace, steps)
        episodes, metrics = self._episodes_in(trace), {"step": steps} | trace.metrics
        kept = metrics.pop(LOGGED, np.ones(len(steps))) > 0
        self.steps, self.policy = int(steps[-1]), trace.policy
        self._seconds = time.perf_counter() - self._started
        timing = {"step": np.array([self.steps]), "seconds": np.array([round(self._seconds, 4)])}
        self._total_return += float(episodes["return"].sum())
        metrics = {name: column[kept] for name, column in metrics.items()}
        self._metrics_seen = len(self._tables["metrics"].columns.get("step", ()))
        self._log({"episodes": episodes, "metrics": metrics, "timing": timing})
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

    def _episodes_in(self, trace: Trace) -> dict[str, np.ndarray]:
        rows = (column.reshape(-1, column.shape[-1]) for column in (trace.reward, trace.done, trace.valid))
        episodes = trace.episodes or self._tracker.add(self.steps, *rows)
        options, info = self.job.options, trace.info
        if trace.step_info is not None:
            values, done = (x.reshape(-1, *x.shape[2:]) for x in (trace.step_info, trace.done))
            counted = np.ones(done.shape[1], bool)
            info = np.concatenate(
                [self._tally.add(x, counted, ends) for x, ends in zip(values, done, strict=True)]
            )
        if info is not None:
            episodes |= {INFO + name: x for name, x in zip(options.log_info, info.T, strict=True)}
        success = np.full(len(episodes["step"]), np.nan) if trace.success is None else trace.success
        is_logged = INFO + SUCCESS[0] in self._tables["episodes"].columns
        if options.adds_success and (is_logged or not np.isnan(success).all()):
            episodes[INFO + SUCCESS[0]] = success
        return episodes

    def _log(self, rows: dict[str, Columns]) -> None:
        known = len(self._tables["episodes"].columns)
        for name, columns in rows.items():
            self._tables[name].append(columns)
        if self._folder:
            self._folder.append(rows)
            if 0 < known < len(self._tables["episodes"].columns):
                self._folder.rewrite("episodes", self.logs)

    def _recent_return(self) -> float:
        returns = self._tables["episodes"].columns["return"][-RECENT_EPISODES:]
        return float(returns.mean()) if len(returns) == RECENT_EPISODES else -np.inf

    def _evaluate(self) -> float:
        score = self._score(self.job.seed, self.policy)
        # Among equals the later wins, as it has had longer to settle.
        earlier = self._tables["evaluations"].columns
        if not earlier or score >= earlier["mean"][earlier["step"] > self._best_since].max(initial=-np.inf):
            self._best = self.policy
        self._log({"evaluations": {"step": np.array([self.steps]), "mean": np.array([score])}})
        return score

    def _checkpoint_at(self, steps: int) -> Checkpoint | None:
        state = self._state() if self._state and steps == self.steps else None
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
            {"returns": self._tracker.returns, "lengths": self._tracker.lengths, **self._tallied},
            weights_by_name(*self._best.weights) if self._best else {},
            self._best_since,
        )

    def save(self) -> None:
        if self._folder and self.steps:
            write_run(self.run, self._folder, self._checkpoint_at(self.steps))

    def end(self, cause: BaseException | None = None, state_is_lost: bool = False) -> Result:
        """Save the run, and give it, or else the error that ended it early, which then carries it."""
        if state_is_lost:
            self._state = None
        if self.status == "unfinished" or state_is_lost:
            self.failure = (
                self.failure or cause or KeyboardInterrupt()
            )  # nothing else ends it without a cause
        try:
            self.save()
        except RunError as error:
            if self.failure:
                self.failure.add_note(str(error))
            self.failure = self.failure or error
        if isinstance(self.failure, Exception):
            self.status = "failed"
        job, folder, run = self.job, self._folder, self._result()
        if folder:
            folder.close(run.outcome, None if job.is_in_a_sweep else functools.partial(plot, run))
            if not self.steps and not job.resumes:
                folder.abandon()
        if not self.failure:
            return run
        self.failure.run = run  # type: ignore[attr-defined]
        if run.steps and not job.is_in_a_sweep and not (folder and (folder.path / POLICY).exists()):
            self.failure.add_note(
                f"The run up to step {run.steps:,} is this error's .run, and .run.save(folder) keeps it. "
                "In a notebook, the error is sys.last_value."
            )
        return self.failure

    def _result(self) -> Run:
        """The run once it has ended, with no hold on the trainer or the environments."""
        is_on_disk = self._folder is not None and self.failure is None
        checkpoint = None if self.job.is_in_a_sweep or is_on_disk else self._checkpoint_at(self.steps)
        run, self._state = self.run, None
        return dataclasses.replace(run, record=run.record._replace(checkpoint=lambda: checkpoint))


def _is_true(answer: object) -> bool:
    """Only a flag counts, and not whatever a callback's last call happened to return."""
    is_flag = isinstance(answer, bool) or (getattr(answer, "dtype", None) == np.bool and not np.ndim(answer))  # type: ignore[arg-type]
    return is_flag and bool(answer)
