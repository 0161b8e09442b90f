import types

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal

import matinee as mt
from matinee.experiments.reproductions import reacher_study

pytestmark = pytest.mark.optimized

ID = "matinee/Reacher-v0"


def play(act, arms=200, **task):
    envs = gym.make_vec(ID, arms, **task)
    obs, total = envs.reset(seed=0)[0], 0
    for step in range(1, 1002):
        obs, reward, terminated, truncated, _ = envs.step(act(obs))
        total += reward.mean()
        assert not terminated.any()
        assert (truncated == (step == 1001)).all()
    return total


def published(folder, name):
    weights = dict(np.load(folder / "reacher" / "policies" / f"{name}.npz"))

    def normalized(x, index):
        if name != "d4pg":
            return x
        mean, var, gamma, beta = (weights[f"bn{index}_{part}"] for part in ("mean", "var", "gamma", "beta"))
        return (x - mean) / np.sqrt(var + 1e-5) * gamma + beta

    def act(x):
        if name == "ppo_tanh":
            x = np.clip((x - weights["obs_mean"]) / np.sqrt(weights["obs_var"] + 1e-8), -10, 10)
        x = normalized(x, 0)
        for layer in (0, 1):
            x = normalized(x @ weights[f"w{layer}"].T + weights[f"b{layer}"], layer + 1)
            x = np.tanh(x) if name == "ppo_tanh" else np.maximum(x, 0)
        return np.tanh(x @ weights["w2"].T + weights["b2"])

    return act


@pytest.mark.learning
@pytest.mark.parametrize("name", ["td3", "ddpg", "d4pg", "ppo_relu", "ppo_tanh"])
def test_policies_trained_in_unity_keep_their_scores(name, reference_data):
    assert play(published(reference_data, name)) >= (38.5 if name == "td3" else 36)


def test_a_random_policy_scores_as_in_unity():
    rng = np.random.default_rng(0)
    assert 0.05 <= play(lambda obs: rng.normal(size=(200, 4))) <= 0.25


def test_a_goal_that_covers_everything_pays_the_ceiling():
    assert play(lambda obs: np.zeros((2, 4)), arms=2, goal_size=100) == pytest.approx(40.04, abs=1e-3)


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_gymnasiums_checker_passes_and_frames_show_the_arm():
    env = gym.make(ID, render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    still = env.render()
    env.step(np.ones(4, np.float32))
    assert (still.shape, still.dtype) == ((400, 400, 3), np.uint8)
    assert (still != env.render()).any()


def test_the_first_observation_is_unitys():
    obs = gym.make_vec(ID, 200).reset(seed=0)[0]
    link = [1, 0, 0, -4.37113883e-08, 0, 0, 0, 0, 0, 0]
    assert_allclose(obs[:, :26], np.tile([0, -4, 0, *link, 0, -10, 0, *link], (200, 1)), rtol=1e-6)
    assert_allclose(np.hypot(obs[:, 26], obs[:, 28]), 8, rtol=1e-6)
    degrees = np.degrees(np.arctan2(obs[:, 26], obs[:, 28]))
    assert_allclose(degrees, degrees.round(), atol=1e-3)
    assert_array_equal(obs[:, [27, 29, 30, 31]], np.tile([-1, 0, 1, 0], (200, 1)))
    assert_allclose([obs[:, 32].min(), obs[:, 32].max()], [-1, 1], atol=0.05)


def test_the_goal_turns_by_its_speed_in_each_of_four_physics_steps():
    env = gym.make(ID, goal_speed=3.0)
    before, after = env.reset(seed=1)[0], env.step(np.zeros(4, np.float32))[0]
    turn = np.angle(complex(after[28], after[26]) / complex(before[28], before[26]), deg=True)
    assert turn == pytest.approx(4 * before[32], abs=1e-3)
    assert_allclose(after[:26], before[:26], atol=1e-6)


def test_the_vector_environment_resets_on_the_step_after_an_ending():
    envs = gym.make_vec(ID, 2, max_episode_steps=2, goal_size=100)
    first = envs.reset(seed=0)[0]
    steps = [envs.step(np.ones((2, 4))) for _ in range(3)]
    assert [step[3][0] for step in steps] == [False, True, False]
    assert_allclose([step[1][0] for step in steps], [0.04, 0.04, 0])
    assert_array_equal(steps[2][0][:, :26], first[:, :26])
    assert (steps[2][0][:, 32] != first[:, 32]).all()


def test_a_bad_argument_is_named():
    with pytest.raises(mt.UsageError, match="goal_size must be"):
        mt.train("ddpg", ID, env_kwargs={"goal_size": -1})


def test_the_study_goes_on_without_a_config_whose_runs_all_failed(monkeypatch, tmp_path):
    configs = reacher_study.choose([4], ["ppo"], None)
    survivor = types.SimpleNamespace(config=configs["PPO preset"], out=tmp_path)
    monkeypatch.setattr(reacher_study.run_files, "plot", lambda *_: None)
    monkeypatch.setattr(reacher_study, "sweep", lambda *_, **__: types.SimpleNamespace(runs=[survivor]))
    assert reacher_study.run_study(configs, ID, 1, tmp_path) == {"PPO preset": [survivor]}
