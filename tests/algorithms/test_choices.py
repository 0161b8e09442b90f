"""SAC with discrete and mixed actions."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal
from probes import LINE, state_of, trainer_for

import matinee as mt
from matinee.algorithms import exploration, sac_choices
from matinee.algorithms.sac import SACLearner
from matinee.envs.opening import open_env
from matinee.networks.inputs import Inputs
from matinee.networks.mixed import query
from matinee.replay.minibatch import Minibatch
from matinee.spaces import Spaces

QUICK = {"hidden": (32, 32), "batch_size": 64, "warmup_steps": 400, "actor_lr": 3e-3, "critic_lr": 3e-3}


def test_a_query_hides_the_choice_that_it_asks_about():
    asked = query((2, 3), jnp.array([[1, 2, 0.5]] * 2), jnp.array([0, 1]))
    assert asked.known.tolist() == [[0, 0, 0, 0, 1, 0.5], [0, 1, 0, 0, 0, 0.5]]
    assert asked.option.tolist() == [[0, 1, 0, 0, 0], [0, 0, 0, 0, 1]]


def test_the_actors_loss_is_exact_over_the_allowed_options():
    spaces = Spaces(LINE, Discrete(3))
    learner = SACLearner(mt.SAC.plain(hidden=(), initial_temperature=0.5), spaces)
    networks = learner.make_networks(None)  # with every weight 0, so the policy is even
    for critic, values in zip(networks.critics, ([1, 1, 5, 99], [0, 4, 4, 99]), strict=True):
        critic.head.bias[:] = values  # the first is common to all, so the lower values are 2, 4 and 99
    features = Inputs(jnp.zeros((1, 1)), mask=jnp.array([[True, True, False]]))
    batch = Minibatch(features, None, jnp.zeros(1), jnp.zeros(1), features, jnp.ones(1))
    loss, metrics = learner.actor_loss(networks, batch, jax.random.key(0))
    assert_allclose(loss, -3 - 0.5 * np.log(2), rtol=1e-6)
    assert_allclose(
        [metrics["entropy"], sac_choices.most_entropy(batch, spaces.actions)], np.log(2), rtol=1e-6
    )


def test_normal_noise_draws_options_at_their_chances():
    actions = Spaces(LINE, Discrete(3)).actions
    normal = jax.random.normal(jax.random.key(0), (20_000, 3))
    drawn = np.argmax(np.log([0.1, 0.3, 0.6]) + exploration.for_sampling(actions, normal), axis=1)
    assert_allclose(np.bincount(drawn) / 20_000, [0.1, 0.3, 0.6], atol=0.01)
    even = exploration.uniform_action(actions, normal, jnp.array([True, False, True]))
    assert_allclose(np.bincount(np.int32(even[:, 0])) / 20_000, [0.5, 0, 0.5], atol=0.01)


class Rota(gym.Env):
    """At step t, option t mod 3 is forbidden."""

    observation_space, action_space = LINE, Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def action_masks(self):
        return np.arange(3) != self.time % 3

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 1.0, self.time == 5, False, {}


class CompiledRota(mt.CompiledEnv):
    observation_space, action_space = LINE, Discrete(3)

    def reset(self, key):
        return jnp.zeros(1)

    def observe(self, state):
        return state

    def action_masks(self, state):
        return jnp.arange(3) != state[0] % 3

    def step(self, state, action, key):
        return state + 1, jnp.float32(1), state[0] == 4


@pytest.mark.slow
@pytest.mark.parametrize("env", [Rota, CompiledRota()], ids=["host", "compiled"])
def test_masks_are_obeyed_and_replayed_with_their_observations(env):
    with open_env(env) as source:
        trainer = trainer_for(mt.SAC.plain(hidden=(4,), batch_size=4, warmup_steps=64), source)
        for _ in range(10):
            trainer.advance(0, 1)
        rows = jax.tree.map(lambda column: np.array(column[:160]), state_of(trainer).algorithm.replay.data)
    (time, mask), (next_time, next_mask) = rows.obs, rows.next_obs
    assert (rows.action != time % 3).all()
    assert_array_equal(mask, np.arange(3) != time % 3)
    goes_on = next_time[:, 0] < 5
    assert_array_equal(next_mask[goes_on], (np.arange(3) != next_time % 3)[goes_on])


class Dispatch(gym.Env):
    """Meet a demand of 0 to 7 with generators of 1, 2 and 4. What each should do depends on the others."""

    observation_space = Box(0, 7, (1,))

    def __init__(self, action_space, supply):
        self.action_space, self.supply = action_space, supply

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.demand = np.float32(self.np_random.integers(8, size=1))
        return self.demand, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.demand, -abs(float(self.supply(action) - self.demand[0])), True, False, {}


DISPATCHES = {
    "one choice": (Discrete(8, start=1), lambda action: action - 1),
    "switches": (MultiBinary(3), lambda action: action @ [1, 2, 4]),
    "uneven choices": (MultiDiscrete([4, 2]), lambda action: action @ [1, 4]),
    "mixed": (
        Dict(large=Discrete(2), rest=Box(0, 3, (1,))),
        lambda action: 4 * action["large"] + action["rest"][0],
    ),
}


@pytest.mark.learning
@pytest.mark.parametrize("name", DISPATCHES)
def test_every_kind_of_action_is_learned(name):
    def env():
        return Dispatch(*DISPATCHES[name])

    policy = mt.train(mt.SAC(**QUICK, steps=10_000, lr_decay=1), env).policy
    assert mt.evaluate(policy, env, episodes=100).mean > -0.3  # the best constant action scores -2


@pytest.mark.slow
def test_a_mixed_policy_is_saved_sampled_and_exported(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    config = mt.SAC(hidden=(8,), batch_size=8, warmup_steps=16, steps=64, soft_values=True)
    policy = mt.train(config, lambda: Dispatch(*DISPATCHES["mixed"])).policy
    demands = np.arange(8, dtype=np.float32)[:, None]
    actions, loaded = policy(demands), mt.load(policy.save(tmp_path / "policy.safetensors"))
    assert_array_equal(loaded(demands)["rest"], actions["rest"])
    assert_array_equal(loaded.value(demands), policy.value(demands))
    assert policy.action_space.contains(policy.sample(demands[0], seed=0))
    session = onnxruntime.InferenceSession(mt.export(policy, tmp_path / "policy.onnx"))
    large, rest = session.run(None, {session.get_inputs()[0].name: demands})
    assert_array_equal(large, actions["large"])
    assert_allclose(rest, actions["rest"], atol=1e-5)
