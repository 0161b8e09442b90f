"""Searching for better settings in rounds of trials, and checking the winner on fresh seeds."""

import contextlib
import dataclasses
import itertools
import math
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from matinee.aliases import Json
from matinee.api import Preset, configure, read_options
from matinee.config.base import Config
from matinee.config.settings import SEED, Setting
from matinee.envs.opening import backend_for, open_env
from matinee.envs.source import Backend, EnvLike
from matinee.envs.wrapping import Wrapper, wrapped
from matinee.errors import Diverged, RunError, UsageError, import_extra
from matinee.experiments import format_1
from matinee.experiments.runners import Executor, Runner
from matinee.experiments.sweep import MAX_RUNS, sweep_job
from matinee.experiments.sweep_folder import SHAPING, SweepFolder
from matinee.experiments.tune.folder import WINNER, TuneFolder
from matinee.experiments.tune.search_spaces import SearchSpace, search_space
from matinee.experiments.tune.trial_runner import TrialRunner
from matinee.experiments.tune.trials import Pruner, Trial, best_of, propose, score
from matinee.experiments.tune.tuning import Checked, Tuning
from matinee.storage.description import Description
from matinee.storage.files import CHECKPOINT, PathLike, as_path, write_text
from matinee.training.progress import showing
from matinee.training.run import Run
from matinee.training.start import Demos, Init, Start

RUNS = Setting(low=1, high=MAX_RUNS, type=int)


def tune(
    algorithm: str | Config | Preset,
    env: EnvLike,
    *,
    trials: int = 40,
    search: Mapping[str, Any] | None = None,
    only: Sequence[str] | None = None,
    keep: Sequence[str] = (),
    seeds: int = 10,
    seed: int = 0,
    steps: int | None = None,
    prune: bool = True,
    round_size: int = 8,
    out: PathLike | None = None,
    verbose: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    init: Init | None = None,
    demos: Demos = None,
    backend: Backend = "auto",
    executor: Executor = "auto",
    address: str | None = None,
    parallel: int | None = None,
    **options: Any,
) -> Tuning:
    """Search for settings that beat the given ones, and compare the best with them on `seeds` fresh seeds.

    The given settings are the first trial. The others vary the algorithm's usual search space, which `only`
    and `keep` narrow by name. `search` adds to it or overrides it, with a range `(low, high)` or a list of
    choices for each setting. With `out`, a later call goes on until there are `trials` in all. `round_size`
    trials are proposed and trained together. The other arguments are `sweep`'s.
    """
    trials, seeds = RUNS.check("trials", trials), RUNS.check("seeds", seeds)
    seed, round_size = SEED.check("seed", seed), RUNS.check("round_size", round_size)
    chosen, runner = read_options(algorithm, options), Runner(executor, address, parallel)
    if chosen.stop_at is not None:
        raise UsageError("stop_at does not suit a search, which compares trials at one budget.")
    import_extra("optuna", "tune")
    env = wrapped(env, wrappers)
    backend = backend_for(env, env_kwargs, backend, chosen.actors)
    with open_env(env, env_kwargs, backend, chosen.workers, chosen.log_info) as source:
        source.looks_in_worker = parallel != 1
        warm = Start.of(init, demos, source)
        start = configure(algorithm, env, source, steps, warm)
        if (chosen.eval_every or 0) > start.steps:
            raise UsageError(f"eval_every is above the budget, {start.steps:,}, so no trial would be scored.")
        space, folder = search_space(start, source.spaces, search, only, keep), None
        path = None if out is None else as_path("out", out).absolute()
        content = identity = source.identify(env)
        checks = SweepFolder(path / "check") if path else None
        if checks and checks.adopts(source):  # a search of format 1 goes on as it began
            start, identity = format_1.old_config(start), format_1.old_identity(source.record)
        job = dataclasses.replace(sweep_job(start, env, source, chosen, path, warm), seed=seed)
        trainer = TrialRunner(job, source, runner)
        if path and checks:
            described = Description.of(start, source.record, seed, chosen)
            request: Json = {"algorithm": start.name, "the environment": identity, "seed": seed}
            request |= described.settings | ({"init and demos": warm.record.content} if warm else {})
            request |= {"your network's or learner's code": described.code} if identity == content else {}
            request |= {name: getattr(chosen, name) for name in SHAPING} | {"prune": bool(prune)}
            request |= {f"the search of {name}": str(values) for name, values in space.items()}
            folder = TuneFolder(path, checks, start, request)
    with contextlib.ExitStack() as stack:
        history = stack.enter_context(folder.writing()) if folder else []
        if verbose:
            print("Searching", *(f"{name}={values}" for name, values in space.items()), file=sys.stderr)
            advice = "A value given for one of these is only its start. --keep or keep= holds it."
            print(advice, file=sys.stderr)
            total = max(trials, len(history)) + 2 * seeds
            trainer.show_on(stack.enter_context(showing(total * start.steps)), len(history), total)
        work = _Search(trainer, space, folder, round_size, history)
        while len(history) < trials:
            work.next_round(trials, prune)
        return work.conclude(seeds)


@dataclasses.dataclass(frozen=True)
class _Search:
    trainer: TrialRunner
    space: SearchSpace
    folder: TuneFolder | None
    round_size: int
    history: list[Trial]

    def next_round(self, trials: int, prune: bool) -> None:
        """A round depends on whole earlier rounds alone, so it is the same however often it is begun."""
        trainer, done, best = self.trainer, len(self.history), best_of(self.history)
        first = done - done % self.round_size
        earlier, end = self.history[:first], min(first + self.round_size, trials)
        given: list[dict[str, Any]] = [] if first else [{}]
        count = end - first - len(given)
        given += propose(self.space, trainer.start.config, earlier, count, trainer.start.seed)
        wanted = [(given[number - first], trainer.seed(number)) for number in range(done, end)]
        pruner = Pruner.after(earlier if prune else [], trainer.evaluated)
        doing = f"trials {done + 1}-{end} of {trials}" + (f"  best score {best.score:.5g}" if best else "")
        results = trainer.train(wanted, self.folder.running if self.folder else None, doing, pruner)
        # This is more likely a broken environment than bad settings, and must not use up the trials.
        if (len(results) > 1 or not best) and not any(isinstance(each, Run | Diverged) for each in results):
            raise next(each for each in results if isinstance(each, BaseException))
        for number, ((settings, seed), result) in enumerate(zip(wanted, results, strict=True), done):
            self.history.append(Trial(number, seed, settings, **pruner.ending(result)))
            if not isinstance(result, Run | Diverged):
                warnings.warn(f"Trial {number} failed. {result}", stacklevel=3)
        if self.folder:
            self.folder.record(self.history)

    def conclude(self, count: int) -> Tuning:
        trainer, best = self.trainer, best_of(self.history)
        if not best:
            raise RunError(f"Every trial failed. The last: {self.history[-1].failure}")
        seeds = [trainer.seed(MAX_RUNS + offset) for offset in range(count)]  # beyond any trial's
        start = self._check(self.history[0], seeds, "the start on fresh seeds")
        if trainer.config(best.settings) == start.config:
            winner = dataclasses.replace(start, trial=best)
        else:
            winner = self._check(best, seeds, "the winner on fresh seeds")
        trainer.finish()
        file = self.folder.path / WINNER if self.folder else None
        if file:  # with a fresh seed, as the trial's own was picked for its luck
            description = Description.of(winner.config, trainer.env, seeds[0], trainer.start.options)
            write_text(file, description.toml())
        return Tuning(self.space, self.history, start, winner, file)

    def _check(self, trial: Trial, seeds: Sequence[int], doing: str) -> Checked:
        scores, runs = dict.fromkeys(seeds, -math.inf), []
        for batch in itertools.batched(seeds, self.round_size, strict=False):  # to limit checkpoints on disk
            wanted = [(trial.settings, seed) for seed in batch]
            results = self.trainer.train(wanted, self.folder.check if self.folder else None, doing)
            for seed, result in zip(batch, results, strict=True):
                if isinstance(result, Run):
                    runs.append(result)
                    scores[seed] = score(result, self.trainer.evaluated)
                    if result.out:
                        (result.out / CHECKPOINT).unlink(missing_ok=True)
                elif not isinstance(result, Diverged):
                    warnings.warn(f"Trial {trial.number} failed on the seed {seed}. {result}", stacklevel=4)
        return Checked(trial, self.trainer.config(trial.settings), scores, runs)
