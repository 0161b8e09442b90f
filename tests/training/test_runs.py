"""Run folders, and what a call from Python leaves alone."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from probes import Counter

import matinee as mt

FILES = ["config.toml", "curve.png", "episodes.csv", "metrics.csv", "policy.safetensors"]
FILES += ["checkpoint.safetensors", "outcome.json", "timing.csv", ".lock"]

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def test_python_calls_are_silent_and_change_no_setting(capfd, tmp_path):
    before = dict(jax.config.values), dict(os.environ)
    mt.train(mt.A2C(), "CartPole-v1", steps=1000)
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())
    assert (dict(jax.config.values), dict(os.environ)) == before


def test_a_run_folder_holds_the_run():
    run = mt.train(mt.A2C(lam=0.5), "CartPole-v1", steps=3000, seed=3, out="a/b")
    assert run.steps == 3072
    assert sorted(path.name for path in run.out.iterdir()) == sorted(FILES)
    stored = tomllib.loads((run.out / "config.toml").read_text())
    assert mt.A2C(**stored["settings"]) == run.config
    assert (stored["seed"], stored["env"]["name"], stored["versions"]["jax"]) == (
        3,
        "CartPole-v1",
        jax.__version__,
    )
    episodes, metrics = (np.genfromtxt(run.out / name, delimiter=",", names=True) for name in FILES[2:4])
    assert_array_equal(episodes.tolist(), np.transpose(list(vars(run.episodes).values())[:4]))
    for name, column in run.metrics.items():
        assert_array_equal(metrics[name].astype(column.dtype), column)
    assert (run.out / "curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_ppo_reports_every_diagnostic():
    metrics = mt.train("ppo", "CartPole-v1", steps=1000).metrics
    names = {"policy_loss", "value_loss", "entropy", "kl", "clip_fraction", "explained_variance", "grad_norm"}
    assert set(metrics) == names | {"step"}
    assert metrics["entropy"][0] == pytest.approx(np.log(2), abs=0.03)


def test_a_run_is_never_overwritten():
    mt.train(mt.A2C(), "CartPole-v1", steps=1, out="a")
    before = [Path("a", name).read_bytes() for name in FILES]
    with pytest.raises(mt.UsageError, match="already holds a run"):
        mt.train(mt.A2C(), "CartPole-v1", steps=1, seed=1, out="a")
    assert [Path("a", name).read_bytes() for name in FILES] == before
    with pytest.raises(mt.UsageError, match="Cannot make the folder"):
        mt.train(mt.A2C(), "CartPole-v1", steps=1, out="a/config.toml")


def test_a_name_with_dollars_stays_text_in_the_plot():
    named = type("$\\nonsense$", (Counter,), {})
    assert (mt.train(mt.A2C(), named, steps=1, out="a").out / "curve.png").exists()


@pytest.mark.learning
def test_training_works_in_a_program_that_uses_float64():
    code = "import matinee as mt\nfor c in (mt.D4PG, mt.SAC, mt.TD3, mt.TRPO, mt.PPO):\n"
    code += "  for b in ('compiled', 'gymnasium'):\n"
    code += "    r = mt.train(c(hidden=(4,)), 'Pendulum-v1', steps=1100, backend=b)\n"
    code += "  mt.evaluate(r.policy, 'Pendulum-v1', 1)"
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"JAX_ENABLE_X64": "1"})
