"""Training variants of one job, batch after batch, under one progress display."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from matinee.config.base import Config
from matinee.envs.source import Source
from matinee.errors import RunError, UsageError
from matinee.experiments.runners import Runner
from matinee.experiments.sweep_folder import SweepFolder
from matinee.experiments.tune.trials import Pruner, score
from matinee.training.job import Job
from matinee.training.progress import Show
from matinee.training.run import Result, Run, read_run


class TrialRunner:
    def __init__(self, start: Job, source: Source, runner: Runner) -> None:
        """It keeps nothing of `source` open, as a simulator may hold a port or a licence."""
        self.start, self.env = start, source.record
        self.evaluated = bool(start.options.eval_every)
        self._spaces, self._runner = source.spaces, runner
        self._own_count = source.count_for(start.config.num_envs)
        self._show: Show | None = None
        self._done = self._total = 0  # runs

    def show_on(self, show: Show, done: int, total: int) -> None:
        self._show, self._done, self._total = show, done, total

    def finish(self) -> None:
        self._done = self._total
        self._show_progress("done", 0)

    def config(self, settings: Mapping[str, Any]) -> Config:
        return self.start.config.replace(**settings).resolve(self._own_count)

    def seed(self, offset: int) -> int:
        return (self.start.seed + offset) % 2**32

    def train(
        self,
        wanted: Sequence[tuple[Mapping[str, Any], int]],
        folder: SweepFolder | None,
        doing: str,
        pruner: Pruner | None = None,
    ) -> list[Result]:
        """For each pair of settings and seed, a run or what ended it. `folder` may hold some already."""
        found = [self._find(settings, seed, folder, pruner) for settings, seed in wanted]
        jobs = [each for each in found if isinstance(each, Job)]
        self._done += len(found) - len(jobs)
        made = iter(self._runner.run(jobs, lambda steps, _: self._show_progress(doing, steps)))
        self._done += len(jobs)
        self._show_progress(doing, 0)
        return [self._scorable(next(made) if isinstance(each, Job) else each) for each in found]

    def _find(
        self, settings: Mapping[str, Any], seed: int, folder: SweepFolder | None, pruner: Pruner | None
    ) -> Job | Result:
        try:
            config, out = self.config(settings), None
            if folder:
                path, config = folder.place(config, self.env, self.start.options, (), self.start.start)
                out = path / f"seed-{seed}"
            job = self.start.with_config(config, self._spaces)
        except UsageError as error:  # values that are each allowed, but not together
            return error
        done = read_run(out, config, job.options) if out else None
        return done or dataclasses.replace(job, seed=seed, out=out, callback=pruner)

    def _scorable(self, result: Result) -> Result:
        if isinstance(result, KeyboardInterrupt):  # which says nothing about the settings
            raise result
        if isinstance(result, Run) and math.isnan(score(result, self.evaluated)):
            return RunError(f"No episode ended in {result.steps:,} steps, so there is no score. Raise steps.")
        return result

    def _show_progress(self, doing: str, steps: int) -> None:
        if self._show:
            budget = self.start.config.steps
            made = self._done * budget + steps
            self._show(made, lambda: f"{min(made / (self._total * budget), 1):.0%}  {doing}")
