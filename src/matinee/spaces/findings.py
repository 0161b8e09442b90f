"""What an environment's spaces leave unsaid."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self


@dataclasses.dataclass(frozen=True)
class Findings:
    """What a look at an environment showed. A policy keeps them, to read its observations as training did.

    A position counts the parts of an observation, and an entry counts the amounts of an action.
    """

    dtypes: Mapping[int, str] = dataclasses.field(default_factory=dict)  # wider than the space says
    origins: Mapping[int, list[float]] = dataclasses.field(default_factory=dict)  # taken out in float64
    tables: tuple[int, ...] = ()  # shaped like images, but none
    mask: tuple[int, ...] = ()  # the parts that hold the action mask
    units: Mapping[int, float] = dataclasses.field(default_factory=dict)  # of entries with no real bounds

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        """From JSON, whose keys are all text."""
        return cls(
            {int(position): str(dtype) for position, dtype in data["dtypes"].items()},
            {int(position): [*map(float, origin)] for position, origin in data["origins"].items()},
            tuple(map(int, data["tables"])),
            tuple(map(int, data["mask"])),
            {int(entry): float(unit) for entry, unit in data["units"].items()},
        )

    def of_parts(self, kept: Sequence[int]) -> Findings:
        """For an observation that has only the parts at these positions."""
        moved = {old: new for new, old in enumerate(kept)}
        return Findings(
            {moved[at]: dtype for at, dtype in self.dtypes.items() if at in moved},
            {moved[at]: origin for at, origin in self.origins.items() if at in moved},
            tuple(moved[at] for at in self.tables if at in moved),
            tuple(moved[at] for at in self.mask if at in moved),
            self.units,
        )
