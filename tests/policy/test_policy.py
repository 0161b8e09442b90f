"""Using, evaluating, saving and loading a policy."""

import copy
import json
import subprocess
import sys
import tracemalloc

import equinox as eqx
import gymnasium as gym
import jax
import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from probes import CompiledCounter, Counter, Noise, same_weights, vector

import matinee as mt
from matinee.spaces.actions import Actions
from matinee.storage.files import load_tensors, save_tensors

QUICK = mt.A2C(hidden=(8,), num_envs=2, rollout_steps=8, steps=64)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A run on observations of 1000 ± 1."""
    env = lambda: Noise(spaces.Box(999, 1001, (2,)), spaces.Discrete(3, start=-1))  # noqa: E731
    return mt.train(QUICK, env, out=tmp_path_factory.mktemp("run"))


OBS = np.random.default_rng(0).uniform(999, 1001, (50, 2))


def test_one_observation_or_a_batch(saved):
    policy = saved.policy
    assert policy(OBS).tolist() == [policy(obs) for obs in OBS]
    assert len(set(policy(OBS))) > 1
    assert policy.action_space.contains(policy(OBS[0].tolist()))
    assert policy.step(OBS[0]) == (policy(OBS[0]), None)
    assert_allclose(policy.value(OBS)[0], float(policy.value(OBS[0])), rtol=1e-5)


def test_sampling_is_seeded(saved):
    first, again, other = (saved.policy.sample(OBS, seed=seed).tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert set(first) == {-1, 0, 1}


def test_a_mask_rules_actions_out(saved):
    assert set(saved.policy.sample(OBS, seed=0, mask=[1, 0, 1])) == {-1, 1}
    assert saved.policy(OBS[:3], mask=np.eye(3)).tolist() == [-1, 0, 1]
    with pytest.raises(mt.UsageError, match="an allowed action"):
        saved.policy(OBS[0], mask=[0, 0, 0])


@pytest.mark.parametrize(
    "obs", [np.zeros(3), np.zeros((2, 2, 2)), 1.0, (np.zeros(2), {}), [np.nan, 0], "text"]
)
def test_a_bad_observation_is_refused(saved, obs):
    with pytest.raises(mt.UsageError, match="observation"):
        saved.policy(obs)


def test_the_normalisers_travel_with_the_policy_to_a_new_process(saved):
    assert_allclose(saved.policy.weights[1].observations.moments.mean, 1000, atol=0.3)
    code = "import json, sys, matinee as mt; p = mt.load(sys.argv[1]); o = json.load(sys.stdin)\n"
    code += "print(json.dumps([p(o).tolist(), p.value(o).tolist()]))"
    command = [sys.executable, "-c", code, saved.out]
    printed = subprocess.check_output(command, input=json.dumps(OBS.tolist()), text=True)
    assert json.loads(printed) == [saved.policy(OBS).tolist(), saved.policy.value(OBS).tolist()]
    assert same_weights(saved.policy, mt.load(saved.out / "policy.safetensors")), "acting changed the policy"


def test_a_policy_can_be_copied(saved):
    assert_array_equal(saved.policy(OBS), copy.deepcopy(saved.policy)(OBS))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observation_space", "action_space"),
    [
        (spaces.Box(-1, 1, (2, 3), np.float64), spaces.Box(-0.1, 0.1, (2, 2), np.float64)),
        (spaces.Box(0, 255, (3,), np.uint8), spaces.Box(0, 5, (2,), np.int32)),
        (spaces.Box(-1, 1, ()), spaces.Box(-1, 1, ())),
        (
            spaces.Dict(
                b=spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)]), a=spaces.MultiDiscrete([2, 3])
            ),
            spaces.Box(np.float32([-np.inf, 0, -3.4e38]), np.float32([np.inf, np.inf, 3.4e38])),
        ),
    ],
)
def test_other_spaces_train_save_load_and_act(observation_space, action_space, tmp_path):
    def make():
        return Noise(observation_space, action_space)

    run = mt.train(QUICK.replace(initial_std=3), make, out=tmp_path)
    loaded, obs = mt.load(tmp_path), make().reset(seed=0)[0]
    assert (loaded.observation_space, loaded.action_space) == (observation_space, action_space)
    assert_array_equal(loaded(obs), run.policy(obs))
    assert action_space.contains(loaded.sample(obs))
    assert np.abs(loaded(obs)).max() < 10
    assert mt.evaluate(loaded, make, episodes=2).lengths.tolist() == [5, 5]


def test_a_zero_output_is_the_middle_of_the_bounds():
    actions = Actions(spaces.Box(np.float32([0, -10]), np.float32([1, -2])))
    assert_allclose(actions.decode(np.array([[0, 0], [-1, 1], [5, -5]]))[0], [[0.5, -6], [0, -2], [1, -10]])


@pytest.mark.learning
@pytest.mark.parametrize("algorithm", [mt.TD3, mt.D4PG, mt.SAC])
def test_off_policy_networks_load_whole(algorithm, tmp_path):
    run = mt.train(
        algorithm(hidden=(8,), batch_size=8, warmup_steps=0), "Pendulum-v1", steps=64, out=tmp_path
    )
    loaded, obs = mt.load(tmp_path), [1, 0, 0]
    assert same_weights(loaded, run.policy)
    assert loaded.value(obs) == run.policy.value(obs)
    assert loaded.sample(obs, seed=0) != loaded(obs)


def my_torso(inputs, key):
    return eqx.nn.MLP(inputs, 5, width_size=7, depth=1, final_activation=jax.nn.tanh, key=key)


@pytest.mark.slow
def test_a_torso_of_ones_own_trains_and_must_be_named_to_load(tmp_path):
    run = mt.train(QUICK.replace(network=my_torso), "CartPole-v1", out=tmp_path)
    with pytest.raises(mt.UsageError, match="network="):
        mt.load(tmp_path)
    assert mt.load(tmp_path, network=my_torso).value(np.ones(4)) == run.policy.value(np.ones(4))


@given(st.data())
def test_a_damaged_file_is_refused_or_unchanged(saved, data):
    original = (saved.out / "policy.safetensors").read_bytes()
    at = data.draw(st.integers(0, len(original) - 1))
    tail = data.draw(st.sampled_from([b"", bytes([original[at] ^ 1]) + original[at + 1 :]]))
    (path := saved.out / "damaged").write_bytes(original[:at] + tail)
    try:
        policy = mt.load(path)
    except mt.UsageError:
        return
    assert same_weights(policy, saved.policy)


@pytest.mark.parametrize(
    ("header", "cause"),
    [({}, "not a Matinee policy"), ({"format": "matinee-policy", "format_version": "9"}, "Upgrade")],
)
def test_foreign_newer_and_missing_files_are_refused(header, cause, tmp_path):
    with pytest.raises(mt.UsageError, match="no policy at"):
        mt.load(tmp_path)
    safetensors.numpy.save_file({"x": np.zeros(1)}, tmp_path / "policy.safetensors", header)
    with pytest.raises(mt.UsageError, match=cause):
        mt.load(tmp_path)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_evaluation_does_not_favour_short_episodes(mode):
    envs = gym.vector.SyncVectorEnv([lambda: Counter(1), lambda: Counter(10)], autoreset_mode=mode)
    result = mt.evaluate(lambda obs: 0, gym.vector.VectorWrapper(envs), episodes=10)
    assert sorted(result.returns) == sorted(result.lengths) == [1] * 5 + [10] * 5
    assert_allclose([result.mean, *result.interval], [5.5, 2.1068, 8.8932], atol=1e-4)


@pytest.mark.parametrize("env", [Counter, Counter(), CompiledCounter(), vector(AutoresetMode.NEXT_STEP, 4)])
@pytest.mark.parametrize("episodes", [1, 7])
def test_evaluation_plays_exactly_the_episodes_asked_for(env, episodes):
    assert mt.evaluate(lambda obs: 0, env, episodes).returns.tolist() == [3] * episodes


def test_evaluation_plays_gymnasiums_own_environment_and_is_seeded(monkeypatch):
    first, again, other = (mt.evaluate(lambda obs: [0], "Pendulum-v1", 2, seed).mean for seed in (0, 0, 1))
    assert first == again != other
    monkeypatch.setattr("gymnasium.envs.classic_control.pendulum.PendulumEnv.step", lambda self, u: 1 / 0)
    with pytest.raises(mt.EnvError, match="ZeroDivisionError"):
        mt.evaluate(lambda obs: [0], "Pendulum-v1")


def test_an_endless_episode_is_cut_with_a_warning():
    envs = gym.vector.SyncVectorEnv([lambda: Counter(7), lambda: Counter(-1)])
    with pytest.warns(UserWarning, match="3 of 6 episodes did not end"):
        assert sorted(mt.evaluate(lambda obs: 0, envs, 6, max_steps=20).returns) == [7] * 3 + [20] * 3


def test_evaluation_refuses_what_does_not_fit(saved):
    with pytest.raises(mt.UsageError, match="The policy maps"):
        mt.evaluate(saved.policy, "CartPole-v1")
    with pytest.raises(mt.UsageError, match=r"run\.policy"):
        mt.evaluate(saved, "CartPole-v1")
    with pytest.raises(mt.UsageError, match="does not fit"):
        mt.evaluate(lambda obs: 0.7, "CartPole-v1")


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        (
            "spaces",
            {"observation": {"type": "Box", "low": 0, "high": 1, "shape": [2 * 10**9], "dtype": "f4"}},
            "most",
        ),
        ("spaces", {"action": {"type": "Discrete", "n": 2 * 10**9, "start": 0, "dtype": "int64"}}, "most"),
        ("architecture", {"hidden": [10**6, 10**6]}, "at most 8,192"),
        ("architecture", {"hidden": [8192] * 64}, "does not fit"),
        ("architecture", {"activation": "swish"}, "activation must be one of"),
        ("architecture", {"critics": 10**9}, "critics must be"),
    ],
)
def test_a_file_that_describes_the_impossible_is_refused_before_it_is_allocated(
    saved, tmp_path, part, change, cause
):
    _, description, tensors = load_tensors(saved.out / "policy.safetensors", "policy")
    description[part] |= change
    save_tensors(tmp_path / "huge.safetensors", "policy", description, tensors)
    tracemalloc.start()
    try:
        with pytest.raises(mt.UsageError, match=cause):
            mt.load(tmp_path / "huge.safetensors")
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()
