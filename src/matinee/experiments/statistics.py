"""Statistics over seeds, after Agarwal et al. (2021). docs/report.md gives their measured error rates."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

ALPHA = 0.05
MIN_SEEDS = 5  # with fewer, even the whole range of the seeds is far from a 95% interval
RESAMPLES = 2000
MAX_EXACT = 2500  # pairs of seeds; beyond this the rank test's normal approximation serves


def iqm(values: ArrayLike, axis: int = 0) -> Any:
    """The interquartile mean: the mean without the lowest and the highest quarter, rounded down."""
    return stats.trim_mean(np.asarray(values, np.float64), 0.25, axis)


def iqm_interval(values: ArrayLike) -> tuple[Any, Any]:
    """A 95% interval of the IQM over the first axis. Below `MIN_SEEDS` it is only the values' range.

    This is the expanded percentile bootstrap (Hesterberg 2014). The plain one is too narrow for few
    seeds, so it is widened by as much as Student's interval is wider than the normal one.
    """
    ordered = np.sort(np.asarray(values, np.float64), axis=0)  # so that the order of seeds changes nothing
    count = len(ordered)
    if count < MIN_SEEDS:
        return ordered[0], ordered[-1]
    tail = stats.norm.sf(math.sqrt(count / (count - 1)) * stats.t.isf(ALPHA / 2, count - 1))
    low, high = stats.bootstrap(
        (ordered,),
        iqm,
        n_resamples=RESAMPLES,
        batch=max(2**21 // ordered.size, 1),
        confidence_level=1 - 2 * tail,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return low, high


def probability_of_improvement(first: ArrayLike, second: ArrayLike) -> float:
    """The chance that a run of `first` scores above a run of `second`. A tie counts half."""
    column, row = np.asarray(first)[:, None], np.asarray(second)
    return float(((column > row).sum() + (column == row).sum() / 2) / (column.size * row.size))


@dataclasses.dataclass(frozen=True)
class Comparison:
    """One sample of scores against another."""

    probability: float  # that a run of the first beats a run of the second
    enough_seeds: bool  # whether any scores at all could have shown a difference
    differs: bool  # by more than chance

    @property
    def better(self) -> bool:
        return self.differs and self.probability > 0.5

    def swapped(self) -> Comparison:
        return dataclasses.replace(self, probability=1 - self.probability)


def compare(first: ArrayLike, second: ArrayLike) -> Comparison:
    """Two samples, chosen before their scores were seen."""
    return compare_all([first, second])[0, 1]


def compare_all(samples: Sequence[ArrayLike]) -> dict[tuple[int, int], Comparison]:
    """Every sample against every other, by their indices. A failed run can be given as −∞.

    Mann-Whitney tests with Holm's correction keep the chance of any false difference within `ALPHA`.
    All pairs count, because the sample that looks best was picked from all of them.
    """
    arrays = [np.asarray(sample, np.float64) for sample in samples]
    pairs = list(itertools.combinations(range(len(arrays)), 2))
    p_values = {
        (i, j): _p_value(arrays[i], arrays[j])
        for i, j in pairs
        if _can_tell(len(arrays[i]), len(arrays[j]), len(pairs))
    }
    different = set()
    for rank, pair in enumerate(sorted(p_values, key=p_values.__getitem__)):
        if p_values[pair] > ALPHA / (len(pairs) - rank):
            break
        different.add(pair)
    results = {}
    for i, j in pairs:
        probability = probability_of_improvement(arrays[i], arrays[j])
        results[i, j] = Comparison(probability, (i, j) in p_values, (i, j) in different)
        results[j, i] = results[i, j].swapped()
    return results


def seeds_needed(settings: int) -> int:
    """The fewest seeds each with which `compare_all` can find a difference among so many settings."""
    return next(seeds for seeds in itertools.count(1) if _can_tell(seeds, seeds, math.comb(settings, 2)))


def _can_tell(first: int, second: int, pairs: int) -> bool:
    """Whether the clearest outcome, with every seed of one above every seed of the other, would pass."""
    return math.comb(first + second, first) >= 2 * pairs / ALPHA


def _p_value(first: np.ndarray, second: np.ndarray) -> float:
    # The exact test takes no account of ties, which makes it cautious when there are some.
    method = "exact" if first.size * second.size <= MAX_EXACT else "asymptotic"
    p_value = stats.mannwhitneyu(first, second, method=method).pvalue
    return float(np.nan_to_num(p_value, nan=1))  # NaN when every score is the same


def median_time(times: ArrayLike, reached: ArrayLike) -> float:
    """When half of the runs have reached a goal (Kaplan-Meier), or ∞ if that was never seen.

    For a run that did not reach it, `times` holds how long it was watched.
    """
    waiting = stats.ecdf(stats.CensoredData.right_censored(times, ~np.asarray(reached, bool))).sf
    half_done = waiting.probabilities <= 0.5 + 1e-9  # a product of fractions may round to just over a half
    return float(waiting.quantiles[half_done].min(initial=math.inf))


def largest_fall(curve: ArrayLike) -> float:
    """The furthest that a curve drops below its own earlier peak."""
    values = np.asarray(curve, np.float64)
    return float((np.maximum.accumulate(values) - values).max())
