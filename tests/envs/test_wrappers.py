"""`wrappers=` and `--wrapper`."""

import tomllib

import gymnasium as gym
import numpy as np
import pytest

import matinee as mt
from matinee.cli.main import main

TINY = mt.PPO(num_envs=2, rollout_steps=32, epochs=1, hidden=(8,), steps=64)


def doubled(env):
    return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)


def plus_one(env):
    return gym.wrappers.TransformReward(env, lambda reward: reward + 1)


def test_wrappers_go_around_every_copy_in_order():
    run = mt.train(TINY, "CartPole-v1", steps=256, wrappers=[doubled, plus_one], eval_every=128)
    assert run.env.backend == "gymnasium"
    assert set(run.episodes.env_index) == {0, 1}
    np.testing.assert_array_equal(run.episodes.returns, 3 * run.episodes.length)
    result = mt.evaluate(run.policy, "CartPole-v1", 3, wrappers=[plus_one, doubled])
    np.testing.assert_array_equal(result.returns, 4 * result.lengths)


def test_the_ids_preset_stays():
    run = mt.train("ppo", "CartPole-v1", steps=1, wrappers=[doubled])
    assert run.config.replace(steps=50_000) == mt.preset("ppo", "CartPole-v1").resolve(None)


def test_a_run_names_its_wrappers_and_needs_them_again(tmp_path):
    mt.train(TINY, "CartPole-v1", wrappers=[doubled], out=tmp_path)
    assert tomllib.loads((tmp_path / "config.toml").read_text())["env"]["wrappers"] == [
        "test_wrappers:doubled"
    ]
    with pytest.raises(mt.UsageError, match=r"test_wrappers:doubled.*wrappers="):
        mt.resume(tmp_path, steps=128)
    with pytest.warns(UserWarning, match="episodes start afresh"):
        run = mt.resume(tmp_path, steps=256, wrappers=[doubled])
    np.testing.assert_array_equal(run.episodes.returns, 2 * run.episodes.length)


def test_a_sweep_keeps_other_wrappers_apart(tmp_path):
    runs = [
        mt.sweep(TINY, "CartPole-v1", seeds=1, wrappers=[wrapper], out=tmp_path, parallel=1).runs[0]
        for wrapper in (doubled, plus_one)
    ]
    assert runs[0].out != runs[1].out


@pytest.mark.parametrize(
    ("wrappers", "message"),
    [
        (doubled, "must be a list"),
        ([3], "must be a function"),
        (["gymnasium.wrappers:Nothing"], "Could not find the wrapper"),
        ([lambda env: None], "gave None"),
        ([gym.wrappers.TimeLimit], "TimeLimit failed.*max_episode_steps"),
    ],
)
def test_a_wrong_wrapper_is_named(wrappers, message):
    with pytest.raises(mt.UsageError, match=message):
        mt.check("CartPole-v1", wrappers=wrappers)


@pytest.mark.slow
@pytest.mark.usefixtures("in_an_empty_folder")
def test_minigrid_from_the_command_line(capsys):
    train = "train ppo MiniGrid-Empty-5x5-v0 --steps 64 --num-envs 2 --rollout-steps 32 --out run".split()
    assert main(train) == 2
    message = capsys.readouterr().err
    assert "observation['mission']" in message
    cure = message[message.index("--wrapper") :].strip().removesuffix(".").split()
    assert main([*train, *cure]) == 0
    assert main("eval run --episodes 1".split()) == 2
    assert " ".join(cure) in capsys.readouterr().err
    assert main(["eval", "run", "--episodes", "1", *cure]) == 0


@pytest.mark.slow
def test_a_wrapper_in_a_file_reaches_workers(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from gymnasium.wrappers import TransformReward\n"
        "def tripled(env): return TransformReward(env, lambda reward: 3 * reward)\n"
    )
    run = mt.train(TINY, "CartPole-v1", steps=128, wrappers=[f"{tmp_path}/mine.py:tripled"], workers=2)
    assert len(run.episodes)
    np.testing.assert_array_equal(run.episodes.returns, 3 * run.episodes.length)
