import importlib

import jax
import numpy as np
import pytest
from by_hand import RAW_KEY, TINY, assert_close, assert_resumes_exactly, episode

import matinee as mt

pytestmark = pytest.mark.suites


@pytest.mark.parametrize(
    ("name", "kwargs", "is_cut"),
    [("Snake-v1", {"time_limit": 3}, True), ("Knapsack-v1", {}, False), ("Tetris-v0", {}, False)],
)
def test_its_transitions_are_the_suites_own(name, kwargs, is_cut):
    env = importlib.import_module("jumanji").make(name, **kwargs)
    first, steps = episode(env, lambda obs: obs["action_mask"].argmax())
    (state, timestep), step = env.reset(RAW_KEY), jax.jit(env.step)
    assert_close(first, timestep.observation._asdict())
    for action, result in steps:
        assert not timestep.last()
        if name == "Tetris-v0":  # whose options are the combinations of two choices
            action = np.array(np.unravel_index(action, timestep.observation.action_mask.shape))
        state, timestep = step(state, action)
        assert_close((result.next_obs, result.reward), (timestep.observation._asdict(), timestep.reward))
    assert timestep.last()
    assert (result.terminated, result.truncated) == (not is_cut, is_cut)


def test_masks_are_obeyed_and_a_policy_takes_the_suites_observation():
    env = importlib.import_module("jumanji").make("TSP-v1")
    run = mt.train(TINY, env, steps=192)
    assert set(run.episodes.length) == {20}  # a city visited twice would end it sooner
    observation = env.reset(RAW_KEY)[1].observation
    assert jax.jit(run.policy)(observation) == run.policy(observation)


def test_a_run_resumes_by_its_id(tmp_path):
    assert len(assert_resumes_exactly("jumanji:Maze-v0", tmp_path, env_kwargs={"time_limit": 10}).episodes)
