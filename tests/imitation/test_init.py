"""`init=`: starting from a policy."""

import equinox as eqx
import gymnasium as gym
import jax
import numpy as np
import pytest

import matinee as mt
from matinee.algorithms.hold import Hold, eased
from matinee.algorithms.ppo import PPOLearner
from matinee.storage.description import Description

pytestmark = pytest.mark.slow
OBS = np.random.default_rng(0).uniform(-1, 1, (50, 3)).astype(np.float32)
PPO = mt.PPO(hidden=(16,), num_envs=4, rollout_steps=16, epochs=2, lr=0.01, steps=2000)
SAC = mt.SAC(hidden=(16,), batch_size=16, warmup_steps=100, actor_lr=0.01, steps=1000)


def test_the_actor_waits_and_is_then_let_go():
    hold = Hold.of(budget=1000, rollout_size=10)
    scales = [float(hold.after(steps).actor_scale) for steps in (0, 100, 250, 400, 900)]
    assert scales == pytest.approx([0, 0, 0.5, 1, 1])
    assert eased(2.0, 10.0, 0.25) == 4


@pytest.mark.parametrize("config", [PPO, pytest.param(SAC, marks=pytest.mark.learning)], ids=["ppo", "sac"])
def test_a_copy_acts_as_its_source_while_its_critic_learns_and_resumes_exactly(config, tmp_path):
    source = mt.train(config, "Pendulum-v1", out=tmp_path / "source")
    files = {file: file.read_bytes() for file in source.out.iterdir()}
    changed, seen = {"init": source.out, "env_kwargs": {"g": 15.0}, "eval_episodes": 1}, []
    whole = mt.train(config, "Pendulum-v1", **changed, eval_every=64, callback=seen.append)
    np.testing.assert_allclose(seen[0].policy(OBS), source.policy(OBS), atol=1e-4)
    assert not np.allclose(seen[0].policy.value(OBS), seen[1].policy.value(OBS))
    assert not np.allclose(whole.policy(OBS), source.policy(OBS), atol=1e-2)
    jax.tree.map(
        np.testing.assert_array_equal, *(run.policy.weights[1].observations for run in (source, whole))
    )
    assert config.steps <= whole.steps < config.steps + whole.config.rollout_size

    mt.train(config, "Pendulum-v1", **changed, eval_every=64, callback=lambda run: True, out=tmp_path / "new")
    jax.tree.map(
        np.testing.assert_array_equal, mt.resume(tmp_path / "new").policy.leaves, whole.policy.leaves
    )
    start = Description.read(tmp_path / "new").start
    assert (start.init, start.weights) == (str(source.out), "copied")
    assert files == {file: file.read_bytes() for file in source.out.iterdir()}


def test_another_algorithm_distils_it():
    source, seen = mt.train(PPO, "Pendulum-v1").policy, []
    run = mt.train(SAC, "Pendulum-v1", init=source, steps=5000, callback=lambda run: seen.append(run) or True)
    assert run.record.description.start.weights == "distilled"
    assert run.steps >= 600
    angles = OBS[:, 0] * np.pi
    obs = np.column_stack([np.cos(angles), np.sin(angles), OBS[:, 1]])
    assert np.abs(run.policy(obs) - source(obs)).mean() < 0.3 * source(obs).std()


def test_a_name_takes_the_policys_network_and_a_sweep_tells_starts_apart(tmp_path):
    sources = [mt.train(PPO, "Pendulum-v1", seed=seed).policy for seed in (0, 1)]
    grid = {"num_envs": [4], "rollout_steps": [16]}
    runs = [
        mt.sweep("ppo", "Pendulum-v1", grid=grid, init=source, seeds=1, steps=64, out=tmp_path).runs[0]
        for source in sources
    ]
    assert (runs[0].config.hidden, runs[0].config.activation) == ((16,), "tanh")
    assert len(mt.report(tmp_path).settings) == 2


def test_other_spaces_are_refused_by_their_part():
    policy = mt.train(PPO, "Pendulum-v1").policy
    with pytest.raises(mt.UsageError, match=r"the observation is Box.*\(3,\).*it is Box.*\(2,\)"):
        mt.train("ppo", "MountainCarContinuous-v0", init=policy)
    with pytest.raises(mt.UsageError, match=r"the action is Box\(-2.0.*it is Box\(-1.0"):
        mt.train(
            "ppo", "Pendulum-v1", init=policy, wrappers=[lambda env: gym.wrappers.RescaleAction(env, -1, 1)]
        )
    with pytest.raises(mt.UsageError, match="goes in demos"):
        mt.train("ppo", "Pendulum-v1", init=lambda obs: 0)


def test_a_narrow_policy_takes_smaller_steps_than_the_one_that_the_rate_suits():
    config = mt.PPO(initial_std=0.5)
    networks, normalizers = mt.train(config, "Pendulum-v1", steps=1).policy.weights
    learner = PPOLearner(config, normalizers.spaces, 0)

    def scale(spread):
        changed = eqx.tree_at(lambda tree: tree.actor.log_std, networks, np.log(np.float32([spread])))
        return learner.actor_scale(changed, np.float32(0.5))

    assert [scale(0.05), scale(0.5), scale(2)] == pytest.approx([0.05, 0.5, 0.5])
