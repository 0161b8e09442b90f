"""What a release has saved opens in every later one. The samples must never be written again."""

import json
import pickle
import shutil
from pathlib import Path

import jax
import jax.experimental.serialize_executable  # before a test takes away pickle, which it needs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import matinee as mt
from matinee.storage.checkpoint import Checkpoint

TESTS = Path(__file__).parents[1]
RUNS = [file.parent.relative_to(TESTS).as_posix() for file in sorted(TESTS.glob("format_*/*/config.toml"))]

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


@pytest.mark.parametrize("samples", ["format_1", "format_2"])
def test_policies_open_without_pickle_and_act_as_they_did(samples, monkeypatch):
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, None)
    recorded = json.loads((TESTS / samples / "recorded.json").read_text())
    for name, expected in recorded.items():
        policy = mt.load(TESTS / samples / name)
        obs = policy.spaces.observations.join(tuple(map(np.array, expected["obs"])))
        assert_allclose(
            np.hstack(jax.tree.leaves(policy.step(obs, mask=expected["mask"]))), expected["step"], atol=1e-5
        )
        assert_allclose(policy.value(obs), expected["value"], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*from there on")
@pytest.mark.parametrize("name", RUNS)
def test_checkpoints_resume(name):
    saved = Checkpoint.load(TESTS / name / "checkpoint.safetensors")
    run = mt.resume(shutil.copytree(TESTS / name, "a"), steps=saved.steps + 1)
    assert run.steps == saved.steps + run.config.rollout_size
    assert_array_equal(run.episodes.returns[:2], saved.logs["episodes"]["return"][:2])
    assert_allclose(run.policy.value([1, 0, 0]), mt.load(TESTS / name).value([1, 0, 0]), rtol=0.5)


@pytest.mark.slow
def test_a_sweep_of_format_2_is_found_and_extended():
    (folder,) = shutil.copytree(TESTS / "format_2/sweep", Path("s")).glob("ppo-*")
    config = mt.PPO(hidden=(), num_envs=2, rollout_steps=25, steps=100, epochs=1)
    runs = mt.sweep(config, "CartPole-v1", seeds=2, out="s", parallel=1).runs
    assert [run.out.parent.name for run in runs] == [folder.name] * 2
