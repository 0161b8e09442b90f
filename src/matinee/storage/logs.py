"""What a run did, without its networks: all that a report needs, and safe to read from anyone's folder."""

import contextlib
import dataclasses
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from matinee.aliases import Json
from matinee.config.criterion import Criterion
from matinee.errors import UsageError
from matinee.storage.description import Description
from matinee.storage.episodes import Episodes
from matinee.storage.files import (
    CHECKPOINT,
    CONFIG,
    OUTCOME,
    PathLike,
    as_path,
    load_tensors,
    reading,
    write_text,
)
from matinee.storage.tables import read_csv

FINAL_SHARE = 0.1  # of a run, from which its final return is taken

Status = Literal["finished", "stopped", "unfinished", "failed"]  # stopped: by `stop_at` or a callback


class Outcome(NamedTuple):
    """How a run ended. While it is going, or if it was killed, its folder has none."""

    status: Status = "unfinished"
    steps: int = 0
    seconds: float = 0.0
    device: str = ""
    failure: str | None = None
    episodes: int = 0
    reached: float | None = None  # the `stop_at` that ended it
    total_return: float | None = None  # of the episodes, by which an altered log is noticed
    under_way: ArrayLike = ()  # a row for each unfinished episode, with its return and its length so far
    best_since: int = 0  # the step after which evaluations were made on the present environment
    solved_at: int | None = None  # the episode, by the environment's criterion

    def overdue(self, finished_lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The returns and lengths of the episodes under way that have outlasted all these.

        Shorter ones would bias a score. Without these it would miss a policy that has stopped failing.
        """
        returns, lengths = np.reshape(self.under_way, (-1, 2)).T
        late = lengths > (finished_lengths.max() if len(finished_lengths) else np.inf)
        return returns[late], lengths[late].astype(np.int64)

    def write(self, folder: Path) -> None:
        data = self._asdict()
        data["under_way"] = np.asarray(data.pop("under_way")).tolist()  # last, as it is long
        write_text(folder / OUTCOME, json.dumps(data, indent=2) + "\n")

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (file := folder / OUTCOME).exists():
            return cls()
        with reading(file, "run's outcome"):
            outcome = cls(**json.loads(file.read_bytes()))
            if outcome.status not in get_args(Status):
                raise ValueError(f"{outcome.status!r} is no status")
            under_way = np.array(outcome.under_way, np.float64).reshape(-1, 2)
            steps, seconds = int(outcome.steps), float(outcome.seconds)
            return outcome._replace(steps=steps, seconds=seconds, under_way=under_way)


@dataclasses.dataclass(frozen=True, eq=False)
class RunLog:
    algorithm: str
    env: str
    env_kwargs: Json
    settings: Json  # as resolved, without those that are None
    seed: int
    status: Status
    failure: str | None
    episodes: Episodes  # with any that were overdue when the run ended
    timing: dict[str, np.ndarray]  # "step" and "seconds", after each chunk
    env_content: str | None
    reward_threshold: float | None
    path: Path | None
    teacher_returns: tuple[float, ...] = ()  # with `demos`
    criterion: Criterion | None = None

    @classmethod
    def of(
        cls,
        run: Description,
        outcome: Outcome,
        episodes: Episodes,
        timing: dict[str, np.ndarray],
        path: Path | None,
    ) -> Self:
        env, timing = run.env, {"step": np.zeros(0, int), "seconds": np.zeros(0)} | timing
        settings = run.settings | ({"code": run.code[:6]} if run.code else {})
        settings |= run.start.labels if run.start else {}
        return cls(
            run.algorithm,
            env.name,
            dict(env.kwargs),
            settings,
            run.seed,
            outcome.status,
            outcome.failure,
            with_overdue(episodes, outcome),
            timing,
            env.content,
            env.reward_threshold,
            path,
            run.start.teacher_returns if run.start else (),
            env.criterion,
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        description, outcome = Description.read(folder), Outcome.read(folder)
        tables = read_run_logs(folder, outcome, ("episodes", "timing"))
        return cls.of(description, outcome, Episodes.of(tables["episodes"]), tables["timing"], folder)


def final_episodes(episodes: Episodes, steps: int) -> np.ndarray:
    """Which episodes ended in the last tenth of a run of so many steps, counted back from the last."""
    return np.asarray(episodes.step > episodes.step[-1:] - FINAL_SHARE * steps)


def with_overdue(episodes: Episodes, outcome: Outcome) -> Episodes:
    """The episodes, and as if they had ended with the run, those that have outlasted the final ones."""
    returns, lengths = outcome.overdue(episodes.length[final_episodes(episodes, outcome.steps)])
    if not len(returns):
        return episodes
    added = np.full_like(lengths, outcome.steps), returns, lengths, np.full_like(lengths, -1)
    columns = episodes.step, episodes.returns, episodes.length, episodes.env_index
    step, returns, length, env_index = map(np.append, columns, added, strict=False)
    info = {name: np.append(values, np.full(len(lengths), np.nan)) for name, values in episodes.info.items()}
    return Episodes(step, returns, length, env_index, info)


def read_run_logs(folder: Path, outcome: Outcome, names: Sequence[str]) -> dict[str, dict[str, np.ndarray]]:
    """Logs from their CSV files or, if a spreadsheet has altered those, from the checkpoint."""
    try:
        has_ended = (folder / OUTCOME).exists()
        tables = {name: read_csv(folder / f"{name}.csv", name, has_ended) for name in names}
        check_episodes(folder / "episodes.csv", tables["episodes"], outcome)
    except UsageError as error:
        with contextlib.suppress(UsageError, LookupError):
            _, data, tensors = load_tensors(folder / CHECKPOINT, "checkpoint")
            if data["steps"] >= outcome.steps:
                return {
                    table: {name: tensors[f"logs.{table}.{name}"] for name in data["logs"][table]}
                    for table in names
                }
        raise UsageError(f"{error} No checkpoint there holds the same log.") from error
    return tables


def check_episodes(file: Path, columns: dict[str, np.ndarray], outcome: Outcome) -> None:
    returns = columns.get("return", np.zeros(0))
    if outcome.steps and len(returns) != outcome.episodes:
        raise UsageError(f"{file} has {len(returns):,} episodes, but the run had {outcome.episodes:,}.")
    tolerance = 1e-9 * np.abs(returns).sum()
    if outcome.total_return is not None and abs(returns.sum() - outcome.total_return) > tolerance:
        raise UsageError(f"The returns in {file} are not those of the run: they were rounded or changed.")


def read_logs(paths: Iterable[PathLike]) -> list[RunLog]:
    """Each run in or below these folders, once."""
    folders: dict[Path, Path] = {}
    for path in paths:
        found = _run_folders(as_path("DIR", path))
        if not found:
            raise UsageError(f"There is no run in {path}.")
        folders |= {folder.resolve(): folder for folder in found}
    return [RunLog.read(folder) for folder in folders.values()]


def _run_folders(top: Path) -> list[Path]:
    found = []
    for folder, children, files in top.walk():
        children[:] = sorted(child for child in children if not child.startswith("."))
        # Other programs have a config.toml too.
        if CONFIG in files and {OUTCOME, "episodes.csv", ".lock"} & {*files}:
            found.append(folder)
    return found
