import math
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from matinee.experiments.statistics import (
    compare,
    compare_all,
    iqm,
    iqm_interval,
    largest_fall,
    median_time,
    probability_of_improvement,
    seeds_needed,
)

SHAPES = {
    "Normal": lambda rng, size: rng.normal(size=size),
    "Skewed": lambda rng, size: -rng.lognormal(size=size),
    "Bimodal": lambda rng, size: rng.normal(0, 0.05, size) + (rng.random(size) > 0.3),
    "Capped": lambda rng, size: np.minimum(rng.normal(size=size), -0.25),
}


def test_iqm_drops_a_quarter_at_each_end():
    assert iqm([100, 1, 2, 3, 4, 5, 6, -50]) == 3.5
    assert iqm([1, 2, 4, 9, 1000]) == 5
    assert iqm([1, 2, 6]) == 3
    assert iqm([[1, 8], [2, 6], [3, 4], [9, 0]]).tolist() == [2.5, 5]


def test_the_interval_agrees_with_the_binomial_distribution():
    # A resample of three 0s and seven 1s has K ~ Binomial(10, 0.3) zeros and an IQM of (8 − K) / 6 within
    # [0, 1]. The tail is 0.0086 at ten seeds, and P(K ≥ 8) = 0.0016, P(K ≥ 7) = 0.0106, P(K ≥ 6) = 0.047.
    low, high = iqm_interval([0] * 3 + [1] * 7)
    assert 1 / 6 - 1e-9 <= low <= 2 / 6 + 1e-9
    assert high == 1


def test_intervals_of_few_or_equal_scores():
    assert iqm_interval([3]) == (3, 3)
    assert iqm_interval([4, 1, 9]) == (1, 9)
    assert iqm_interval([500] * 8) == (500, 500)


def test_an_interval_depends_on_neither_order_nor_neighbours():
    scores = np.random.default_rng(0).normal(size=(12, 3))
    low, high = iqm_interval(scores)
    assert iqm_interval(scores[::-1, 1]) == pytest.approx((low[1], high[1]))


def test_probability_of_improvement_counts_ties_as_half():
    assert probability_of_improvement([1, 3, 5], [2, 3]) == pytest.approx(3.5 / 6)
    assert probability_of_improvement([7, 7], [7, 7, 7]) == 0.5
    assert probability_of_improvement([-math.inf, 1], [-math.inf, 0]) == 2.5 / 4


def test_a_clean_split_needs_four_seeds_each():
    # Of the C(6, 3) = 20 orders, 2 are a clean split: p = 0.1. Of C(8, 4) = 70, p = 0.029.
    three, four = compare([4, 5, 6], [1, 2, 3]), compare([5, 6, 7, 8], [1, 2, 3, 4])
    assert (three.probability, three.enough_seeds, three.better) == (1, False, False)
    assert four.better
    assert four.swapped().differs
    assert not four.swapped().better
    assert not compare([4, 6, 7, 8], [1, 2, 3, 5]).differs  # p = 4 / 70
    assert [seeds_needed(settings) for settings in (2, 4, 20)] == [4, 5, 8]


@pytest.mark.parametrize("seeds", [6, 60])
def test_equal_scores_never_differ(seeds):
    result = compare([500] * seeds, [500] * seeds)
    assert (result.probability, result.enough_seeds, result.differs) == (0.5, True, False)


def test_holm_relaxes_the_limit_after_each_difference():
    low, middle, high = [1, 2, 3, 4, 7.5], [5, 6, 8, 9, 10], [11, 12, 13, 14, 15]
    # Two pairs have p = 2 / 252. The last has p = 8 / 252 = 0.032, which passes 0.05 but not 0.05 / 3.
    assert compare_all([low, middle, high])[1, 0].better
    assert not compare_all([low, middle, middle])[1, 0].differs


def test_median_time_keeps_the_runs_that_never_arrive():
    assert median_time([10, 20, 30], [True] * 3) == 20
    assert median_time([10, 20, 30, 99, 99], [True, True, True, False, False]) == 30
    assert median_time([10, 99, 99], [True, False, False]) == math.inf
    assert median_time([99], [False]) == math.inf
    # One run leaves at 5. Of the other three, 2/3 are waiting after 10 and 1/3 after 20.
    assert median_time([5, 10, 20, 30], [False, True, True, True]) == 20
    assert median_time(range(1, 25), [True] * 24) == 12


def test_largest_fall_is_from_an_earlier_peak():
    assert largest_fall([0, 10, 4, 20, 17, 12, 30]) == 8
    assert largest_fall([1, 2, 3]) == 0


def plain_bootstrap(scores):
    options = {"n_resamples": 2000, "batch": 100, "method": "percentile", "rng": np.random.default_rng(0)}
    return stats.bootstrap((np.sort(scores, axis=0),), iqm, **options).confidence_interval


def tukey_mclaughlin(scores):
    return np.transpose([stats.mstats.trimmed_mean_ci(column, (0.25, 0.25)) for column in scores.T])


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_intervals_cover_as_often_as_the_docs_say(shape):
    rng, draw = np.random.default_rng(0), SHAPES[shape]
    truth = iqm(draw(rng, 10**6))
    studies = [draw(rng, (seeds, 1000)) for seeds in (5, 10, 20)]
    covered = [
        100 * np.mean((low <= truth) & (truth <= high))
        for method in (iqm_interval, plain_bootstrap, tukey_mclaughlin)
        for low, high in map(method, studies)
    ]
    page = (Path(__file__).parents[2] / "docs" / "report.md").read_text(encoding="utf-8")
    row = next(line for line in page.splitlines() if line.startswith(f"| {shape}"))
    documented = [int(percent) for percent in re.findall(r"\d+", row.split("|", 2)[2])]
    assert covered == pytest.approx(documented, abs=1)


@pytest.mark.slow
def test_twenty_equal_settings_seldom_show_a_difference():
    studies = np.random.default_rng(0).normal(size=(60, 20, 10))
    false_alarms = sum(any(pair.differs for pair in compare_all(study).values()) for study in studies)
    assert false_alarms <= 6  # 97% of Binomial(60, 0.05). Without the correction, most studies have one.
