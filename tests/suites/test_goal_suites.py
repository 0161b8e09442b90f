"""Hindsight on Gymnasium-Robotics and highway-env."""

import numpy as np
import pytest

import matinee as mt
from matinee.envs.goals import GoalStep, GoalTask
from matinee.envs.opening import open_env

pytestmark = pytest.mark.suites


def test_fetch_reach_is_solved_with_the_defaults():
    run = mt.train("auto", "FetchReach-v4", steps=5000)
    assert mt.evaluate(run.policy, "FetchReach-v4", 20).info_means["is_success"] >= 0.9


def test_a_crash_while_parking_stays_a_crash():
    with open_env("parking-v0") as source:
        env, episode = source.first, []
        env.reset(seed=0)
        while not episode or not episode[-1].terminated:
            obs, reward, terminated, _, info = env.step(np.float32([1, 0]))
            episode.append(GoalStep(obs["achieved_goal"], obs["desired_goal"], info, reward, terminated))
        rewards, terminated, _ = GoalTask(env, source.spaces).relabel(
            episode, np.arange(len(episode))[:, None]
        )
    np.testing.assert_allclose(rewards.ravel(), [0] * (len(episode) - 1) + [-5], atol=1e-6)
    assert terminated[-1]
