import dataclasses
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import matinee as mt
from matinee.config.catalog import ALGORITHMS, _presets
from matinee.config.settings import parse_number


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: mt.PPO(gamma=99), "gamma must be .* at most 1, not 99"),
        (lambda: mt.PPO(gamma=float("nan")), "gamma must be"),
        (lambda: mt.PPO(lr="0.1"), "lr must be a number"),
        (lambda: mt.PPO(steps=0), "steps must be"),
        (lambda: mt.PPO(steps=10**400), "steps must be"),
        (lambda: mt.PPO(epochs=2.5), "whole number"),
        (lambda: mt.PPO(num_envs=True), "whole number"),
        (lambda: mt.PPO(shared="no"), "True or False"),
        (lambda: mt.PPO(hidden=64), "tuple"),
        (lambda: mt.PPO(hidden=(64, 0)), "each width"),
        (lambda: mt.PPO(activation="rleu"), "Did you mean 'relu'"),
        (lambda: mt.SAC(network="gru"), "A2C and PPO have gru"),
        (lambda: mt.PPO(0.9), "by name"),
        (lambda: mt.PPO(gama=0.9), "Did you mean 'gamma'"),
        (lambda: mt.PPO(gae_lambda=0.9), "calls it 'lam'"),
        (lambda: mt.PPO(learning_rate=0.1), "calls it 'lr'"),
        (lambda: mt.PPO(n_steps=8), "calls it 'rollout_steps'"),
        (lambda: mt.SAC(learning_rate=0.1), "'actor_lr' or 'critic_lr'"),
        (lambda: mt.PPO(num_envs=2, rollout_steps=8, batch_size=17), "only 16 transitions"),
        (lambda: mt.PPO(num_envs=10**6, rollout_steps=10**6), "at most"),
        (lambda: mt.DDPG(replay_size=10), "replay_size is only 10"),
        (lambda: mt.DDPG(action_layer=2), "no such hidden layer"),
        (lambda: mt.D4PG(value_min=0), "or neither"),
        (lambda: mt.preset("ppo", "CartPole-v1", total_timesteps=5), "calls it 'steps'"),
        (lambda: mt.train(mt.PPO(batch_size=10**6), "CartPole-v1"), "batch_size is 1,000,000"),
        (lambda: mt.train(mt.PPO(network=dict), "CartPole-v1"), r"network\(4, key\) must make"),
        (lambda: mt.train("pppo", "CartPole-v1"), "Did you mean 'ppo'"),
        (lambda: mt.train(mt.PPO, "CartPole-v1"), r"PPO\(\)"),
        (lambda: mt.train("ppo", "CartPole-v1", total_timesteps=5), "calls it 'steps'"),
        (lambda: mt.train("ppo", "CartPole-v1", lam=0.5), r"PPO\(lam=...\)"),
        (lambda: mt.train("ppo", "CartPole-v1", seed=-1), "seed must be"),
    ],
)
def test_mistakes_are_named(make, cause):
    with pytest.raises(mt.UsageError, match=cause):
        make()


def test_configs_are_frozen_values_in_plain_types():
    config = mt.A2C(lam=1, steps=2e5, hidden=[np.int64(8)], lr=np.float32(0.5))
    assert repr(config) == repr(mt.A2C(lam=1.0, steps=200_000, hidden=(8,), lr=0.5))
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.lam = 0


@pytest.mark.parametrize("text", ["200000", "200_000", "2e5", "200k", "200K", "0.2M"])
def test_ways_to_write_a_budget(text):
    assert parse_number(text) == 200_000


def test_a_preset_is_tuned_or_else_the_defaults_and_takes_overrides():
    tuned = mt.preset("PPO", "Pendulum-v1")
    assert tuned != mt.PPO() == mt.preset("ppo", "FrozenLake-v1") == mt.preset("ppo", lambda: None)
    assert mt.preset("ppo", "Pendulum-v1", lam=0.1) == tuned.replace(lam=0.1)


def test_a_family_preset_serves_its_other_members():
    assert mt.preset("sac", "Walker2d-v5") == mt.preset("sac", "Ant-v5") != mt.SAC()


def test_a_preset_fits_a_ready_made_environment():
    tuned = mt.preset("ppo", "CartPole-v1").resolve(None)
    for env, count in ((gym.make("CartPole-v1"), 1), (gym.make_vec("CartPole-v1", 4), 4)):
        config = mt.preset("ppo", env).resolve(count)
        assert (config.num_envs, config.rollout_size, config.lr) == (count, tuned.rollout_size, tuned.lr)


def test_a_preset_follows_other_sizes():
    assert mt.preset("ppo", "CartPole-v1", num_envs=1).rollout_steps == 256
    assert mt.preset("ppo", "CartPole-v1", num_envs=1024).rollout_steps == 8
    assert mt.preset("ppo", "CartPole-v1", rollout_steps=4).batch_size == 32


@pytest.mark.slow
def test_a_budget_within_the_warm_up_is_pointed_out():
    with pytest.warns(UserWarning, match="nothing is learned"):
        mt.train(mt.SAC(steps=500), "Pendulum-v1", callback=lambda run: True)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_has_a_sound_preset_for_all_that_it_fits(name):
    named = [env for entry in _presets(name) for env in entry["envs"]]
    expected = {"Pendulum-v1", "MountainCarContinuous-v0", "matinee/Reacher-v0", "mujoco", "box2d"}
    if name in ("a2c", "ppo", "trpo", "tnpg"):
        expected |= {"CartPole-v1", "Acrobot-v1", "MountainCar-v0"}
    if name == "trpo":  # whose defaults do as well there
        expected.remove("CartPole-v1")
    assert expected <= set(named)
    assert len(named) == len(set(named))
    for env in set(named) - {"minatar"}:  # which tests/suites has, as it needs gymnax
        member = {"mujoco": "Ant-v5", "box2d": "BipedalWalker-v3", "ale_py": "ALE/Pong-v5"}.get(env, env)
        assert mt.preset(name, member).resolve(None) != ALGORITHMS[name]().resolve(None)


def test_help_and_configs_need_no_jax():
    code = "import sys, matinee.cli.main as m\ntry: m.main(['train', 'ppo', '-h'])\n"
    code += "finally: assert 'jax' not in sys.modules"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--rollout-steps" in result.stdout


def test_every_public_name_exists():
    assert all(getattr(mt, name) is not None for name in mt.__all__)
