"""Training every combination of some settings, with several seeds."""

import dataclasses
import itertools
import math
import numbers
import os
import threading
from collections.abc import Iterable, Mapping, Sequence, Sized
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from matinee.api import configure, execute
from matinee.config.base import Config
from matinee.config.settings import COUNT, SEED
from matinee.envs.source import Backend, EnvLike, open_env
from matinee.errors import RunError, UsageError
from matinee.runs.folder import PathLike, as_path, refuse_occupied
from matinee.runs.progress import progress
from matinee.runs.run import Run
from matinee.training.loop import Chunk

MAX_RUNS = 10_000


@dataclasses.dataclass(frozen=True)
class Study:
    """The runs of a sweep: the grid's combinations in order, and all seeds for each."""

    grid: dict[str, list[Any]]
    runs: list[Run]

    def by_setting(self) -> dict[tuple[Any, ...], list[Run]]:
        """The runs of each combination, keyed by its values in the order of the grid's fields."""
        groups: dict[tuple[Any, ...], list[Run]] = {}
        for run in self.runs:
            groups.setdefault(tuple(getattr(run.config, name) for name in self.grid), []).append(run)
        return groups


def sweep(
    algorithm: str | Config,
    env: EnvLike,
    *,
    grid: Mapping[str, Iterable[Any]] | None = None,
    seeds: int | Iterable[int] = 3,
    steps: int | None = None,
    out: PathLike | None = None,
    verbose: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    backend: Backend = "auto",
    **misplaced: object,
) -> Study:
    """Train each combination of `grid` with each seed. A count of seeds means 0, 1, 2, ...

    Each run is the one that `train` gives. With a compiled environment they share all cores, and runs
    that differ only in floats share one compilation. `out` gets a numbered folder for each run.
    """
    if not isinstance(grid, Mapping | None):
        raise UsageError(f"grid must be a dictionary such as {{'lam': [0.9, 1]}}, not {grid!r}.")
    axes = {name: _listed(f"grid[{name!r}]", values) for name, values in (grid or {}).items()}
    chosen = range(COUNT.check("seeds", seeds)) if isinstance(seeds, numbers.Number) else seeds
    seed_list = [SEED.check("each seed", seed) for seed in _listed("seeds", chosen)]
    count = math.prod(map(len, axes.values())) * len(seed_list)
    if count > MAX_RUNS:
        raise UsageError(f"This sweep has {count:,} runs, and the most is {MAX_RUNS:,}.")
    with open_env(env, env_kwargs, backend) as source:
        base = configure(algorithm, env, source, steps, misplaced)
        configs = [
            base.replace(**dict(zip(axes, values, strict=True))).resolve(source.own_count)
            for values in itertools.product(*axes.values())
        ]
    jobs = list(itertools.product(configs, seed_list))
    if len(set(jobs)) < count:
        raise UsageError("A seed or a value is listed twice, and would count one run as two.")
    return Study(axes, run_all(jobs, env, out=out, verbose=verbose, env_kwargs=env_kwargs, backend=backend))


def run_all(
    jobs: Sequence[tuple[Config, int]],
    env: EnvLike,
    *,
    out: PathLike | None = None,
    verbose: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    backend: Backend = "auto",
) -> list[Run]:
    """Train each resolved config with its seed, behind one progress display."""
    folders = [None if out is None else as_path("out", out) / f"{index:03}" for index in range(len(jobs))]
    for folder in filter(None, folders):
        refuse_occupied(folder.parent)
        refuse_occupied(folder)
    with open_env(env, env_kwargs, backend) as source:
        # Python environments in threads would only fight over the interpreter.
        threads = min(_cores(), len(jobs)) if source.record.compiled else 1
    stopping, worker, lanes = threading.Event(), threading.local(), itertools.count()
    with progress(sum(config.steps for config, _ in jobs), verbose) as display:

        def run(job: tuple[Config, int], folder: Path | None) -> Run:
            (config, seed), show = job, display.watcher()

            def watch(chunk: Chunk) -> None:
                show(chunk)
                if stopping.is_set():
                    raise CancelledError

            with open_env(env, env_kwargs, backend) as source:
                try:
                    return execute(config, source, seed, folder, watch, getattr(worker, "lane", 0))
                except RunError as error:
                    error.add_note(f"That was the run with seed {seed} of {config}.")
                    raise

        if threads == 1:
            return list(map(run, jobs, folders))
        with ThreadPoolExecutor(threads, initializer=lambda: setattr(worker, "lane", next(lanes))) as pool:
            try:
                return list(pool.map(run, jobs, folders))
            finally:
                stopping.set()


def _listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise UsageError(f"{name} must be a list of values, not {values!r}.")
    listed = list(itertools.islice(values, MAX_RUNS + 1))
    if not 0 < len(listed) <= MAX_RUNS:
        size = f", not {len(values):,}" if isinstance(values, Sized) else ""
        raise UsageError(f"{name} must have from 1 to {MAX_RUNS:,} values{size}.")
    return listed


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
