import importlib

import pytest
from by_hand import RAW_KEY, TINY, assert_close, assert_resumes_exactly, episode

import matinee as mt

pytestmark = pytest.mark.suites


@pytest.fixture
def gymnax():
    return importlib.import_module("gymnax")


@pytest.mark.parametrize(
    ("name", "limit", "is_cut"),
    [
        ("CartPole-v1", 500, False),
        ("CartPole-v1", 4, True),
        ("Breakout-MinAtar", 3, True),
        ("Breakout-MinAtar", 999, False),
    ],
)
def test_its_transitions_are_the_suites_own(gymnax, name, limit, is_cut):
    env, params = gymnax.make(name)
    params = params.replace(max_steps_in_episode=limit)
    first, steps = episode((env, params), lambda obs: 0)
    obs, state = env.reset(RAW_KEY, params)
    assert_close(first, obs)
    for action, result in steps:
        obs, state, reward, *_ = env.step_env(RAW_KEY, state, action, params)
        assert_close((result.next_obs, result.reward), (obs, reward))
    assert (result.terminated, result.truncated, len(steps) == limit) == (not is_cut, is_cut, is_cut)


def test_a_run_resumes_by_its_id(tmp_path):
    run = assert_resumes_exactly("gymnax:Pendulum-v1", tmp_path, env_kwargs={"max_steps_in_episode": 10})
    assert set(run.episodes.length) == {10}


def test_the_pair_is_one_environment_to_a_sweep_and_a_check(gymnax):
    made = gymnax.make("CartPole-v1")
    assert len(mt.sweep(TINY, made, seeds=2, steps=64).runs) == 2
    assert mt.check(made).passed


def test_minatar_has_its_preset_by_id_and_as_an_object(gymnax):
    for env in ("gymnax:Breakout-MinAtar", gymnax.make("Asterix-MinAtar")):
        assert mt.preset("ppo", env).resolve(None).num_envs == 64


def test_mistakes_are_named(gymnax):
    with pytest.raises(mt.UsageError, match="Did you mean 'Breakout-MinAtar'"):
        mt.check("gymnax:Breakout-Minatari")
    wrappers = importlib.import_module("gymnax.wrappers.purerl")
    with pytest.raises(mt.UsageError, match="LogWrapper hides"):
        mt.check(wrappers.LogWrapper(gymnax.make("CartPole-v1")[0]))
