"""Every algorithm must learn the known answers of tiny tasks, through both collectors."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from probes import COLLECTORS, LINE, PythonProbe, probe

import matinee as mt

pytestmark = pytest.mark.optimized

ON_POLICY = {"hidden": (16, 16), "num_envs": 8, "lr": 5e-3, "lr_decay": 1}
OFF_POLICY = {"hidden": (32, 32), "num_envs": 8, "rollout_steps": 4, "batch_size": 64, "steps": 4000}
OFF_POLICY |= {"warmup_steps": 400, "actor_lr": 3e-3, "critic_lr": 3e-3, "tau": 0.2, "lr_decay": 1}
CONFIGS = {
    "a2c": mt.A2C(**ON_POLICY, rollout_steps=8, steps=24_000),
    "ppo": mt.PPO(**ON_POLICY, rollout_steps=16, steps=16_000, epochs=4),
    "trpo": mt.TRPO(**ON_POLICY, rollout_steps=16, steps=16_000, max_kl=0.03),
    "tnpg": mt.TNPG(**ON_POLICY, rollout_steps=16, steps=16_000, max_kl=0.03),
    "ddpg": mt.DDPG(**OFF_POLICY),
    "d4pg": mt.D4PG(**OFF_POLICY),
    # TD3's actor takes only every second update.
    "td3": mt.TD3(**OFF_POLICY).replace(replay_ratio=1, actor_lr=5e-3),
    "sac": mt.SAC(**OFF_POLICY, initial_temperature=1e-5, choice_entropy=0.05),
}
DISCRETE = ("a2c", "ppo", "trpo", "tnpg", "sac")


def cases():
    """One of each family is among the slow tests, and the rest are left to `make test-learning`."""
    few = {("a2c", True, "compiled"), ("ppo", False, "host"), ("ddpg", False, "compiled")}
    return [
        pytest.param(
            name,
            discrete,
            collector,
            marks=pytest.mark.slow if (name, discrete, collector) in few else pytest.mark.learning,
        )
        for name in CONFIGS
        for discrete in ([True, False] if name in DISCRETE else [False])
        for collector in COLLECTORS
    ]


@pytest.mark.parametrize(("name", "discrete", "collector"), cases())
def test_the_standard_probes_and_time_limits(name, discrete, collector):
    def learned(kind, gamma=0.9):
        return mt.train(CONFIGS[name].replace(gamma=gamma), probe(collector, kind, discrete)).policy

    def pushes(policy, *observations):
        actions = policy(np.array(observations)[:, None])
        return 2 * actions - 1 if discrete else actions[:, 0]

    assert_allclose(learned(1).value([0]), 1, atol=0.03)
    assert_allclose(learned(2).value([[-1], [1]]), [-1, 1], atol=0.03)
    assert_allclose(learned(3).value([[0], [1]]), [0.9, 1], atol=0.03)
    assert_allclose(pushes(learned(4), 0), 1, atol=0.1)
    matching = learned(5)
    assert_allclose(pushes(matching, -1, 1), [-1, 1], atol=0.1)
    assert_allclose(matching.value([[-1], [1]]), 1, atol=0.1)
    # A time limit is not death: 1 / (1 − γ). But a termination on that same step is.
    assert_allclose(learned(6, gamma=0.98).value([0]), 50, rtol=0.05)
    assert learned(7, gamma=0.98).value([0]) < 8


@pytest.mark.learning
@pytest.mark.parametrize("name", ["a2c", "ddpg"])
def test_without_the_bootstrap_a_time_limit_is_death(name):
    one_step = {"lam": 0} if name == "a2c" else {"n_step": 1}
    config = CONFIGS[name].replace(gamma=0.98, bootstrap_time_limit=False, **one_step)
    value = mt.train(config, probe("compiled", 6, False)).policy.value([0])
    # DDPG's actor seeks out its critic's errors, which lifts the value a little.
    assert_allclose(value, 7.02, rtol=0.05 if name == "a2c" else 0.1)


@pytest.mark.learning
@pytest.mark.parametrize("name", ["a2c", "ddpg", "d4pg", "sac"])
def test_a_large_steady_income_hides_neither_values_nor_actions(name):
    class Paid(PythonProbe):
        def step(self, action):
            obs, reward, *rest = super().step(action)
            return obs, 1000 + reward + action[0] * (self.kind == 6), *rest

    def learned(kind):
        return mt.train(CONFIGS[name].replace(gamma=0.9), lambda: Paid(kind, False)).policy

    assert_allclose(learned(2).value([[-1], [1]]), [999, 1001], atol=0.1)
    assert_allclose(learned(5)([[-1], [1]]), [[-1], [1]], atol=0.1)
    endless = learned(6)
    assert_allclose(endless([0]), 1, atol=0.1)
    assert_allclose(endless.value([0]), 10_020, atol=3)


BOUNDS = gym.spaces.Box(np.array([0, -10], np.float32), np.array([1, -2], np.float32))


def closeness(action, seen, scale):
    """The best action is (0.2, −9) on seeing 0, and moves with the observation: an identity task."""
    return (
        -scale * (((action - np.array([0.2, -9]) - np.array([0.6, 5]) * seen) / np.array([1, 8])) ** 2).sum()
    )


class Aim(mt.CompiledEnv):
    scale: np.ndarray
    observation_space = LINE
    action_space = BOUNDS

    def reset(self, key):
        return jax.random.uniform(key, (1,))

    def observe(self, state):
        return state

    def step(self, state, action, key):
        return state, closeness(action, state, self.scale), jnp.bool(True)


class PythonAim(gym.Env):
    observation_space = LINE
    action_space = BOUNDS

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.random(1, np.float32)
        return self.seen, {}

    def step(self, action):
        assert BOUNDS.contains(action)
        return self.seen, closeness(action, self.seen, 1), True, False, {}


@pytest.mark.learning
@pytest.mark.parametrize("collector", COLLECTORS)
@pytest.mark.parametrize("name", CONFIGS)
def test_off_centre_bounds_and_rewards_of_any_scale(name, collector):
    for env in [PythonAim] if collector == "host" else [Aim(np.array(scale)) for scale in (1e-6, 1.0, 1e6)]:
        actions = mt.train(CONFIGS[name], env).policy([[0.25], [0.75]])
        assert_allclose((actions - [[0.35, -7.75], [0.65, -5.25]]) / [1, 8], 0, atol=0.06)


class Identity(gym.Env):
    """Name the observation. Both spaces count from −1."""

    observation_space = action_space = gym.spaces.Discrete(4, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = int(self.np_random.integers(-1, 3))
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.seen, float(action == self.seen), True, False, {}


@pytest.mark.learning
@pytest.mark.parametrize("name", DISCRETE)
def test_the_discrete_identity_task(name):
    assert mt.train(CONFIGS[name], Identity).policy([-1, 0, 1, 2]).tolist() == [-1, 0, 1, 2]


@pytest.mark.learning
def test_a_shared_trunk_learns_both_heads():
    policy = mt.train(CONFIGS["a2c"].replace(shared=True), probe("compiled", 5, True)).policy
    assert policy.weights[0].critic.torso is None
    assert policy([[-1], [1]]).tolist() == [0, 1]
    assert_allclose(policy.value([[-1], [1]]), 1, atol=0.1)


@pytest.mark.learning
@pytest.mark.parametrize("name", ["ddpg", "d4pg", "td3", "sac"])
def test_the_options_of_off_policy_algorithms_learn(name):
    options = {
        "prioritized": name != "d4pg",
        "layer_norm": True,
        "n_step": 2,
        "noise": "ou",
        "action_layer": 1,
    }
    config = CONFIGS[name].replace(**options, gamma=0.9)
    assert_allclose(
        mt.train(config, probe("compiled", 3, False)).policy.value([[0], [1]]), [0.9, 1], atol=0.03
    )
    assert_allclose(mt.train(config, probe("compiled", 5, False)).policy([[-1], [1]]), [[-1], [1]], atol=0.1)
