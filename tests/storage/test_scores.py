"""An environment's criterion, from its declaration to the run's folder and the report."""

import json

import gymnasium as gym
import numpy as np
import pytest
from probes import Counter

import matinee as mt
from matinee.config.criterion import UDACITY_REACHER, declared_by
from matinee.envs.opening import open_env
from matinee.storage.episodes import Episodes
from matinee.storage.scores import Scores


def episodes(returns, copies):
    steps = 10 * np.arange(1, len(returns) + 1)
    return Episodes(steps, np.array(returns, float), steps, np.array(copies))


def test_copies_that_count_together_are_averaged_round_by_round():
    # The first copy is quicker, and its third episode has no partner yet. The last is still under way.
    log = episodes([1, 10, 3, 100, 30, 7], copies=[0, 0, 1, 0, 1, -1])
    together, apart = (Scores.of(log, mt.Criterion(5, 2, together=flag)) for flag in (True, False))
    assert (together.values.tolist(), together.step.tolist()) == ([2, 20], [30, 50])
    assert apart.values.tolist() == [1, 10, 3, 100, 30]


@pytest.mark.parametrize(
    ("returns", "verdict"),
    [
        ([40] * 100, "solved at episode 100"),
        ([0] * 50 + [40] * 100, "solved at episode 125"),
        ([30.1, 29.9] * 50, "solved at episode 100"),
        ([29.9] * 200, "not solved in 200 episodes"),
        ([40] * 99, "not solved in 99 episodes, as that takes 100 or more"),
        ([], "not solved in 0 episodes, as that takes 100 or more"),
    ],
)
def test_a_task_is_solved_at_the_last_episode_of_a_whole_window(returns, verdict):
    assert Scores.of(episodes(returns, [0] * len(returns)), UDACITY_REACHER).verdict == verdict


@pytest.mark.parametrize("backend", ["auto", "gymnasium"])
def test_the_reacher_declares_the_courses_criterion(backend):
    with open_env("matinee/Reacher-v0", backend=backend) as source:
        assert source.record.criterion == mt.Criterion(30, 100, together=True)


def test_only_a_real_criterion_counts_and_a_wrapper_may_give_one():
    env = Counter()
    env.criterion = "mse"
    assert declared_by(env) is None
    wrapped = gym.Wrapper(env)
    wrapped.criterion = mt.Criterion(3)
    assert declared_by(wrapped).score == 3
    with pytest.raises(mt.UsageError, match="episodes must be"):
        mt.Criterion(3, episodes=0)


class Judged(Counter):
    criterion = mt.Criterion(-1e9, episodes=3, together=True)


def test_the_run_its_folder_and_the_report_name_the_same_episode(tmp_path):
    run = mt.train(mt.A2C(num_envs=2), Judged, steps=400, out=tmp_path)
    assert run.solved_at == json.loads((tmp_path / "outcome.json").read_text())["solved_at"] == 3
    assert len(run.scores) == len(run.episodes) // 2
    assert f"score 3 in episode {len(run.scores)}, solved at episode 3" in repr(run)
    assert "Solved at episode 3" in run.plot().axes[0].get_title()
    (row,) = mt.report(tmp_path).runs
    assert (row["solved_at"], row["steps_to_threshold"]) == (3, run.episodes.step[5])
    assert "solved_at" not in mt.report(tmp_path, threshold=0).runs[0]
