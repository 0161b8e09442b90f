"""What reaches the learner, whichever way it was collected."""

import subprocess
import sys

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from probes import COLLECTORS, LINE, TWO, CompiledCounter, Counter, Recording, record, same_weights, vector

import matinee as mt
from matinee.algorithms.a2c import A2CLearner
from matinee.algorithms.learner import Context, Rollout
from matinee.networks.normalizers import Normalizers
from matinee.spaces import Spaces
from matinee.training import pacing
from matinee.training.episodes import EpisodeTracker

COUNTERS = {
    "compiled": CompiledCounter,
    "factory": Counter,
    "reused array": lambda: Counter(reuse=True),
    "reused array, same step": lambda: vector(AutoresetMode.SAME_STEP, reuse=True).env,
    "reused array, disabled": lambda: vector(AutoresetMode.DISABLED, reuse=True),
    "reused array, next step": lambda: vector(AutoresetMode.NEXT_STEP, reuse=True),
    "same step": lambda: vector(AutoresetMode.SAME_STEP),
}
SMALL = Recording(num_envs=2, rollout_steps=12, epochs=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", COUNTERS)
def test_only_real_transitions_count_and_each_has_its_true_successor(name):
    (rollout,) = record(COUNTERS[name])
    valid = rollout["valid"][:, 0] > 0
    episodes = 3 if "next step" in name else 4
    assert rollout["obs"][valid, 0].tolist() == [0, 1, 2] * episodes
    assert rollout["next_obs"][valid, 0].tolist() == [1, 2, 3] * episodes
    assert rollout["truncated"][valid, 0].tolist() == [0, 0, 1] * episodes
    assert not rollout["terminated"].any()
    normalizers = rollout["normalizers"]
    assert normalizers.observations.moments.size == normalizers.returns.size == 2 * 3 * episodes
    assert_allclose(normalizers.observations.moments.mean, 1, rtol=1e-6)
    assert_allclose(normalizers.returns.mean, (1 + 1.98 + 2.9404) / 3, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", COUNTERS)
def test_episodes_and_steps_are_counted_exactly(name):
    run = mt.train(SMALL, COUNTERS[name], steps=60)
    assert run.steps == 72
    assert run.episodes.returns.tolist() == run.episodes.length.tolist() == [3] * 24
    assert run.episodes.step.tolist() == np.repeat(np.arange(6, 73, 6), 2).tolist()
    assert run.episodes.env_index.tolist() == [0, 1] * 12


def stub_networks(features, memory):
    return None, features[..., 0], None


def test_a_truncation_bootstraps_from_the_final_observation_and_invalid_rows_pass_nothing_on():
    config = mt.A2C(num_envs=1, rollout_steps=4, gamma=0.9, lam=1, normalize_advantages=False)
    spaces = Spaces(LINE, TWO)
    # Each observation is its own value: V(before) = 5, V(final) = 1 and V(reset) = 100.
    obs, next_obs = jnp.array([[5.0, 1, 100, 7], [1, 100, 7, 1234]])[..., None, None]
    truncated, valid = jnp.array([[1, 0, 0, 0], [1, 0, 1, 0]], bool)[..., None]
    zeros = jnp.zeros((4, 1))
    rollout = Rollout((obs,), zeros, (zeros, None), zeros, zeros > 0, truncated, (next_obs,), valid)
    context = Context(Normalizers.empty(spaces, False, False), None, 1.0)
    samples, _ = A2CLearner(config, spaces).samples(stub_networks, rollout, context)
    assert_allclose(samples.target[samples.valid], [0.9, 6.3], rtol=1e-6)


@pytest.mark.parametrize("env", [CompiledCounter, Counter])
def test_each_rollout_gets_new_randomness(env):
    rollouts = record(env, rollouts=3)
    assert len({tuple(rollout["key"]) for rollout in rollouts}) == 3
    assert len({tuple(rollout["action"].ravel()) for rollout in rollouts}) == 3


def test_every_episode_has_a_new_start():
    starts = [rollout["obs"][::3].ravel() for rollout in record(CompiledCounter(np.float32(1)), rollouts=13)]
    assert len(set(np.concatenate(starts))) == 104


class Narrow(mt.CompiledEnv):
    observation_space = LINE
    action_space = gym.spaces.Box(-0.1, 0.1, (1,))

    def reset(self, key):
        return 1000 + jax.random.normal(key, (1,))

    def observe(self, state):
        return state

    def step(self, state, action, key):
        # Poisson draws work only with JAX's default kind of key.
        return state + action, action + jax.random.poisson(key, 1.0), jnp.bool(False)


@pytest.mark.slow
@pytest.mark.parametrize("collector", COLLECTORS)
def test_the_ratio_is_one_before_any_update_although_actions_are_clipped(collector):
    config = mt.PPO(num_envs=2, rollout_steps=16, epochs=1, initial_std=1, lr=0.05, steps=160)
    run = mt.train(config, Narrow() if collector == "compiled" else "Pendulum-v1", backend="gymnasium")
    assert_allclose(run.metrics["kl"], 0, atol=1e-9)
    assert_array_equal(run.metrics["clip_fraction"], 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [mt.PPO(num_envs=1, rollout_steps=65, batch_size=64, epochs=1), mt.A2C(num_envs=1, rollout_steps=1)],
    ids=["leftover of one", "rollout of one"],
)
@pytest.mark.parametrize("env", [CompiledCounter, Counter])
def test_degenerate_batches_keep_weights_finite_and_still_learn(config, env):
    run = mt.train(config.replace(hidden=(4,)), env, steps=130)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(run.policy.weights))
    assert run.policy.weights[0].actor.head.bias.any()


def test_rewards_of_shape_one_are_numbers():
    class Boxed(gym.RewardWrapper):
        def reward(self, reward):
            return np.array([reward])

    boxed, plain = (mt.train(SMALL, env, steps=48) for env in (lambda: Boxed(Counter()), Counter))
    assert same_weights(boxed.policy, plain.policy)


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
@pytest.mark.slow
@pytest.mark.optimized
def test_where_chunks_fall_changes_nothing(backend, monkeypatch):
    config = mt.A2C(lr_decay=1, steps=5000)
    usual = mt.train(config, "Pendulum-v1", backend=backend)
    monkeypatch.setattr(pacing, "CHUNK_SECONDS", 0)
    single = mt.train(config, "Pendulum-v1", backend=backend)
    assert same_weights(usual.policy, single.policy)
    assert len(usual.episodes) == 24
    np.testing.assert_equal(vars(usual.episodes), vars(single.episodes))
    np.testing.assert_equal(usual.metrics, single.metrics)


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
def test_changing_numbers_compiles_nothing(backend, compilations):
    mt.train(mt.A2C(hidden=(3,)), "CartPole-v1", steps=1, backend=backend)
    assert len(compilations) <= 4  # starting and the chunk, or starting, the snapshot, acting and learning
    compilations.clear()
    changed = mt.A2C(
        hidden=(3,), lam=1, lr=np.float32(0.1), max_grad_norm=None, schedule_steps=5, initial_std=2
    )
    mt.train(changed, "CartPole-v1", steps=3000, seed=7, backend=backend)
    assert not compilations


def test_the_schedule_has_its_own_horizon():
    config = mt.A2C(lr_decay=1, schedule_steps=1280)
    short, long = (mt.train(config, "Pendulum-v1", steps=steps) for steps in (1280, 2560))
    assert_array_equal(short.metrics["kl"], long.metrics["kl"][:10])
    assert_array_equal(short.policy.weights[0].actor.head.weight, long.policy.weights[0].actor.head.weight)


class Broken(Counter):
    def __init__(self, result):
        super().__init__(length=1000)
        self.result = result

    def step(self, action):
        step = super().step(action)
        return self.result(*step) if self.count[0] == 50 else step


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (lambda obs, *rest: (obs * np.nan, *rest), r"Environment 0 .* step 50. The observation\[0\] is nan"),
        (lambda obs, _, *rest: (obs, np.inf, *rest), "Environment 0 .* step 50. The reward is inf"),
        (lambda obs, _, *rest: (obs, np.ones(2), *rest), "reward must be one number"),
        (lambda obs, *rest: (np.ones(3), *rest), r"shape \(3, ?\)"),
        (lambda *step: step[:3], "terminated, truncated"),
        (lambda *step: sys.exit(), "step 50. SystemExit"),
        (lambda *step: 1 / 0, "step 50. ZeroDivisionError"),
    ],
)
def test_a_misbehaving_environment_is_named_and_the_run_is_kept(result, cause, tmp_path):
    with pytest.raises(mt.EnvError, match=cause):
        mt.train(SMALL, lambda: Broken(result), steps=1000, out=tmp_path)
    assert np.isfinite(mt.load(tmp_path).value([1]))


@given(st.integers(0, 2**32 - 1), st.integers(1, 19))
def test_the_episode_log_matches_a_plain_loop_wherever_it_is_cut(seed, cut):
    rng = np.random.default_rng(seed)
    valid = rng.random((20, 3)) < 0.8
    reward, done = rng.normal(size=(20, 3)) * valid, (rng.random((20, 3)) < 0.3) & valid
    expected, totals = [], np.zeros((3, 2))
    for row, env in np.ndindex(20, 3):
        totals[env] += reward[row, env], valid[row, env]
        if done[row, env]:
            expected.append((valid[: row + 1].sum(), *totals[env], env))
            totals[env] = 0
    tracker = EpisodeTracker(3)
    first = tracker.add(0, reward[:cut], done[:cut], valid[:cut])
    second = tracker.add(valid[:cut].sum(), reward[cut:], done[cut:], valid[cut:])
    assert [row for part in (first, second) for row in zip(*part.values(), strict=True)] == expected


@pytest.mark.learning
@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's list of memory maps")
@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
def test_old_programs_are_unloaded(backend):
    code = f"""
import gc, matinee.runtime.compile_cache
matinee.runtime.compile_cache.MOST_LOADED = 4
for width in range(1, 6):
    matinee.train(matinee.A2C(hidden=(width,)), "CartPole-v1", steps=1, backend="{backend}")
    gc.collect()
    print(len(open("/proc/self/maps").readlines()))
"""
    first, second, third, *_, last = map(int, subprocess.check_output([sys.executable, "-c", code]).split())
    assert last - third < 300 < first, (first, second, third, last)
