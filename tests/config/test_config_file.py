"""`--config`."""

import json
from pathlib import Path

import pytest
from probes import same_weights

import matinee as mt
from matinee.cli.flags import Parser
from matinee.cli.main import main
from matinee.cli.request import Request, declare_request

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def request(content, *words):
    Path("mine.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    parser = Parser("matinee train", None, [*words, "--config", "mine.toml"])
    declare_request(parser)
    return Request.of(parser.read())


@pytest.mark.parametrize(
    "content",
    [
        "lam = 0.9\nsteps = 200_000\nhidden = [64, 32]\nrollout_steps = 16\nnormalize_rewards = false",
        '\ufeff# mine\r\nLam = "0.9"\r\nsteps = 2e5\r\nhidden = "64x32"\r\n'
        'rollout-steps = 16.0\r\nnormalize_rewards = "False"\r\n',
        'steps = "200k"\n\n[settings]\nlam = 9e-1  # λ\nhidden = [64, 32,]\n'
        "rollout_steps = 16\nnormalize_rewards = 0",
    ],
)
def test_a_file_as_people_type_it(content):
    expected = {
        "lam": 0.9,
        "steps": 200_000,
        "hidden": (64, 32),
        "rollout_steps": 16,
        "normalize_rewards": False,
    }
    assert request(content, "ppo", "CartPole-v1").settings == expected
    assert request(content, "ppo", "CartPole-v1", "--lam", "0").settings == expected | {"lam": 0}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("gama = 1", "mine.toml has the key 'gama'.*Did you mean 'gamma'"),
        ("gae_lambda = 1", "calls it 'lam'"),
        ("[setings]\nlam = 1", "Did you mean 'settings'"),
        ("lam = 2", "In mine.toml, lam must be"),
        ("lam = 0,9", r"not valid TOML.*line 1"),
        ("lam = 1\n[settings]\nlam = 0", "lam twice"),
        ("lam = 1".encode("utf-16"), "Save it as UTF-8"),
        ("algorithm = 'sac'", "is for sac, not ppo"),
        ("settings = 3", "must be a table"),
        ("[env]\nunstored_kwargs = 3", "environment is wrong"),
        ("[env.kwargs]\n[env_kwargs]", "kwargs twice"),
        ("[env]\ng = 3", r"\[env.kwargs\]"),
        ("format_version = 3", "Upgrade"),
        ("network = 'evil.py:torso'", "no code that only a file names"),
    ],
)
def test_a_mistake_in_the_file_is_named(content, cause):
    with pytest.raises(mt.UsageError, match=cause):
        request(content, "ppo", "CartPole-v1")


def test_a_file_names_no_code_to_run(capsys):
    Path("mine.toml").write_text("algorithm = 'ppo'\nenv = 'evil.py:Env'")
    assert main(["train", "--config", "mine.toml"]) == 2
    assert capsys.readouterr().err.endswith("matinee train --config mine.toml ppo evil.py:Env\n")


def test_a_runs_own_config_repeats_it(capsys):
    config = mt.A2C(hidden=(4,), num_envs=4, rollout_steps=8, lr_decay=0.5, max_grad_norm=None)
    run = mt.train(config, "Pendulum-v1", steps=1000, seed=3, env_kwargs={"g": 5}, out="a")
    assert main(["train", "--config", "a/config.toml", "--json"]) == 0
    assert same_weights(mt.load(json.loads(capsys.readouterr().out)["out"]), run.policy)
    assert request(Path("a/config.toml").read_bytes(), "--steps", "2000").settings["schedule_steps"] == 2000


def test_a_config_of_format_1_keeps_the_plain_networks():
    settings = request((Path(__file__).parents[1] / "format_1/sac/config.toml").read_bytes()).settings
    assert {name: settings[name] for name in mt.SAC.PLAIN} == mt.SAC.PLAIN
