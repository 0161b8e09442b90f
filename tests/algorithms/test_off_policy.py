"""Replay, exploration and the schedule of updates."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from numpy.testing import assert_allclose, assert_array_equal
from probes import LINE, UNIT, Counter, probe, same_weights, state_of, trainer_for, vector

import matinee as mt
from matinee.algorithms.ddpg import DDPGLearner
from matinee.algorithms.learner import Rollout
from matinee.algorithms.td3 import TD3Learner
from matinee.envs.opening import open_env
from matinee.replay.buffer import Replay
from matinee.replay.priorities import Priorities
from matinee.spaces import Spaces
from matinee.training import pacing
from matinee.training.trainer import chunk_capacity

SPACES = Spaces(LINE, UNIT)
TINY = {"hidden": (8,), "batch_size": 8}


def rollout(rewards, terminated=0, truncated=0, valid=1, next_obs=0):
    rewards = jnp.array(rewards, float)
    terminated, truncated, valid, next_obs = (
        jnp.broadcast_to(jnp.array(column), rewards.shape)
        for column in (terminated, truncated, valid, next_obs)
    )
    seen = rewards[..., None]
    return Rollout(
        (seen,), seen, (), rewards, terminated > 0, truncated > 0, (1.0 * next_obs[..., None],), valid > 0
    )


def targets(replay, indices, num_envs):
    """3-step targets at γ = 0.5, for a critic that values each observation as itself."""
    rows = replay.windows(jnp.array(indices), num_envs, 3, 0.5, True)
    return (rows.reward + rows.discount * rows.next_obs[0][:, 0]).tolist()


@pytest.mark.parametrize("earlier", [0, 2, 3])
def test_n_step_returns_stop_at_either_ending_wherever_the_ring_wraps(earlier):
    replay = Replay.empty(SPACES, 8)
    for _ in range(earlier):
        replay = replay.insert(rollout([[99, 99]]))
    ending = {"terminated": [[0, 0], [0, 1], [0, 0]], "truncated": [[0, 0], [1, 0], [0, 0]]}
    replay = replay.insert(rollout([[1, 1], [2, 2], [50, 50]], **ending, next_obs=[[7], [8], [9]]))
    assert targets(replay, [2 * earlier, 2 * earlier + 1], 2) == [4, 2]


def test_n_step_returns_never_join_the_newest_step_to_the_oldest():
    replay = (
        Replay.empty(SPACES, 4).insert(rollout([[100]] * 3)).insert(rollout([[1], [2]], next_obs=[[4], [8]]))
    )
    assert targets(replay, [3, 0], 1) == [1 + 1 + 2, 2 + 4]


def test_n_step_returns_stop_before_an_invalid_row():
    replay = Replay.empty(SPACES, 4).insert(
        rollout([[1], [50], [50]], valid=[[1], [0], [1]], next_obs=[[8], [0], [0]])
    )
    assert targets(replay, [0], 1) == [5]
    assert replay.windows(jnp.arange(3), 1, 3, 0.5, True).valid.tolist() == [True, False, True]


def test_the_ring_knows_when_it_is_full():
    replay, sizes = Replay.empty(SPACES, 10), []
    for first in range(0, 12, 3):
        replay = replay.insert(rollout(np.arange(first, first + 3)[:, None]))
        sizes.append(int(replay.size))
    assert sizes == [3, 6, 9, 10]
    assert replay.data.reward.tolist() == [10, 11, *range(2, 10)]
    assert Replay.empty(SPACES, 10).insert(rollout([[0]] * 10)).size == 10


@pytest.mark.parametrize("written", [6, 8, 11])
def test_half_of_recent_draws_are_from_the_newest_quarter_wherever_the_ring_wraps(written):
    replay, size = Replay.empty(SPACES, 8), min(written, 8)
    for age in reversed(range(written)):
        replay = replay.insert(rollout([[age]]))
    ages = np.int32(replay.data.reward[replay.recent_indices(jax.random.key(0), 20_000, 2.0)])
    assert_allclose(np.bincount(ages).cumsum() / 20_000, np.sqrt(np.arange(1, size + 1) / size), atol=0.01)


def test_importance_weights_undo_the_priorities():
    indices, valid = jnp.arange(3), jnp.array([True, True, False])
    priorities = (
        Priorities.empty(100).insert(indices, valid).update(indices, jnp.array([1.0, 3, 9]), valid, 1.0)
    )
    drawn, weights = priorities.sample(jax.random.key(0), 20_000, beta=1.0)
    assert_allclose(np.bincount(drawn) / 20_000, [0.25, 0.75], atol=0.01)
    assert_allclose(np.bincount(drawn, weights) / 20_000, [0.5, 0.5], atol=0.015)


def trained_state(config, env, rollouts):
    with open_env(env) as source:
        trainer = trainer_for(config, source)
        for done in range(0, rollouts, most := chunk_capacity(trainer.job)):
            trainer.advance(0, min(rollouts - done, most))
        return state_of(trainer)


@pytest.mark.slow
@pytest.mark.parametrize(("collector", "num_envs"), [("compiled", 1), ("compiled", 8), ("host", 8)])
def test_updates_follow_transitions_however_many_environments(collector, num_envs):
    config = mt.DDPG(**TINY, num_envs=num_envs, rollout_steps=1, warmup_steps=100, steps=8100)
    for ratio, expected in ((1, 8000), (0.025, 200), (0.3, 2400)):
        state = trained_state(
            config.replace(replay_ratio=ratio), probe(collector, 1, False), 8104 // num_envs
        )
        assert state.algorithm.learning.updates == expected + int(4 * ratio)


@pytest.mark.slow
def test_dummy_steps_earn_no_updates_and_are_never_learned_from():
    config = mt.DDPG(
        hidden=(16,), rollout_steps=4, warmup_steps=0, replay_ratio=1, gamma=1, n_step=2, tau=0.2
    )
    env = vector(AutoresetMode.NEXT_STEP, truncates=False, action_space=UNIT)
    run = mt.train(config.replace(critic_lr=0.01, lr_decay=1), env, steps=1500)
    assert_array_equal(run.metrics["updates"], run.metrics["step"])
    assert_allclose(run.policy.value([[0], [1], [2]]), [3, 2, 1], atol=0.05)


@pytest.mark.slow
def test_the_actor_and_targets_move_on_every_second_update():
    config = mt.TD3(**TINY, num_envs=1, rollout_steps=1, warmup_steps=0, replay_ratio=1, tau=1)
    for updates in (9, 10):
        learning = trained_state(config, probe("compiled", 4, False), updates).algorithm.learning
        assert (learning.critic_moments.count, learning.actor_moments.count) == (updates, updates // 2)
        online, target = (
            np.array(side.critics[0].head.weight) for side in (learning.networks, learning.targets)
        )
        assert np.array_equal(online, target) == (updates == 10)


def test_only_normalised_layers_keep_unit_weights():
    config = mt.DDPG(**TINY, actor_layer_norm=False, warmup_steps=0)
    networks = trained_state(config, probe("compiled", 5, False), 3).algorithm.networks
    of_critic, of_actor = (
        np.linalg.norm(np.vstack([layer.weight, layer.bias]), axis=0)
        for layer in (networks.critics[0].torso.layers[0], networks.actor.torso.layers[0])
    )
    assert_allclose(of_critic, 1, atol=1e-5)
    assert of_actor.std() > 0.1


def test_target_smoothing_differs_by_row_and_scales_with_the_bounds():
    spaces = Spaces(LINE, gym.spaces.Box(-10.0, 10.0, (1,)))
    (smoothed,) = spaces.actions.decode(
        TD3Learner(mt.TD3(), spaces).smooth(jnp.zeros((256, 1)), jax.random.key(0))
    )
    assert len(np.unique(smoothed)) > 240
    assert_allclose(smoothed.std(), 2, rtol=0.1)
    assert_allclose(np.abs(smoothed).max(), 5)


@pytest.mark.parametrize(("noise", "spread", "correlation"), [("gaussian", 0.2, 0), ("ou", 0.38, 0.85)])
def test_exploration_noise(noise, spread, correlation):
    learner = DDPGLearner(mt.DDPG(noise=noise, num_envs=2, rollout_steps=20_000), SPACES)

    def step(carry, noise):
        still = lambda features: jnp.zeros((2, 1))  # noqa: E731
        exploring, warming_up = (
            learner.act((still, still, flag), carry, None, noise) for flag in (False, True)
        )
        return exploring[1], (exploring[0][:, 0], warming_up[0][:, 0])

    _, (actions, random) = jax.lax.scan(step, learner.initial_carry(), learner.draw_noise(jax.random.key(0)))
    assert_allclose([actions.mean(), actions.std()], [0, spread], atol=0.02)
    assert_allclose(np.corrcoef(actions[1:, 0], actions[:-1, 0])[0, 1], correlation, atol=0.03)
    assert_allclose(np.corrcoef(actions.T)[0, 1], 0, atol=0.05)
    assert_allclose(np.quantile(random, [0.1, 0.5, 0.9]), [-0.8, 0, 0.8], atol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("collector", ["compiled", "host"])
def test_ou_noise_starts_afresh_with_each_episode(collector):
    config = mt.DDPG(**TINY, noise="ou", ou_theta=0.01, noise_scale=0.05, num_envs=64, rollout_steps=32)
    state = trained_state(config.replace(warmup_steps=0), probe(collector, 6, False), 1)
    actions = np.array(state.algorithm.replay.data.action)[:2048].reshape(4, 8, 64)
    assert_allclose(actions.std(axis=(0, 2)), 0.05 * np.sqrt(np.arange(1, 9)), rtol=0.2)


@pytest.mark.learning
@pytest.mark.parametrize(
    "config",
    [mt.DDPG(**TINY), mt.DDPG(**TINY, lane_updates=4), mt.D4PG(**TINY, actor_delay=2)],
    ids=["uniform", "lanes", "prioritised"],
)
def test_a_million_row_buffer_is_never_copied(config):
    config = config.replace(steps=10**6).resolve(None)
    with open_env("Pendulum-v1") as source, open_env("Pendulum-v1", backend="gymnasium") as python_source:
        compiled, host = (trainer_for(config, each) for each in (source, python_source))
    assert state_of(compiled).algorithm.replay.capacity == 10**6
    lanes = host._two_cores
    updates = (
        [lanes._actor_lane, lanes._critic_lane, lanes._join, compiled._prepare]
        if lanes
        else [compiled._chunk]
    )
    programs = [each.code for each in (host._learn, host._snapshot, *updates)]
    for program in programs:
        memory = program.memory_analysis()
        assert memory.temp_size_in_bytes < 10**6  # the smallest column, the flags, has that many
        assert memory.output_size_in_bytes - memory.alias_size_in_bytes < 10**6


@pytest.mark.parametrize("name", ["ddpg", "d4pg", "td3"])
def test_discrete_actions_are_refused_with_the_algorithms_that_fit(name):
    with pytest.raises(mt.UsageError, match="SAC, PPO, A2C, TRPO and TNPG"):
        mt.train(name, Counter)


@pytest.mark.parametrize("name", ["ddpg", "d4pg", "td3", "sac"])
@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (0, np.inf), (-3.4e38, 3.4e38)])
def test_unbounded_actions_are_refused_with_the_algorithms_that_fit(name, bounds, tmp_path):
    with pytest.raises(mt.UsageError, match=r"\. PPO, A2C, TRPO and TNPG"):
        mt.train(name, lambda: Counter(action_space=gym.spaces.Box(*bounds, (1,))), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.learning
def test_d4pg_takes_a_given_value_range():
    config = mt.D4PG(**TINY, value_min=-5, value_max=0.5, critic_lr=0.01, steps=3000)
    assert_allclose(mt.train(config, probe("compiled", 1, False)).policy.value([0]), 0.5, atol=0.02)


@pytest.mark.learning
def test_sac_steers_its_entropy_to_the_target():
    config = mt.SAC(hidden=(16,), batch_size=64, actor_lr=5e-3, target_entropy=-0.5, steps=10_000)
    assert_allclose(
        mt.train(config, probe("compiled", 4, False)).metrics["entropy"][-20:].mean(), -0.5, atol=0.1
    )


@pytest.mark.slow
def test_learning_in_the_background_leaves_the_result_to_the_seed(monkeypatch):
    config = mt.DDPG(**TINY, num_envs=8, rollout_steps=1, warmup_steps=100, steps=800)
    usual = mt.train(config, probe("host", 5, False))
    monkeypatch.setattr(pacing, "CHUNK_SECONDS", 0)  # now each update ends before the next rollout begins
    assert same_weights(usual.policy, mt.train(config, probe("host", 5, False)).policy)
