"""The figures of each setting, and the comparison of the settings in one environment."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from matinee.config.criterion import Criterion
from matinee.experiments.report.groups import Group, printable
from matinee.experiments.report.measures import Arrival, arrival, final_return, final_success, worst_fall
from matinee.experiments.statistics import MIN_SEEDS, Comparison, compare_all, iqm, iqm_interval, median_time


@dataclasses.dataclass(frozen=True, eq=False)
class Summary:
    """One setting. A figure that its runs cannot give is NaN."""

    group: Group
    finals: np.ndarray  # the final return of each run in `group.scored`
    iqm: float
    interval: tuple[float, float]
    largest_fall: float
    reached: int  # runs that reached the threshold
    steps_to_threshold: float  # the median, or ∞ if half of the runs were not seen to reach it
    seconds_to_threshold: float
    solved_at: list[int]  # the episodes, in order, of the runs that met the environment's criterion

    @property
    def label(self) -> str:
        return self.group.label

    @property
    def success(self) -> float | None:
        """The mean of its runs' final success rates. A run that never mentioned success had none."""
        rates = [final_success(log) for log in self.group.scored]
        return None if all(rate is None for rate in rates) else float(np.mean([rate or 0 for rate in rates]))

    @property
    def partial(self) -> bool:
        """Whether the returns come from only some of the runs."""
        return len(self.finals) < len(self.group.logs)

    @property
    def scores(self) -> np.ndarray:
        """What is compared: a failed run ranks below every other, so that failing never helps."""
        return np.append(self.finals, [-math.inf] * len(self.group.with_status("failed")))


@dataclasses.dataclass(frozen=True, eq=False)
class Section:
    """The settings of one environment, best first. Returns are never compared between sections."""

    env: str
    goal: Criterion | float | None
    settings: list[Summary]
    comparisons: dict[tuple[int, int], Comparison]  # by places in `settings`

    @property
    def threshold(self) -> float | None:
        return self.goal.score if isinstance(self.goal, Criterion) else self.goal

    @property
    def title(self) -> str:
        first, *others = {setting.group.logs[0].algorithm for setting in self.settings}
        return self.env if others else f"{printable(first.upper())} on {self.env}"

    @property
    def compared(self) -> list[Summary]:
        """The settings that have any score. They come first."""
        return [setting for setting in self.settings if len(setting.scores)]


def summarize(groups: Sequence[Group], threshold: float | None) -> Section:
    """Rank and compare groups that share an environment. The threshold defaults to the environment's."""
    logs = [log for group in groups for log in group.logs]
    goals = [threshold, *(log.criterion for log in logs), *(log.reward_threshold for log in logs)]
    goal = next((each for each in goals if each is not None), None)
    settings = sorted((_summary(group, goal) for group in groups), key=_rank_key, reverse=True)
    comparisons = compare_all([setting.scores for setting in settings if len(setting.scores)])
    return Section(groups[0].env, goal, settings, comparisons)


def _rank_key(setting: Summary) -> tuple[float, ...]:
    """The key that ranks settings. Last come those whose runs all failed, and then those with no score."""
    if not len(setting.finals):
        return -math.inf, 0 if len(setting.scores) else -1
    return iqm(setting.scores), len(setting.finals) / len(setting.scores), setting.iqm


def _summary(group: Group, goal: Criterion | float | None) -> Summary:
    finals = np.array([final_return(log) for log in group.scored])
    arrivals = [] if goal is None else [arrival(log, goal) for log in group.logs]
    return Summary(
        group,
        finals,
        float(iqm(finals)) if len(finals) else math.nan,
        iqm_interval(finals) if len(finals) >= MIN_SEEDS else (math.nan, math.nan),
        float(iqm([worst_fall(log) for log in group.scored])) if len(finals) else math.nan,
        sum(each.reached for each in arrivals),
        _median_time(group, arrivals, [each.steps for each in arrivals]),
        _median_time(group, arrivals, [each.seconds for each in arrivals]),
        sorted(each.episode for each in arrivals if each.episode),
    )


def _median_time(group: Group, arrivals: Sequence[Arrival], watched: Sequence[float]) -> float:
    if not arrivals:
        return math.nan
    times, reached = np.array(watched, np.float64), np.array([each.reached for each in arrivals])
    # A run that was cut short might have arrived later. One that failed never will, so it waits to the end.
    hopeless = ~reached & [log.status == "failed" for log in group.logs]
    times[hopeless] = np.nan_to_num(times).max()
    times[~reached] = np.nan_to_num(times[~reached])  # an untimed run was watched for no time
    return math.nan if np.isnan(times).any() else median_time(times, reached)
