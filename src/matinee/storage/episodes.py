"""The log of a run's finished episodes."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np

from matinee.config.options import SUCCESS

COLUMNS = ("step", "return", "length", "env_index")
INFO = "info/"  # begins the name of any other column


@dataclasses.dataclass(frozen=True, eq=False)
class Episodes:
    """Finished episodes in the order that they ended. Returns are undiscounted and not normalised."""

    step: np.ndarray  # transitions collected, over all environments, when the episode ended
    returns: np.ndarray
    length: np.ndarray
    env_index: np.ndarray
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # by the names in `log_info`

    def __len__(self) -> int:
        return len(self.step)

    @property
    def success(self) -> np.ndarray | None:
        """1 or 0 for each episode, or NaN where its info did not say. None if no info ever did."""
        return next((self.info[name] for name in SUCCESS if name in self.info), None)

    def success_rate(self, among: slice | np.ndarray) -> float | None:
        """An episode that did not say is no success, as some environments mention only those."""
        if self.success is None or not len(chosen := self.success[among]):
            return None
        return float(np.nan_to_num(chosen).mean())

    @property
    def columns(self) -> dict[str, np.ndarray]:
        named = dict(zip(COLUMNS, (self.step, self.returns, self.length, self.env_index), strict=True))
        return named | {INFO + name: column for name, column in self.info.items()}

    @classmethod
    def of(cls, columns: Mapping[str, np.ndarray]) -> Self:
        step, returns, length, env_index = (columns.get(name, np.zeros(0, int)) for name in COLUMNS)
        info = {name.removeprefix(INFO): column for name, column in columns.items() if name not in COLUMNS}
        return cls(step, returns, length, env_index, info)
