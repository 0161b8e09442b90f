"""A search's folder. docs/files.md describes its files."""

import contextlib
import dataclasses
import json
import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from matinee.aliases import Json
from matinee.config.base import Config
from matinee.config.settings import settings_of
from matinee.errors import UsageError
from matinee.experiments.sweep_folder import SweepFolder
from matinee.experiments.tune.trials import Trial
from matinee.storage.files import SEARCH, reading, write_text
from matinee.storage.folder import refuse_occupied
from matinee.version import FORMAT_VERSION, refuse_newer

WINNER = "winner.toml"


class TuneFolder:
    def __init__(self, path: Path, check: SweepFolder, start: Config, request: Mapping[str, object]) -> None:
        """`request` holds all that makes trials comparable. One that differs from the folder's is refused."""
        refuse_occupied(path)
        self.path = path
        self.check = check
        self.running = SweepFolder(path / ".running")  # which reports pass over, as it is hidden
        self._start, self._request = start, as_json(request)
        self.trials()

    def trials(self) -> list[Trial]:
        if not (file := self.path / SEARCH).exists():
            return []
        with reading(file, "search's record"):
            record = json.loads(file.read_bytes())
            refuse_newer(file, record["format_version"])
            self._refuse_other(record["request"])
            known = settings_of(type(self._start))
            for row in record["trials"]:
                row["settings"] = {name: known[name].check(name, x) for name, x in row["settings"].items()}
            return [Trial(**row) for row in record["trials"]]

    def _refuse_other(self, stored: Json) -> None:
        for name in {**self._request, **stored}:
            then, now = stored.get(name), self._request.get(name)
            if then != now:
                raise UsageError(
                    f"{self.path} holds another search: {name} was {then}, and is now {now}. "
                    "Choose another folder with --out or out=."
                )

    @contextlib.contextmanager
    def writing(self) -> Iterator[list[Trial]]:
        """Keep other writers out, and give the trials so far."""
        with self.check.writing():
            yield self.trials()

    def record(self, trials: Sequence[Trial]) -> None:
        """Write down the trials that have ended. Their runs are then of no more use."""
        rows = [as_json(dataclasses.asdict(trial)) for trial in trials]
        record = {"format_version": FORMAT_VERSION, "request": self._request, "trials": rows}
        write_text(self.path / SEARCH, json.dumps(record, indent=1) + "\n")
        shutil.rmtree(self.running.path, ignore_errors=True)


def as_json(value: object) -> Any:
    """JSON has no tuples and no infinity. A setting reads None as "no limit" again."""
    if isinstance(value, Mapping):
        return {name: as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
