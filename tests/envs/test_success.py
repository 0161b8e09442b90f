"""Success rates, and what a compiled environment may tell besides its steps."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import matinee as mt
from matinee.envs import compiled
from matinee.spaces import Spaces
from matinee.storage.logs import RunLog
from matinee.training.progress import Tick

TINY = mt.A2C(num_envs=2, rollout_steps=8, hidden=(4,), gamma=0.9)


class Alternating(gym.Env):
    """Every other episode succeeds, and earns 1. Its info says nothing in the first `silent` episodes."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, silent=0, key="is_success"):
        self.silent, self.key = silent, key

    def reset(self, *, seed=None, options=None):
        self.episode = 0 if seed is not None else self.episode + 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        info = {} if self.episode < self.silent else {self.key: np.bool(self.episode % 2)}
        return np.zeros(1, np.float32), float(self.episode % 2), True, False, info


@pytest.mark.parametrize("key", ["is_success", "success"])
def test_success_shows_everywhere_unasked(key):
    run = mt.train(TINY, Alternating, steps=64, env_kwargs={"key": key})
    np.testing.assert_array_equal(run.episodes.info["is_success"], run.episodes.returns)
    assert "success 50%" in repr(run)
    assert "success 50%" in Tick.of(run).details
    assert "Success" in repr(mt.report(run))
    assert mt.report(run).settings[0]["success"] == 0.5
    result = mt.evaluate(run.policy, Alternating, 32, env_kwargs={"key": key})
    np.testing.assert_array_equal(result.info["is_success"], result.returns)


def test_a_success_that_is_first_mentioned_late_still_gets_its_column(tmp_path):
    mt.train(TINY, Alternating, steps=2000, env_kwargs={"silent": 700}, out=tmp_path, eval_every=64)
    episodes = RunLog.read(tmp_path).episodes
    assert np.isnan(episodes.success[:1400]).all()
    np.testing.assert_array_equal(episodes.success[1400:], episodes.returns[1400:])


def test_without_it_there_is_no_column():
    run = mt.train(TINY, Alternating, steps=64, env_kwargs={"key": "other"})
    assert not run.episodes.info
    assert "uccess" not in repr(run) + repr(mt.report(run))


class Counter(mt.CompiledEnv):
    """Counts its steps, is cut at the fifth, and carries `ballast` numbers."""

    ballast: int = 1
    observation_space, action_space = gym.spaces.Box(0, 5, (1,)), gym.spaces.Discrete(2)

    def reset(self, key):
        return jnp.float32(0), jax.random.uniform(key, (self.ballast,))

    def observe(self, state):
        return state[0][None]

    def step(self, state, action, key):
        return (state[0] + 1, state[1]), state[1][0], False

    def truncated(self, state):
        return state[0] >= 5

    def info(self, state):
        return {"count": state[0], "deep": {"first": state[1][0]}, "is_success": state[1][0] > 0.5}

    def render(self, state):
        return np.full((16, 16, 3), 40 * state[0], np.uint8)


@pytest.mark.slow
@pytest.mark.parametrize("ballast", [1, 100])
def test_a_compiled_environment_truncates_and_has_info_across_a_resume(tmp_path, ballast):
    mt.train(TINY, Counter(ballast), steps=32, log_info=["count:sum", "deep.first"], out=tmp_path)
    episodes = mt.resume(tmp_path, env=Counter(ballast), steps=96).episodes
    assert set(episodes.length) == {5}
    assert set(episodes.info["count:sum"]) == {15}
    assert len(set(episodes.returns)) == len(episodes)  # each starts anew
    np.testing.assert_allclose(5 * episodes.info["deep.first"], episodes.returns, rtol=1e-5)
    np.testing.assert_array_equal(episodes.success, episodes.returns > 2.5)


def test_a_large_state_is_not_drawn_ahead_for_each_step():
    env, key = Counter(10_000), jax.random.key(0)
    envs = compiled.CompiledEnvs(env, Spaces(env.observation_space, env.action_space), False)
    slots = jax.eval_shape(lambda: compiled.start(env, jax.random.split(key, 4)))
    drawn = jax.eval_shape(lambda: envs.draw(key, key, (128, 4), slots))
    assert sum(leaf.size for leaf in jax.tree.leaves(drawn)) < 10_000


def test_a_compiled_environment_is_watched_through_its_picture(tmp_path):
    mt.watch(lambda obs: 0, Counter(), video=tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as video:
        video.seek(video.n_frames - 1)
        assert video.convert("RGB").getpixel((0, 0)) == (200, 200, 200)
