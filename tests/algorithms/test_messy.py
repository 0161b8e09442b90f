"""The defaults learn from simulators with faults, on seeds that tuning never used."""

from functools import partial

import pytest
from messy import MESSY, gap_closed
from simulators import Combination, Fortran, Gauge, Knob, Logbook, Orders, Shortcut, Station, Whisper

import matinee as mt

pytestmark = [pytest.mark.learning]

CASES = {  # the algorithm, its steps, where it trains, where it is judged if elsewhere, and the goal
    "a sentinel": ("ppo", 50_000, partial(Gauge, glitch=-9999, glitch_rate=1e-3), Gauge, 48),
    "a rare glitch": ("ppo", 50_000, partial(Gauge, glitch=1e6, glitch_rate=1e-4), Gauge, 48),
    "a Unix time": ("ppo", 50_000, partial(Gauge, 1.7e9, 30), None, 48),
    "float16": ("ppo", 10_000, Whisper, None, 0.95),
    "a spike": ("sac", 8000, partial(Knob, spike=-1e6), Knob, 45),
    "a fine, on-policy": ("ppo", 50_000, partial(Knob, fine=1e5), None, 40),
    "a fine, off-policy": ("sac", 8000, partial(Knob, fine=1e5), None, 40),
    "a gigawatt": ("ppo", 30_000, Station, None, -1),
    "no bound": ("ppo", 30_000, partial(Knob, bound=1e9), None, 45),
    "a table": ("ppo", 20_000, Logbook, None, 38),
    "shared state": ("ppo", 20_000, Fortran, None, 48),
    "memory": (mt.PPO(network="gru"), 40_000, Combination, None, 8),
}


def assert_four_of_five(score, goal):
    scores = []
    for seed in range(5):
        scores.append(score(seed))
        if sum(each >= goal for each in scores) == 4:
            return
    pytest.fail(f"Fewer than 4 of {scores} reach {goal}.")


@pytest.mark.parametrize("case", CASES)
def test_a_fault_does_not_stop_learning(case):
    algorithm, steps, env, judged_in, goal = CASES[case]

    def score(seed):
        return mt.evaluate(mt.train(algorithm, env, steps=steps, seed=seed).policy, judged_in or env).mean

    assert_four_of_five(score, goal)


def test_rare_orders_are_told_apart():
    def score(seed):
        policy = mt.train("ppo", Orders, seed=seed).policy
        return policy([[60], [100]]).tolist() == [0, 1]

    assert_four_of_five(score, True)


def test_a_rare_disaster_is_still_avoided():
    def score(seed):
        return mt.evaluate(mt.train("ppo", Shortcut, steps=50_000, seed=seed).policy, Shortcut).returns.min()

    assert_four_of_five(score, 50)


@pytest.mark.parametrize("name", MESSY)
def test_the_defaults_close_the_gap_on_a_messy_simulator(name):
    assert gap_closed(mt.train("ppo", MESSY[name]).policy, MESSY[name]) > 0.85
