"""The run folder. docs/files.md describes its files."""

import contextlib
import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import filelock

from matinee.errors import RunError, UsageError
from matinee.storage.checkpoint import Checkpoint
from matinee.storage.description import Description
from matinee.storage.files import BEST, CHECKPOINT, CONFIG, CURVE, OUTCOME, POLICY, make_folder, write_text
from matinee.storage.logs import Outcome
from matinee.storage.policy_file import StoredPolicy, save_policy
from matinee.storage.tables import TABLES, Columns, as_csv
from matinee.storage.tensorboard import TensorBoard

LOCK = ".lock"
LOCK_SECONDS = 1  # long enough for the workers of a killed sweep to notice, and let go
FILES = (CONFIG, CHECKPOINT, POLICY, BEST, OUTCOME, CURVE, *(f"{name}.csv" for name in TABLES))


def refuse_occupied(path: Path, *others: str) -> None:
    for name in (*FILES, *others):
        if os.path.lexists(path / name):
            raise UsageError(
                f"{path} already holds a run (it has {name}). Resume it, or choose another folder."
            )


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other writers out of a folder. The system lets go if the process dies."""
    make_folder(path)
    lock = filelock.FileLock(path / LOCK)
    try:
        lock.acquire(LOCK_SECONDS)
    except filelock.Timeout:
        raise UsageError(f"{path} is in use by another process.") from None
    except OSError as error:
        raise UsageError(f"Cannot write in {path}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def last_checkpoint(path: Path) -> Checkpoint | None:
    """None means that the run ended before its first, and so starts again."""
    if (path / CHECKPOINT).exists():
        return Checkpoint.load(path / CHECKPOINT)
    if (path / POLICY).exists() and Outcome.read(path).status in ("finished", "stopped"):
        raise UsageError(f"{path} has a policy but no {CHECKPOINT}, so training cannot go on from it.")
    return None


class RunFolder:
    """Writes a run's files. All but config.toml can be made again from the checkpoint.

    Each file's failure is its own, and only that of a policy or the checkpoint is an error.
    """

    def __init__(self, path: Path, description: Description, logs: Mapping[str, Columns]) -> None:
        """Take over a locked folder, and set its logs back to `logs`."""
        self.path = path
        self._board: TensorBoard | None = None
        self._behind = set(logs)  # the logs whose files lack rows
        self._warned: set[str] = set()
        try:
            write_text(path / CONFIG, description.toml())
            (path / OUTCOME).unlink(missing_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot write in {path}: {error.strerror or error}.") from error
        self._catch_up(logs)
        if description.options["tensorboard"]:
            with self._optional("tensorboard"):
                self._board = TensorBoard(path / "tensorboard", description.settings["steps"])
                self._board.add(logs)

    @contextlib.contextmanager
    def _optional(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if name not in self._warned:
                self._warned.add(name)
                message = f"Could not write {self.path / name} ({error}). The run is not harmed."
                warnings.warn(message, stacklevel=1)

    def set_aside(self, name: str, steps: int) -> None:
        """Keep a policy that going on from this step would replace by another, and so lose."""
        if (self.path / name).exists():
            with self._optional(name):
                label = f"{name.partition('.')[0]}-before-resuming-at-{steps}"
                free = (self.path / f"{label}{'-again' * count}.safetensors" for count in itertools.count())
                kept = (self.path / name).rename(next(file for file in free if not file.exists()))
                message = f"The run goes on from step {steps:,}. Its earlier {name} is now {kept}."
                warnings.warn(message, stacklevel=1)

    def _catch_up(self, logs: Mapping[str, Columns]) -> None:
        for name in sorted(self._behind):
            with self._optional(f"{name}.csv"):
                if logs[name]:
                    write_text(self.path / f"{name}.csv", as_csv(logs[name], header=True))
                else:
                    (self.path / f"{name}.csv").unlink(missing_ok=True)
                self._behind.remove(name)

    def rewrite(self, name: str, logs: Mapping[str, Columns]) -> None:
        """Write a log anew, as it has gained a column."""
        self._behind.add(name)
        self._catch_up(logs)

    def append(self, rows: Mapping[str, Columns]) -> None:
        """A log that cannot be written falls behind, until a save mends it."""
        for name in rows.keys() - self._behind:
            try:
                with (self.path / f"{name}.csv").open("a", newline="", encoding="utf-8") as file:
                    file.write(as_csv(rows[name], header=file.tell() == 0))
            except OSError:
                self._behind.add(name)
        if self._board:
            with self._optional("tensorboard"):
                self._board.add(rows)

    def save(
        self,
        policy: StoredPolicy,
        best: StoredPolicy | None,
        checkpoint: Checkpoint | None,
        steps: int,
        logs: Mapping[str, Columns],
    ) -> None:
        """The most valuable file first. The checkpoint is by far the largest, and likeliest to fail."""
        writers = {POLICY: functools.partial(save_policy, policy, steps=steps)}
        if best:
            writers[BEST] = functools.partial(save_policy, best)
        if checkpoint:
            writers[CHECKPOINT] = functools.partial(Checkpoint.save, checkpoint)
        failures = {}
        for name, write in writers.items():
            try:
                write(path=self.path / name)
            except OSError as error:
                failures[name] = error
        self._catch_up(logs)
        if failures:
            kept = "Any earlier one is whole" if POLICY in failures else f"{POLICY} is saved"
            raise RunError(
                f"Could not save {' and '.join(failures)} of step {steps:,} in {self.path} "
                f"({next(iter(failures.values()))}). {kept}."
            )

    def close(self, outcome: Outcome, plot: Callable[[Path], None] | None) -> None:
        with self._optional(OUTCOME):
            outcome.write(self.path)
        if plot and outcome.steps:
            with self._optional(CURVE):
                plot(self.path / CURVE)

    def abandon(self) -> None:
        """Free the folder of a run that never took a step, so that it can be tried again."""
        for name in (OUTCOME, CONFIG, LOCK):
            with contextlib.suppress(OSError):
                (self.path / name).unlink()
