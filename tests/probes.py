"""Tiny environments with known answers, and a recording algorithm that shows what `learn` is given."""

import copy
import dataclasses
import threading
from typing import ClassVar

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

import matinee as mt
from matinee.algorithms.ppo import PPOLearner
from matinee.config.options import Options
from matinee.envs.opening import open_env
from matinee.runtime import devices
from matinee.training.job import Job
from matinee.training.loop import make_trainer

COLLECTORS = ["compiled", "host"]
LINE = gym.spaces.Box(-np.inf, np.inf, (1,))
TWO = gym.spaces.Discrete(2)
UNIT = gym.spaces.Box(-1.0, 1.0, (1,))


class Probe(mt.CompiledEnv):
    """The five standard probes and a time-limit probe. `kind` is an array, so all share compiled code.

    1. One step, reward 1.                       4. One step, the action's sign is the reward.
    2. One step, the observation is the reward.  5. One step, acting like the observation pays 1.
    3. Two steps, reward 1 at the end.           6. Reward 1 for ever, until the time limit.
    7. As 6, but it terminates on the step of the time limit.
    """

    kind: np.ndarray
    discrete: bool
    observation_space: ClassVar = LINE
    max_episode_steps: ClassVar = 8

    @property
    def action_space(self):
        return TWO if self.discrete else UNIT

    def reset(self, key):
        sign = jnp.where(jax.random.bernoulli(key), 1.0, -1.0)
        return jnp.where((self.kind == 2) | (self.kind == 5), sign, 0.0), jnp.int32(0)

    def observe(self, state):
        return state[0][None]

    def step(self, state, action, key):
        seen, time = state
        push = 2.0 * action - 1 if self.discrete else action[0]
        reward = jnp.array([1, seen, seen, push, push * seen, 1, 1])[self.kind - 1]
        length = jnp.array([1, 1, 2, 1, 1, 100, 8])[self.kind - 1]
        return (seen + (self.kind == 3), time + 1), reward, time + 1 == length


class PythonProbe(gym.Env):
    """`Probe`, written for Gymnasium."""

    observation_space = LINE

    def __init__(self, kind, discrete):
        self.kind, self.discrete = kind, discrete
        self.action_space = TWO if discrete else UNIT

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.seen = (1.0 if self.np_random.random() < 0.5 else -1.0) if self.kind in (2, 5) else 0.0
        return np.array([self.seen], np.float32), {}

    def step(self, action):
        push = 2.0 * action - 1 if self.discrete else action[0]
        reward = [1, self.seen, self.seen, push, push * self.seen, 1, 1][self.kind - 1]
        self.time += 1
        self.seen += self.kind == 3
        terminated = self.time == [1, 1, 2, 1, 1, 100, 8][self.kind - 1]
        return np.array([self.seen], np.float32), reward, terminated, self.time == 8, {}


def probe(collector, kind, discrete):
    return Probe(np.array(kind), discrete) if collector == "compiled" else lambda: PythonProbe(kind, discrete)


class Counter(gym.Env):
    """Counts 0, 1, 2, 3 with reward 1 and then ends, in one array that it changes in place if `reuse`."""

    observation_space = LINE

    def __init__(self, length=3, truncates=True, reuse=False, action_space=TWO):
        self.length, self.truncates, self.reuse, self.action_space = length, truncates, reuse, action_space
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.count if self.reuse else self.count.copy(), {}

    def step(self, action):
        self.count += 1
        ended = bool(self.count[0] == self.length)
        obs = self.count if self.reuse else self.count.copy()
        return obs, 1.0, ended and not self.truncates, ended and self.truncates, {}


class CompiledCounter(mt.CompiledEnv):
    """`Counter`, starting from a uniform draw below `spread`."""

    spread: np.ndarray = dataclasses.field(default_factory=lambda: np.float32(0))
    observation_space: ClassVar = LINE
    action_space: ClassVar = TWO
    max_episode_steps: ClassVar = 3

    def reset(self, key):
        return self.spread * jax.random.uniform(key, (1,))

    def observe(self, state):
        return state

    def step(self, state, action, key):
        return state + 1, jnp.float32(1), jnp.bool(False)


class Noise(gym.Env):
    """Random observations from any space. It insists on proper actions."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = copy.deepcopy((observation_space, action_space))

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        return (
            self.observation_space.sample(),
            float(np.sum(jax.tree.leaves(action)[0]) > 0),
            False,
            self.time == 5,
            {},
        )


def vector(mode, count=2, **options):
    """Counters behind a wrapper, which makes Matinee go through the vector interface."""
    envs = gym.vector.SyncVectorEnv([lambda: Counter(**options)] * count, autoreset_mode=mode)
    return gym.vector.VectorWrapper(envs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recording(mt.PPO):
    pass


@dataclasses.dataclass(frozen=True)
class Recorded:
    inner: object
    rollout: object
    key: object

    @property
    def networks(self):
        return self.inner.networks


jax.tree_util.register_dataclass(Recorded)


class RecordingLearner(PPOLearner, config=Recording):
    """PPO that keeps its last rollout and key."""

    def init(self, networks):
        shape = self.config.rollout_shape
        return Recorded(super().init(networks), jnp.zeros((*shape, 7)), jnp.zeros(2, jnp.uint32))

    def learn(self, state, rollout, context):
        inner, metrics = super().learn(state.inner, rollout, context)
        obs, next_obs = rollout.obs[0], rollout.next_obs[0]
        flags = rollout.terminated, rollout.truncated, rollout.valid
        rows = jnp.stack([obs[..., 0], next_obs[..., 0], rollout.reward, rollout.action, *flags], axis=-1)
        return Recorded(inner, rows.astype(jnp.float32), jax.random.key_data(context.key)), metrics


def trainer_for(config, source):
    job = Job.of(config.resolve(source.own_count), "", source, Options())
    return make_trainer(job, source, devices.cpu(), threading.Event())


def state_of(trainer):
    return trainer._state.unpack_on_host()


def record(env, rollouts=1, num_envs=2, rollout_steps=12):
    """For each rollout: its columns by name, the key that `learn` got, and the normalisers after it."""
    names = ("obs", "next_obs", "reward", "action", "terminated", "truncated", "valid")
    config = Recording(num_envs=num_envs, rollout_steps=rollout_steps, epochs=1, gamma=0.98)
    results = []
    with open_env(env) as source:
        trainer = trainer_for(config, source)
        for _ in range(rollouts):
            trainer.advance(0, 1)
            state, normalizers = jax.tree.map(np.array, state_of(trainer)[:2])
            columns = dict(zip(names, np.moveaxis(state.rollout, -1, 0), strict=True))
            results.append(columns | {"key": state.key, "normalizers": normalizers})
    return results


def same_weights(first, second):
    pairs = zip(*(jax.tree.leaves(policy.weights) for policy in (first, second)), strict=True)
    return all(np.array_equal(*pair) for pair in pairs)


def job_for(config, observation_space, action_space, **options):
    with open_env(Noise(observation_space, action_space)) as source:
        source.spaces = source.declared
        return Job.of(config.resolve(None), "", source, Options(**options))
