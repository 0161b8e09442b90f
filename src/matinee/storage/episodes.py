"""The log of a run's finished episodes."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np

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
    def columns(self) -> dict[str, np.ndarray]:
        named = dict(zip(COLUMNS, (self.step, self.returns, self.length, self.env_index), strict=True))
        return named | {INFO + name: column for name, column in self.info.items()}

    @classmethod
    def of(cls, columns: Mapping[str, np.ndarray]) -> Self:
        step, returns, length, env_index = (columns.get(name, np.zeros(0, int)) for name in COLUMNS)
        info = {name.removeprefix(INFO): column for name, column in columns.items() if name not in COLUMNS}
        return cls(step, returns, length, env_index, info)
