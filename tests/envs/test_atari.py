"""Atari games through ale-py's vector environment."""

import itertools

import numpy as np
import pytest

import matinee as mt
from matinee.envs.opening import open_env
from matinee.envs.random_play import random_steps


def test_learning_sees_lives_and_signs_and_logs_see_whole_games():
    with open_env("ALE/SpaceInvaders-v5") as source:
        envs = source.vector(1)
        assert source.declared.observations.space.shape == (4, 84, 84)
        steps = list(itertools.takewhile(lambda step: not step.scored[1][0], random_steps(envs, 0)))
        again = list(itertools.islice(random_steps(envs, 0), 100))
    scores = np.array([step.scored[0][0] for step in steps])
    assert scores.max() >= 10
    np.testing.assert_array_equal([step.reward[0] for step in steps], np.sign(scores))
    assert sum(step.terminated[0] for step in steps) == 2  # and the third life ends the game
    np.testing.assert_array_equal(again[-1].obs[0], steps[99].obs[0])


@pytest.mark.parametrize(
    ("options", "shape"),
    [({"backend": "gymnasium"}, (210, 160, 3)), ({"env_kwargs": {"obs_type": "ram"}}, (128,))],
)
def test_the_plain_emulator_can_be_asked_for(options, shape):
    with open_env("ALE/Pong-v5", **options) as source:
        assert source.declared.observations.space.shape == shape


@pytest.mark.slow
def test_a_run_resumes_and_its_policy_is_evaluated_and_watched_on_the_same_frames(tmp_path):
    game, config = (
        "ALE/Breakout-v5",
        mt.preset("ppo", "ALE/Breakout-v5", num_envs=2, rollout_steps=8, epochs=1),
    )
    assert config.shared
    mt.train(config, game, steps=16, out=tmp_path / "run")
    with pytest.warns(UserWarning, match="episodes start afresh"):
        policy = mt.resume(tmp_path / "run", steps=32).policy
    assert mt.evaluate(policy, game, 2, sample=True).lengths.min() > 100  # five lives
    with pytest.warns(UserWarning, match="were cut"):
        mt.watch(policy, game, video=tmp_path / "a.gif", max_steps=5)
