"""What a run remembers of where it started: the [start] table of its config file."""

import dataclasses
from typing import Self

from matinee.aliases import Json

MOST_RETURNS = 1000  # of the teacher's, spread evenly over its episodes


@dataclasses.dataclass(frozen=True)
class StartRecord:
    init: str | None = None  # the policy's path, or "a policy"
    demos: str | None = None  # the function's name, or the dataset's
    content: str = ""  # a hash of both
    logged_steps: int = 0  # in a dataset, for which replay makes room
    played_steps: int = 0  # before training, which count against the budget
    weights: str = ""  # "copied", "distilled" or "cloned"
    teacher_returns: tuple[float, ...] = ()

    def table(self) -> Json:
        return {name: value for name, value in vars(self).items() if value}

    @classmethod
    def from_table(cls, table: Json) -> Self:
        """Raises a `ValueError` or a `TypeError` if it is no such table."""
        record = cls(**table)
        returns = tuple(map(float, record.teacher_returns))
        return dataclasses.replace(
            record, logged_steps=max(int(record.logged_steps), 0), teacher_returns=returns
        )

    @property
    def labels(self) -> Json:
        """What tells its runs from others of the same settings."""
        named = {"init": self.init, "demos": self.demos}
        return {name: f"{value}#{self.content[:6]}" for name, value in named.items() if value}
