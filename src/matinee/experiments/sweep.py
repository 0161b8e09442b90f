"""Training every combination of some algorithms, environments and settings, with several seeds."""

import contextlib
import dataclasses
import itertools
import math
import numbers
import warnings
from collections.abc import Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, NamedTuple

from matinee.api import Preset, configure, kinds_of, read_options
from matinee.config.base import Config
from matinee.config.env_record import EnvRecord
from matinee.config.options import Options
from matinee.config.settings import COUNT, SEED, setting_named, settings_of_all
from matinee.envs.adapters.suites import suite_of
from matinee.envs.opening import backend_for, open_env
from matinee.envs.source import Backend, EnvLike, Source
from matinee.envs.wrapping import Wrapper, wrapped
from matinee.errors import UsageError
from matinee.experiments.runners import Executor, Runner
from matinee.experiments.sweep_folder import SweepFolder
from matinee.storage.description import Description
from matinee.storage.episodes import Episodes
from matinee.storage.files import CONFIG, PathLike, as_path
from matinee.storage.logs import Outcome, RunLog
from matinee.training.job import Job
from matinee.training.run import Run, read_run
from matinee.training.setup import check_job
from matinee.training.start import Demos, Init, Start

MAX_RUNS = 10_000

Algorithm = str | Config
Axes = dict[str, list[Any]]  # the values of each setting in a grid


class Failure(NamedTuple):
    """A run of a sweep that diverged, raised or crashed."""

    config: Config
    env: EnvRecord
    seed: int
    error: BaseException


@dataclasses.dataclass(frozen=True)
class Study:
    """A sweep's runs in order: by environment, algorithm, the grid's combination, and seed."""

    grid: dict[str, list[Any]]
    runs: list[Run]  # without those that failed
    failures: list[Failure]
    logs: list[RunLog]  # of all, which is what a report reads

    def __repr__(self) -> str:
        failed = f", and {len(self.failures)} that failed" if self.failures else ""
        return f"Study of {len(self.runs)} runs{failed}"

    def _repr_html_(self) -> str:
        from matinee.experiments.report import report  # which imports this module

        return report(self)._repr_html_()


def sweep(
    algorithm: Algorithm | Sequence[Algorithm],
    env: EnvLike | Sequence[EnvLike],
    *,
    grid: Mapping[str, Iterable[Any]] | None = None,
    seeds: int | Iterable[int] = 5,
    steps: int | None = None,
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
) -> Study:
    """Train each combination of `grid` with each seed. A count of seeds means 0, 1, 2, ...

    Each run is the one that `train` gives. A field of the grid applies to the algorithms that have it.
    `out` gets a folder for each run, and a later call does only what is missing there. A run that fails
    is warned of and listed in `failures`. `parallel` limits how many go at once. `options` are `train`'s.
    """
    algorithms, envs = (
        _one_or_more("algorithm", algorithm),
        [wrapped(each, wrappers) for each in _one_or_more("env", env)],
    )
    axes, seed_list = _axes(grid, algorithms), _seeds(seeds)
    count = math.prod(map(len, [algorithms, envs, seed_list, *axes.values()]))
    if count > MAX_RUNS:
        raise UsageError(f"This sweep has {count:,} runs, and the most is {MAX_RUNS:,}.")
    if steps is not None and "steps" in axes:
        raise UsageError("Give steps as an argument or in the grid, not both.")
    chosen = read_options(algorithms[0], options, "grid", "seeds", "out")
    runner = Runner(executor, address, parallel, verbose)
    folder = None if out is None else SweepFolder(as_path("out", out).absolute())
    jobs: list[Job] = []
    for each in envs:
        opened_by = backend_for(each, env_kwargs, backend, chosen.actors)
        with open_env(each, env_kwargs, opened_by, chosen.workers, chosen.log_info) as source:
            source.looks_in_worker = parallel != 1
            content = source.identify(each)
            if earlier := [job.record.name for job in jobs if job.record.content == content]:
                raise UsageError(
                    f"One environment is listed twice, as {earlier[0]} and {source.record.name}, "
                    "and would count one run as two."
                )
            if folder:
                folder.adopts(source)
            start = Start.of(init, demos, source)
            for config in _configs(algorithms, axes, steps, each, source, start):
                path = None
                if folder:
                    path, config = folder.place(config, source.record, chosen, _varied(axes), start)
                job = sweep_job(config, each, source, chosen, path, start)
                for seed in seed_list:
                    out = path / f"seed-{seed}" if path else None
                    jobs.append(_with_stored_config(dataclasses.replace(job, seed=seed, out=out)))
    with folder.writing() if folder else contextlib.nullcontext():
        found = [read_run(job.out, job.config, chosen) if job.out else None for job in jobs]
        made = iter(runner.run([job for job, run in zip(jobs, found, strict=True) if not run]))
    return _study(axes, jobs, [run or next(made) for run in found])


def sweep_job(
    config: Config, env: EnvLike, source: Source, options: Options, out: Path | None, start: Start | None
) -> Job:
    """A checked job, whose runs need not each look at the environment's copies again."""
    copies = source.copies if config.num_envs != 1 else None
    job = Job.of(config, env, source, options, start)
    job = dataclasses.replace(job, out=out, resumes=True, is_in_a_sweep=True, copies=copies)
    check_job(job)
    return job


def _with_stored_config(job: Job) -> Job:
    """A run that was extended or changed by `resume` is taken as it now is, and so reported apart."""
    if not job.out or not (job.out / CONFIG).exists():
        return job
    try:
        stored = Description.read(job.out)
        torso = job.config.network if callable(job.config.network) else None
        config = stored.config(job.out, job.config, torso)
    except UsageError:  # it fails alone, when its turn comes
        return job
    if stored.env.content not in (None, job.record.content):
        raise UsageError(f"{job.out} was resumed on another environment. Move it out of the sweep's folder.")
    if config == job.config:
        return job
    message = f"{job.out} was resumed with other settings or steps, and is reported with those."
    warnings.warn(message, stacklevel=3)
    return job.with_config(config)


def _listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise UsageError(f"{name} must be a list of values, not {values!r}.")
    listed = list(itertools.islice(values, MAX_RUNS + 1))
    if not 0 < len(listed) <= MAX_RUNS:
        size = f", not {len(values):,}" if isinstance(values, Sized) else ""
        raise UsageError(f"{name} must have from 1 to {MAX_RUNS:,} values{size}.")
    return listed


def _one_or_more(name: str, given: Any) -> list[Any]:
    return _listed(name, given) if isinstance(given, list | tuple) and not suite_of(given) else [given]


def _seeds(seeds: int | Iterable[int]) -> list[int]:
    chosen = range(COUNT.check("seeds", seeds)) if isinstance(seeds, numbers.Number) else seeds
    listed = [SEED.check("each seed", seed) for seed in _listed("seeds", chosen)]
    if len(set(listed)) < len(listed):
        raise UsageError("A seed is listed twice, and would count one run as two.")
    return listed


def _axes(grid: Mapping[str, Iterable[Any]] | None, algorithms: Sequence[Algorithm]) -> Axes:
    if not isinstance(grid, Mapping | None):
        raise UsageError(f"grid must be a dictionary such as {{'lam': [0.9, 1]}}, not {grid!r}.")
    for name in grid or {}:
        setting_named(name, *(kind for algorithm in algorithms for kind in kinds_of(algorithm)))
    return {name: _listed(f"grid[{name!r}]", values) for name, values in (grid or {}).items()}


def _varied(axes: Axes) -> list[str]:
    return [name for name, values in axes.items() if len(values) > 1]


def _configs(
    algorithms: Sequence[Algorithm],
    axes: Axes,
    steps: int | None,
    env: EnvLike,
    source: Source,
    start: Start | None,
) -> list[Config]:
    configs = []
    for algorithm in algorithms:
        own = {name: values for name, values in axes.items() if name in settings_of_all(*kinds_of(algorithm))}
        for values in itertools.product(*own.values()):
            changes = dict(zip(own, values, strict=True))
            if isinstance(algorithm, Config):
                config = algorithm.with_budget(changes.get("steps", steps)).replace(**changes)
                configs.append(configure(config, env, source, None))
            else:
                configs.append(configure(Preset(algorithm, changes), env, source, steps, start))
    if len(set(configs)) < len(configs):
        raise UsageError("An algorithm or a value is listed twice, and would count one run as two.")
    return configs


def _study(axes: Axes, jobs: Sequence[Job], results: Sequence[Run | BaseException]) -> Study:
    runs, failures, logs = [], [], []
    for job, result in zip(jobs, results, strict=True):
        if isinstance(result, Run):
            runs.append(result)
            logs.append(result.log)
            continue
        failures.append(Failure(job.config, job.record, job.seed, result))
        outcome = Outcome("failed", failure=str(result))
        logs.append(RunLog.of(job.description, outcome, Episodes.of({}), {}, job.out))
    if not runs:
        raise failures[0].error
    for config, env, seed, error in failures:
        varied = [f"{name}={getattr(config, name)}" for name in _varied(axes) if name in vars(config)]
        label = ", ".join([f"{type(config).__name__} on {env.name}", *varied, f"seed {seed}"])
        warnings.warn(f"{label} failed. {error}", stacklevel=3)
    return Study(axes, runs, failures, logs)
