"""Numbers from the `info` of each step, summed up for each episode."""

import copy
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from matinee.aliases import Info
from matinee.config.options import SUCCESS
from matinee.errors import UsageError

SUMMARIES = ("last", "sum", "mean", "min", "max")


def info_key(name: str) -> tuple[str, str]:
    """`energy:sum` as ("energy", "sum"). A bare key means its last value in the episode."""
    key, _, summary = name.rpartition(":")
    return (key, summary) if key and summary in SUMMARIES else (name, "last")


def info_of_slot(info: Mapping[str, Any] | Sequence[Info], slot: int) -> Info:
    """One environment's info, from a vector environment's: a list, or columns where `_key` marks `key`."""
    if not isinstance(info, Mapping):
        return info[slot]
    return {
        key: info_of_slot(column, slot) if isinstance(column, Mapping) else column[slot]
        for key, column in info.items()
        if (isinstance(column, Mapping) or (isinstance(column, np.ndarray | list) and len(column) > slot))
        and not (f"_{key}" in info and not info[f"_{key}"][slot])
        and not str(key).startswith("_")
    }


def success_in(info: object) -> float:
    """Whether an episode's last info calls it a success, as 1 or 0. NaN if it does not say."""
    for name in SUCCESS:
        value: Any = info.get(name) if isinstance(info, Mapping) else None
        if isinstance(value, int | float) or (_is_numeric(value) and np.size(value) == 1):
            return float(np.asarray(value).item())
    return math.nan


def numbers_in(info: object) -> Info:
    """A copy of the numbers and arrays in an info, which any process can be sent."""
    items = info.items() if isinstance(info, Mapping) else ()
    return {
        key: numbers_in(value) if isinstance(value, Mapping) else copy.copy(value)
        for key, value in items
        if isinstance(value, Mapping | int | float | str) or _is_numeric(value)
    }


def _is_numeric(value: object) -> bool:
    return isinstance(dtype := getattr(value, "dtype", None), np.dtype) and dtype.kind in "biuf"


def info_values(info: Mapping[str, object] | None, keys: Sequence[str]) -> list[float]:
    """The number under each key, or NaN. `a.b` also means info["a"]["b"]."""
    values = []
    for key in keys:
        path = [key] if info and key in info else key.split(".")
        value: Any = info
        for name in path:
            value = value.get(name) if isinstance(value, Mapping) else None
        if value is not None and (np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf"):
            raise UsageError(f"info[{key!r}] must be one number to be logged, not {value!r:.100}.")
        values.append(math.nan if value is None else float(np.asarray(value).item()))
    return values


class InfoTally:
    """Each running episode's summaries, which skip the steps that gave no value."""

    def __init__(self, names: Sequence[str], num_envs: int) -> None:
        self._names = names
        self._wanted = [SUMMARIES.index(info_key(name)[1]) for name in names]
        self._running = np.full((num_envs, len(SUMMARIES), len(names)), np.nan)
        self._counts = np.zeros((num_envs, len(names)))
        self._checked = False

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """All that it keeps of the running episodes, to save or to write into."""
        return {"info_summaries": self._running, "info_counts": self._counts}

    def add(self, values: np.ndarray, counted: np.ndarray, done: np.ndarray) -> np.ndarray:
        """Take one step's values, of shape (N, names). Returns a row for each episode that it ended."""
        values = np.where(counted[:, None], values, np.nan)
        given = ~np.isnan(values)
        last, total, mean, low, high = self._running.swapaxes(0, 1)
        self._counts += given
        np.copyto(last, values, where=given)
        np.copyto(total, np.where(self._counts > 1, total, 0) + values, where=given)
        np.divide(total, self._counts, out=mean, where=given)
        np.fmin(low, values, out=low)
        np.fmax(high, values, out=high)
        finished = self._running[done][:, self._wanted, range(len(self._names))]
        if len(finished) and not self._checked:
            self._checked = True
            for name in np.array(self._names)[np.isnan(last).all(axis=0)].tolist():
                message = f"The first episode's info never held {name!r}, which is logged as nan."
                warnings.warn(message, stacklevel=1)
        self._running[done], self._counts[done] = np.nan, 0
        return np.asarray(finished)
