"""`demos=` and `imitate`: learning from a controller or a log."""

import gymnasium as gym
import numpy as np
import plants
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logged_play import log
from scipy import stats

import matinee as mt
from matinee.cli.main import main
from matinee.imitation import datasets
from matinee.spaces.actions import Actions
from matinee.storage.checkpoint import Checkpoint

SMALL = mt.PPO(hidden=(32,), activation="relu")
NESTED = Actions(
    gym.spaces.Dict(
        a=gym.spaces.Box(2, 10, (2,)), b=gym.spaces.Discrete(3, start=-1), c=gym.spaces.MultiBinary(2)
    )
)


def balance(obs):
    return int(obs[2] + 0.3 * obs[3] + 0.02 * obs[0] + 0.05 * obs[1] > 0)


@given(st.integers(0, 2**32 - 1))
def test_encoding_undoes_decoding(seed):
    actions = NESTED.random(np.random.default_rng(seed), 5, None)
    for ours, theirs in zip(NESTED.decode(NESTED.encode(actions)), actions, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_a_comparison_has_welchs_interval():
    ours, theirs = [10.0, 12, 15, 11], [1.0, 9, 3]
    low, high = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    line = mt.Evaluation.of_returns(ours).versus(mt.Evaluation.of_returns(theirs))
    interval = f"(95% interval {low:+.4g} to {high:+.4g})"
    verdict = "not told apart, with a difference of +7.667"
    assert line == f"Mean return 12 against the teacher's 4.3333: {verdict} {interval}"


@pytest.fixture(autouse=True)
def own_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


@pytest.mark.slow
def test_a_dataset_is_cloned_without_an_environment_and_fills_replay(tmp_path):
    dataset = log("CartPole-v1", balance, 4, "pole/rule-v0")
    assert mt.evaluate(mt.imitate("pole/rule-v0", config=SMALL), "CartPole-v1", 4).mean > 450
    config = mt.SAC(hidden=(32,), batch_size=16, replay_ratio=0.05, frames=2, steps=16)
    run = mt.train(config, "CartPole-v1", demos=tmp_path / "datasets/pole/rule-v0", out=tmp_path / "run")
    assert (run.steps, run.teacher.mean) == (16, 500)
    assert mt.evaluate(run.policy, "CartPole-v1", 4).mean > 450
    state = Checkpoint.load(run.out / "checkpoint.safetensors").state
    assert state["training.algorithm.replay.size"] == dataset.total_steps + 16
    stored = state["training.algorithm.replay.data.obs.0"]
    np.testing.assert_array_equal(stored[:2000:4], dataset[0].observations[:-1])  # the first of four slots


def with_nan(env):
    return gym.wrappers.TransformObservation(env, lambda obs: obs * [1, np.nan, 1], env.observation_space)


@pytest.mark.parametrize(
    ("env", "action", "spoil", "message"),
    [
        ("Pendulum-v1", 2.5, lambda env: env, r"episode 0 of bad-v0: at step 0, the action\[0\] is 2.5"),
        ("Pendulum-v1", 0, with_nan, r"episode 0 of bad-v0: at step 0, the observation\[1\] is nan"),
        ("MountainCarContinuous-v0", 0, lambda env: env, r"every episode of bad-v0, the observation is Box"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_bad_dataset_is_refused_by_episode_and_field(env, action, spoil, message):
    dataset = log(env, lambda obs: np.float32([action]), 1, "bad-v0", spoil)
    with pytest.raises(mt.UsageError, match=message):
        mt.train("sac", "Pendulum-v1", demos=dataset)


def test_a_dataset_that_is_absent_or_too_large_is_refused(monkeypatch):
    with pytest.raises(mt.UsageError, match="minari download"):
        mt.imitate("D4RL/door/human-v2")
    monkeypatch.setattr(datasets, "MOST_BYTES", 1000)
    with pytest.raises(mt.UsageError, match="has 500 steps"):
        mt.imitate(log("CartPole-v1", balance, 1, "large-v0"))


@pytest.mark.parametrize(
    ("teacher", "error", "message"),
    [
        (lambda obs: 2, mt.UsageError, "teacher's action is 2"),
        (lambda obs: 1 / 0, mt.EnvError, "teacher failed. ZeroDivisionError"),
        (3, mt.UsageError, "demos must be a function"),
    ],
)
def test_a_bad_teacher_is_named(teacher, error, message):
    with pytest.raises(error, match=message):
        mt.train("ppo", "CartPole-v1", demos=teacher, backend="gymnasium")


@pytest.mark.slow
@pytest.mark.usefixtures("in_an_empty_folder")
def test_from_the_command_line_a_clone_is_set_beside_its_teacher(tmp_path, capsys):
    (tmp_path / "rule.py").write_text("def act(obs): return int(obs[2] + 0.3 * obs[3] > 0)\n")
    network = "--hidden 32 --activation relu"
    assert main(f"imitate rule.py:act --env CartPole-v1 --steps 3k {network} --out clone".split()) == 0
    assert main("eval clone --episodes 4 --no-sample".split()) == 0
    assert "against the teacher's" in capsys.readouterr().out
    assert main(f"train ppo CartPole-v1 --demos rule.py:act --steps 6k {network} --out run".split()) == 0
    assert main("report run".split()) == 0
    assert "against the teacher's" in " ".join(capsys.readouterr().out.split())
    assert Checkpoint.load(tmp_path / "run/checkpoint.safetensors").logs["metrics"]["step"][0] > 1200


@pytest.mark.learning
def test_a_mixed_action_is_cloned():
    plant = plants.CompressorHouse
    policy = mt.imitate(plant().good_action, plant, steps=4000, config=mt.SAC(hidden=(32, 32)))
    assert plants.gap_closed(policy, plant) > 0.9


@pytest.mark.learning
@pytest.mark.parametrize("plant", plants.PLANTS.values())
def test_each_plants_controller_is_cloned(plant):
    assert plants.gap_closed(mt.imitate(plant().good_action, plant), plant) > 0.95
