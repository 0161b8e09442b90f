"""The result of a search, and what the fresh seeds allow one to say of it."""

import collections
import dataclasses
import math
from pathlib import Path

from matinee.config.base import Config
from matinee.experiments.report.groups import spell
from matinee.experiments.statistics import MIN_SEEDS, Comparison, compare, iqm, iqm_interval, seeds_needed
from matinee.experiments.tune.search_spaces import SearchSpace
from matinee.experiments.tune.trials import Trial
from matinee.training.run import Run


@dataclasses.dataclass(frozen=True, eq=False)
class Checked:
    """A trial's config, trained again on seeds that the search never used."""

    trial: Trial
    config: Config
    scores: dict[int, float]  # by seed; −∞ for a run that failed, so that failing never helps
    runs: list[Run]  # without those that failed

    @property
    def finished(self) -> list[float]:
        """The scores of the runs that did not fail."""
        return [score for score in self.scores.values() if math.isfinite(score)]

    @property
    def iqm(self) -> float | None:
        """The interquartile mean of the runs that finished."""
        return float(iqm(self.finished)) if self.finished else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Its 95% interval, if there are enough of them."""
        if len(self.finished) < MIN_SEEDS:
            return None
        low, high = iqm_interval(self.finished)
        return float(low), float(high)

    def __repr__(self) -> str:
        parts = [] if self.iqm is None else [f"IQM {self.iqm:.5g}"]
        if interval := self.interval:
            parts.append(f"95% interval {interval[0]:.5g} to {interval[1]:.5g}")
        if failed := len(self.scores) - len(self.finished):
            parts.append(f"{failed} of {len(self.scores)} runs failed, and rank last")
        return ", ".join(parts)


@dataclasses.dataclass(frozen=True, eq=False)
class Tuning:
    """What `tune` gives. Printing it gives the table and the verdict."""

    space: SearchSpace  # the range or choices of each searched setting
    trials: list[Trial]
    start: Checked
    winner: Checked  # the trial with the best score, which may be the start
    file: Path | None  # the winner's settings, for --config

    @property
    def config(self) -> Config:
        """The winner's."""
        return self.winner.config

    @property
    def comparison(self) -> Comparison:
        """The winner against the start on the fresh seeds, with the `probability` that a run of it wins."""
        return compare([*self.winner.scores.values()], [*self.start.scores.values()])

    @property
    def better(self) -> bool:
        """Whether the winner beat the start by more than chance."""
        return self.comparison.better

    @property
    def verdict(self) -> str:
        if self.winner.config == self.start.config:
            return "The best trial had the starting settings, so there is no reason to change them."
        result = self.comparison
        odds = f"A run of the winner beats a run of the start with probability {result.probability:.2f}."
        if result.better:
            return f"The winner is better than the start, by more than chance. {odds}"
        if result.differs:
            return f"The winner is worse than the start, by more than chance, so keep the start. {odds}"
        if not result.enough_seeds:
            return f"The winner is not shown to be better: that takes at least {seeds_needed(2)} fresh seeds."
        return f"The winner is not shown to be better: these seeds cannot tell it from the start. {odds}"

    def __repr__(self) -> str:
        counts = collections.Counter(trial.status for trial in self.trials)
        best, seeds = self.winner.trial, len(self.start.scores)
        lines = [
            f"Trials: {', '.join(f'{count} {status}' for status, count in counts.items())}. "
            f"The best was number {best.number}, which scored {best.score:.5g}."
        ]
        rows = [("", "start", "winner", "searched")] + [
            (name, *(spell(getattr(each.config, name)) for each in (self.start, self.winner)), str(values))
            for name, values in self.space.items()
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += [f"  {'  '.join(map(str.ljust, row, widths, strict=False))}".rstrip() for row in rows]
        noun = "seeds" if seeds > 1 else "seed"
        lines += [f"On {seeds} fresh {noun}:", f"  start   {self.start}"]
        if self.winner.config != self.start.config:
            lines.append(f"  winner  {self.winner}")
        return "\n".join([*lines, self.verdict])
