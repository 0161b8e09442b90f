"""Logs as named columns that grow at the end, in memory and as CSV."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from matinee.storage.episodes import COLUMNS, INFO
from matinee.storage.files import reading

Columns = Mapping[str, np.ndarray]
TABLES = ("episodes", "metrics", "evaluations", "timing")
NEEDED = {
    "episodes": COLUMNS,
    "metrics": ("step",),
    "evaluations": ("step", "mean"),
    "timing": ("step", "seconds"),
}
WHOLE_NUMBERS = ("step", "length", "env_index")


class Table:
    """Keeps spare capacity, so that neither adding rows nor looking at them copies the log."""

    def __init__(self) -> None:
        self._columns: dict[str, np.ndarray] = {}
        self._length = 0

    def append(self, rows: Columns) -> None:
        """A column that comes late has NaN in the earlier rows."""
        start = self._length
        for name, added in rows.items():
            self._length = start + len(added)
            if name not in self._columns:
                self._columns[name] = np.full(start, np.nan) if start else added[:0]
            column = self._columns[name]
            if len(column) < self._length:
                grown = np.empty(max(self._length, len(column) * 3 // 2), column.dtype)
                grown[:start] = column[:start]
                column = self._columns[name] = grown
            column[start : self._length] = added

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {name: column[: self._length] for name, column in self._columns.items()}


def as_csv(columns: Columns, header: bool) -> str:
    """Each number has the fewest digits that give it back exactly."""
    text = io.StringIO()
    if header:
        csv.writer(text, lineterminator="\n").writerow(columns)
    cells = (
        column.astype(str).tolist() if column.dtype == np.float32 else map(repr, column.tolist())
        for column in columns.values()
    )
    text.writelines(",".join(row) + "\n" for row in zip(*cells, strict=True))
    return text.getvalue()


def read_csv(path: Path, table: str, has_ended: bool) -> dict[str, np.ndarray]:
    """A log as it was written, though a spreadsheet may have sorted it and saved it in its own way.

    It may be absent. Unless its run `has_ended`, it may end in half a row.
    """
    if not path.exists():
        return {}
    with reading(path, "log"):
        text = path.read_text(encoding="utf-8-sig")
        lines = text.splitlines()
        if not has_ended and not text.endswith("\n"):
            lines = lines[:-1]
        lines = [line for line in lines if line.strip(' ,;\t"')]
        if not lines:
            return {}
        separator = max(",;\t", key=lines[0].count)
        header = [name.strip() for name in next(csv.reader(lines[:1], delimiter=separator))]
        names = [name if name.startswith(INFO) else name.lower() for name in header]
        if missing := [name for name in NEEDED[table] if name not in names]:
            raise ValueError(f"its first row must name the column {missing[0]!r}")
        body = [line.replace(",", ".") for line in lines[1:]] if separator == ";" else lines[1:]
        used = [index for index, name in enumerate(names) if name]
        rows = np.zeros((0, len(used)))
        if body:
            rows = np.loadtxt(body, delimiter=separator, quotechar='"', usecols=used, ndmin=2)
        columns = dict(zip(filter(None, names), rows.T, strict=True))
        for name in columns.keys() & WHOLE_NUMBERS:
            if (columns[name] % 1).any():
                raise ValueError(f"its column {name!r} must hold whole numbers")
        order = np.lexsort([columns[name] for name in ("env_index", "step") if name in columns])
        floats = np.float32 if table == "metrics" else np.float64
        return {
            name: column[order].astype(np.int64 if name in WHOLE_NUMBERS else floats)
            for name, column in columns.items()
        }
