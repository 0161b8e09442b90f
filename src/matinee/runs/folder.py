"""The run folder. docs/runs.md describes its files."""

import csv
import itertools
import os
import platform
import re
import shlex
import time
import tomllib
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomlkit

from matinee.config.base import Config
from matinee.envs.source import EnvRecord
from matinee.errors import UsageError
from matinee.runs.plots import plot_run
from matinee.runs.policy_file import save_policy
from matinee.runs.run import Run
from matinee.training.loop import Chunk
from matinee.version import __version__

FORMAT_VERSION = 1
CONFIG, EPISODES, METRICS = "config.toml", "episodes.csv", "metrics.csv"
POLICY, CURVE = "policy.safetensors", "curve.png"
SAVE_EVERY_SECONDS = 10

PathLike = str | os.PathLike[str]


def as_path(name: str, path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or path == "":
        raise UsageError(f"{name} must be a path, not {path!r}.")
    return Path(path).expanduser()


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the folder {path}: {error.strerror}.") from error


def refuse_occupied(path: Path) -> None:
    for name in (CONFIG, EPISODES, METRICS, POLICY, CURVE):
        if os.path.lexists(path / name):
            raise UsageError(f"{path} already holds a run (it has {name}). Choose another folder.")


def new_folder(parent: Path, label: str) -> Path:
    """Make the first of `label-1`, `label-2`, ... that nobody has taken."""
    make_folder(parent)
    stem = re.sub(r"[^\w.-]+", "-", label)[:100]
    for number in itertools.count(1):
        try:
            (path := parent / f"{stem}-{number}").mkdir()
        except FileExistsError:
            continue
        return path
    raise AssertionError


class RunFolder:
    """Logs each chunk as it comes, and keeps a recent policy, so that even a killed run leaves both."""

    def __init__(self, path: Path, config: Config, env: EnvRecord, seed: int) -> None:
        self.path = path
        self._saved = time.monotonic()
        make_folder(path)
        refuse_occupied(path)
        text = _describe(config, env, seed)
        try:
            with (path / CONFIG).open("x", encoding="utf-8") as file:  # "x": only one process gets it
                file.write(text)
        except OSError as error:
            raise UsageError(f"Cannot write {path / CONFIG}: {error.strerror}.") from error

    def add(self, chunk: Chunk) -> None:
        episodes = chunk.episodes
        columns = (episodes.step, episodes.returns, episodes.length, episodes.env_index)
        self._append(EPISODES, ("step", "return", "length", "env_index"), columns)
        self._append(METRICS, chunk.metrics, chunk.metrics.values())
        if time.monotonic() - self._saved > SAVE_EVERY_SECONDS:
            save_policy(chunk.policy, self.path / POLICY)
            self._saved = time.monotonic()

    def _append(self, name: str, header: Iterable[str], columns: Iterable[Any]) -> None:
        with (self.path / name).open("a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            if file.tell() == 0:
                writer.writerow(header)
            writer.writerows(zip(*(column.astype(str).tolist() for column in columns), strict=True))

    def finish(self, run: Run) -> None:
        save_policy(run.policy, self.path / POLICY)
        plot_run(run, self.path / CURVE)

    def abandon(self) -> None:
        """Free the folder of a run that never took a step, so that it can be tried again."""
        (self.path / CONFIG).unlink(missing_ok=True)


def _describe(config: Config, env: EnvRecord, seed: int) -> str:
    settings = {name: value for name, value in vars(config).items() if value is not None}
    if callable(config.network):
        settings["network"] = "custom"
    stored = {name: value for name, value in env.kwargs.items() if _is_plain(value)}
    libraries = ("jax", "jaxlib", "equinox", "optax", "gymnasium", "numpy")
    return tomlkit.dumps(
        {
            "format_version": FORMAT_VERSION,
            "algorithm": config.name,
            "seed": seed,
            "env": {
                "name": env.name,
                "backend": "compiled" if env.compiled else "gymnasium",
                "registered": env.registered,
                "unstored_kwargs": sorted(env.kwargs.keys() - stored.keys()),
                "kwargs": stored,
            },
            "settings": settings,
            "versions": {"matinee": __version__, "python": platform.python_version()}
            | {library: version(library) for library in libraries},
        }
    )


def _is_plain(value: Any) -> bool:
    """Whether TOML can hold the value."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float)


def trained_env(path: Path, named: str | None, given: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The environment to test a run in, `named` or its own, and its arguments: `given` over the run's."""
    file = (path if path.is_dir() else path.parent) / CONFIG
    if named and not file.exists():
        return named, given
    try:
        env = tomllib.loads(file.read_text(encoding="utf-8-sig"))["env"]
        name, kwargs, registered = str(env["name"]), dict(env["kwargs"]), env["registered"]
        missing = set(env["unstored_kwargs"])
    except FileNotFoundError:
        raise UsageError(f"There is no {file} to say which environment to use. Name it with --env.") from None
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise UsageError(f"{file} is damaged ({type(error).__name__}: {error}).") from error
    if not named and (not registered or ":" in name):
        command = shlex.join(["matinee", "eval", str(path), "--env", name if ":" in name else "ENV"])
        raise UsageError(
            f"This run's environment, {name}, is your own code, which Matinee never runs on a file's word. "
            f"Name it again: {command}"
        )
    if named and _last_name(named) != _last_name(name):
        return named, given
    if missing := missing - given.keys():
        raise UsageError(
            f"The run's {CONFIG} could not hold the environment's arguments {', '.join(sorted(missing))}. "
            "Give them with --env-kwargs, or evaluate from Python."
        )
    return named or name, kwargs | given


def _last_name(env: str) -> str:
    """What `Plant`, `plant.py:Plant` and `./plant.py:Plant` have in common."""
    return env.rpartition(":")[2]
