import importlib

import jax
import pytest
from by_hand import RAW_KEY, assert_close, assert_resumes_exactly, episode

import matinee as mt

pytestmark = pytest.mark.suites
NAME = "Navix-Empty-5x5-v0"


@pytest.mark.parametrize(("actions", "is_cut"), [([2, 2, 1, 2, 2], False), ([0] * 8, True)])
def test_its_transitions_are_the_suites_own(actions, is_cut):
    env, remaining = importlib.import_module("navix").make(NAME, max_steps=8), iter(actions)
    first, steps = episode(env, lambda obs: next(remaining))
    timestep, step = env.reset(RAW_KEY), jax.jit(env.step)
    assert_close(first, timestep.observation)
    for action, result in steps:
        timestep = step(timestep, action)
        assert_close((result.next_obs, result.reward), (timestep.observation, timestep.reward))
    assert (len(steps), result.terminated, result.truncated) == (len(actions), not is_cut, is_cut)


def test_a_run_resumes_by_its_id_and_is_watched(tmp_path):
    kwargs = {"max_steps": 8, "observation_fn": "symbolic_first_person"}
    run = assert_resumes_exactly(f"navix:{NAME}", tmp_path, env_kwargs=kwargs)
    assert len(mt.watch(run.policy, f"navix:{NAME}", env_kwargs=kwargs, video=tmp_path / "a.gif")) == 1
