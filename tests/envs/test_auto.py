"""What "auto" picks."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from plants import PLANTS, gap_closed
from probes import LINE, Noise
from simulators import Combination

import matinee as mt
from matinee.cli.main import main

IMAGE = Box(0, 255, (48, 48, 3), np.uint8)


def plain(name):
    return functools.partial(gym.make, name)


@pytest.mark.parametrize(
    ("env", "given", "expected"),
    [
        (PLANTS["Warehouse"], {}, mt.SAC),
        (PLANTS["Warehouse"], {"steps": 5_000_000}, mt.PPO),
        (PLANTS["Warehouse"], {"num_envs": 1024}, mt.PPO),
        (PLANTS["Warehouse"], {"lam": 0.5}, mt.PPO),
        (PLANTS["Warehouse"], {"steps": 5_000_000, "tau": 0.5}, mt.SAC),
        (lambda: Noise(LINE, LINE), {}, mt.PPO),
        (lambda: Noise(IMAGE, Discrete(2)), {"steps": 50_000}, mt.SAC),
        (lambda: Noise(IMAGE, Discrete(2)), {"steps": 500_000}, mt.PPO),
    ],
)
def test_the_algorithm_follows_the_spaces_the_budget_and_the_settings_given(env, given, expected):
    config = mt.preset("auto", env, **given)
    assert type(config) is expected
    assert {name: getattr(config, name) for name in given} == given


def test_a_small_budget_gets_more_updates_for_each_step():
    ratios = [
        mt.preset("auto", PLANTS["Lorry"], steps=steps).replay_ratio for steps in (100, 20_000, 320_000)
    ]
    assert ratios == [4, 1, 0.25]


@pytest.mark.parametrize(
    ("name", "noise"),
    [
        ("MountainCar-v0", "ou"),
        ("MountainCarContinuous-v0", "ou"),
        ("Pendulum-v1", "gaussian"),
        ("CartPole-v1", "gaussian"),
    ],
)
def test_noise_is_correlated_only_where_rewards_give_nothing_to_follow(name, noise):
    assert mt.preset("auto", plain(name)).noise == noise


def test_a_memory_is_added_only_where_there_is_nothing_to_see():
    assert mt.preset("auto", Combination).network == "gru"
    assert mt.preset("auto", plain("CliffWalking-v1")).network == "auto"


def test_an_id_has_no_say():
    assert mt.preset("auto", plain("Pendulum-v1")) == mt.preset("auto", gym.envs.classic_control.PendulumEnv)


@pytest.mark.parametrize(
    ("env", "given", "message"),
    [
        (None, {}, "for an environment"),
        (PLANTS["Lorry"], {"lam": 0.5, "tau": 0.5}, "lam is a setting of PPO and tau of SAC"),
        (PLANTS["Lorry"], {"gama": 0.5}, "gamma"),
        (PLANTS["Lorry"], {"steps": 0}, "steps must be"),
    ],
)
def test_what_cannot_be_picked_is_refused(env, given, message):
    with pytest.raises(mt.UsageError, match=message):
        mt.preset("auto", env, **given)


@pytest.mark.slow
def test_the_command_says_what_it_picked_and_a_sweep_repeats_it(tmp_path, capsys):
    words = f"train auto CartPole-v1 --steps 96 --hidden 4 --batch-size 4 --out {tmp_path / 'run'}"
    assert not main(words.split())
    assert "Picked: SAC, as replay gets the most from 96 steps; 4 updates a step" in capsys.readouterr().err
    run = mt.resume(tmp_path / "run")
    (again,) = mt.sweep(
        "auto", "CartPole-v1", grid={"hidden": [(4,)], "batch_size": [4]}, seeds=1, steps=96
    ).runs
    assert again.config == run.config
    assert again.episodes.returns.tolist() == run.episodes.returns.tolist()


@pytest.mark.learning
@pytest.mark.parametrize("name", ["PumpedStorage", "CompressorHouse", "Lorry"])
def test_it_learns_a_plant_in_few_steps(name):
    assert gap_closed(mt.train("auto", PLANTS[name], steps=15_000).policy, PLANTS[name]) > 0.85
