"""`train` and `load`: driving the loop, and handing each chunk to the run folder and the display."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from matinee.config.base import Config, field_hint
from matinee.config.settings import SEED, settings_of
from matinee.envs.presets import preset
from matinee.envs.source import Backend, EnvLike, Source, open_env
from matinee.errors import UsageError
from matinee.runs.folder import POLICY, PathLike, RunFolder, as_path, refuse_occupied
from matinee.runs.policy_file import load_policy
from matinee.runs.progress import progress
from matinee.runs.run import Run, join_metrics
from matinee.training.episodes import Episodes
from matinee.training.loop import Chunk, chunks, make_collector
from matinee.training.policy import Policy


def train(
    algorithm: str | Config,
    env: EnvLike,
    *,
    steps: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    verbose: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    backend: Backend = "auto",
    **misplaced: object,
) -> Run:
    """Train an algorithm, given as a config or by name, on an environment.

    A name means `preset(name, env)`. `steps` overrides the config's budget. Files are written only
    to `out`, which must not hold a run already, and progress is shown only if `verbose`.
    """
    seed = SEED.check("seed", seed)
    folder = None if out is None else as_path("out", out)
    if folder:
        refuse_occupied(folder)
    with open_env(env, env_kwargs, backend) as source:
        config = configure(algorithm, env, source, steps, misplaced).resolve(source.own_count)
        with progress(config.steps, verbose) as display:
            return execute(config, source, seed, folder, display.watcher())


def configure(
    algorithm: str | Config, env: EnvLike, source: Source, steps: int | None, misplaced: Mapping[str, object]
) -> Config:
    """The config that the arguments of `train` or `sweep` ask for."""
    # A function may make a vector environment, whose count is as fixed as that of one given ready-made.
    made = source.first if source.own_count and not isinstance(env, str) else env
    config = algorithm if isinstance(algorithm, Config) else preset(algorithm, made)
    fields, owner = settings_of(type(config)), type(config).__name__
    for name in misplaced:
        if name in fields:
            raise UsageError(f"{name} is a setting of the algorithm. Pass {owner}({name}=...) or a preset.")
        known = [*fields, "seed", "out", "verbose", "env_kwargs", "backend"]
        raise UsageError(f"There is no argument {name!r}.{field_hint(name, known)}")
    return config if steps is None else config.replace(steps=steps)


def execute(
    config: Config,
    source: Source,
    seed: int,
    out: Path | None,
    watch: Callable[[Chunk], None],
    lane: int = 0,
) -> Run:
    """Run a resolved config. If it fails or is interrupted, its folder keeps the last sound policy."""
    started = time.perf_counter()
    collector = make_collector(config, source, seed, lane)
    folder = RunFolder(out, config, source.record, seed) if out else None
    episodes, metrics, last = [], [], None
    try:
        for last in chunks(collector):
            episodes.append(last.episodes)
            metrics.append(last.metrics)
            if folder:
                folder.add(last)
            watch(last)
    finally:
        if last is not None and metrics:
            seconds = time.perf_counter() - started
            logs = Episodes.join(episodes), join_metrics(metrics)
            run = Run(config, source.record, seed, last.steps, seconds, *logs, last.policy, out)
            if folder:
                folder.finish(run)
        elif folder:
            folder.abandon()
    return run


def load(path: PathLike, *, network: Callable[..., Any] | None = None) -> Policy:
    """The policy in a run folder or a policy file. `network` names your own torso again, if it had one."""
    file = as_path("path", path)
    if file.is_dir():
        file /= POLICY
    if not file.is_file():
        raise UsageError(f"There is no policy at {file}.")
    return load_policy(file, network)
