"""Six simulators with the faults that published ones have, each with a controller, `good_action`.

A controller reads the true state, which it takes from the simulator. Their docstrings name the faults.
"""

import math
import random

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import matinee as mt


class Simulator(gym.Env):
    """A subclass gives `horizon`, `start()`, `observe()` and `advance(action) -> reward`."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.start()
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        reward = float(self.advance(action))
        return self.observe(), reward, False, self.steps >= self.horizon, {}


class Irrigation(Simulator):
    """Water a field each hour, when water is cheap at night.

    The probe reads -9999 one time in twelve, the clock is a Unix time, and flooding is fined 1e5.
    """

    horizon = 48
    observation_space = Box(-np.inf, np.inf, (3,), np.float64)
    action_space = Box(0, 12, (1,))  # mm

    def start(self):
        self.moisture, self.sun = self.np_random.uniform(15, 35), self.np_random.uniform(1, 5)

    def observe(self):
        probe = -9999 if self.np_random.random() < 1 / 12 else self.moisture
        return np.array([probe, self.sun, 1.7e9 + 3600 * self.steps])

    def advance(self, action):
        self.moisture = max(0.9 * self.moisture + action[0] - self.sun, 0)
        self.sun = np.clip(self.sun + self.np_random.normal(0, 0.5), 1, 5)
        return 1 - min(abs(self.moisture - 25), 15) / 10 - 1e5 * (self.moisture > 42)

    def good_action(self):
        return np.float32([np.clip(25 - 0.9 * self.moisture + self.sun, 0, 12)])


class GridBalancing:
    """Dispatch up to 1 GW against the load, in watts.

    It has the old Gym API, draws from the global generator, and its meter sometimes reads 3e38.
    """

    observation_space = Box(0, np.inf, (2,))
    action_space = Box(0, 1e9, (1,))

    def reset(self):
        self.steps, self.load, self.wind = 0, random.uniform(5e8, 9e8), random.uniform(0, 4e8)
        return self.observe()

    def observe(self):
        return np.array([3e38 if random.random() < 0.003 else self.load, self.wind])

    def step(self, action):
        cost = 4e-4 * abs(action[0] + self.wind - self.load) + 2e4
        self.load = min(max(self.load + random.gauss(0, 5e7), 5e8), 9e8)
        self.wind = min(max(self.wind + random.gauss(0, 5e7), 0), 4e8)
        self.steps += 1
        return self.observe(), -cost, self.steps == 96, {"TimeLimit.truncated": self.steps == 96}

    def good_action(self):
        return np.float32([self.load - self.wind])


class Triage(Simulator):
    """Call one of six waiting patients. Calling an empty chair is an error.

    The mask is in the observation, an empty chair's severity is 1e6, and billing once logs -1e7.
    """

    horizon = 30
    observation_space = Dict(severity=Box(0, 1e6, (6,)), action_mask=MultiBinary(6))
    action_space = Discrete(6)
    calls = 0

    def start(self):
        self.severity = self.np_random.random(6)
        self.waiting = self.np_random.random(6) < 0.6
        self.waiting[self.np_random.integers(6)] = True

    def observe(self):
        severity = np.where(self.waiting, self.severity, 1e6)
        return {"severity": np.float32(severity), "action_mask": np.int8(self.waiting)}

    def advance(self, action):
        assert self.waiting[action], "nobody sits there"
        self.calls += 1
        reward = -1e7 if self.calls == 3000 else self.severity[action]
        self.start()
        return reward

    def good_action(self):
        return np.argmax(self.severity * self.waiting)


class BearingWatch(Simulator):
    """Stop a machine when its bearing runs hot, from the last 8 readings of 9 sensors.

    The readings are a table from 0 to 1, declared as float16. The sensor that matters barely moves.
    """

    horizon = 40
    observation_space = Box(0, 1, (8, 9), np.float16)
    action_space = Discrete(2)

    def start(self):
        self.table = np.array([self.reading() for _ in range(8)])

    def reading(self):
        values = self.np_random.random(9)
        values[2] = 0.7 + 2e-4 * values[2]
        return values

    def observe(self):
        return self.table.copy()

    def advance(self, action):
        reward = 100.0 * (action == self.good_action())
        self.table = np.vstack([self.table[1:], self.reading()])
        return reward

    def good_action(self):
        return int(self.table[-1, 2] > 0.7001)


FURNACE = {"kelvin": 0.0, "wanted": 0.0}


class GlassFurnace(Simulator):
    """Trim a furnace's burners to hold the ordered temperature.

    Its state is in the module, its action's ±1e9 means "no bound", and its pyrometer drops out to 0.
    """

    horizon = 50
    observation_space = Box(0, 3000, (2,))
    action_space = Box(-1e9, 1e9, (1,))

    def start(self):
        FURNACE.update(kelvin=1800 + self.np_random.normal(), wanted=1800 + self.np_random.uniform(-2, 2))

    def observe(self):
        return np.float32([FURNACE["kelvin"] * (self.np_random.random() > 0.02), FURNACE["wanted"]])

    def advance(self, action):
        FURNACE["kelvin"] += 0.3 * (1800 - FURNACE["kelvin"]) + action[0] + 0.1 * self.np_random.normal()
        return -abs(FURNACE["kelvin"] - FURNACE["wanted"])

    def good_action(self):
        return np.float32([FURNACE["wanted"] - FURNACE["kelvin"] - 0.3 * (1800 - FURNACE["kelvin"])])

    def random_action(self):
        return np.float32([random.uniform(-1, 1)])


class MarketMaker(Simulator):
    """Buy, hold or sell as a quote strays from its fair price. Going in large pays a little more.

    Prices are whole satoshis near 5e12, rewards are near 1e-6, and one large trade in 50 loses a fortune.
    """

    horizon = 60
    observation_space = Box(0, 2**62, (2,), np.int64)
    action_space = gym.spaces.MultiDiscrete([3, 2], start=[-1, 0])

    def start(self):
        self.fair = 5 * 10**12 + int(self.np_random.integers(-300, 300))
        self.quote = self.fair + int(self.np_random.integers(-400, 400))

    def observe(self):
        return np.array([self.fair, self.quote])

    def advance(self, action):
        side, large = action
        profit = side * (self.fair - self.quote) * (1 + 0.3 * large) - 40 * abs(side)
        profit -= 2e5 * large * (self.np_random.random() < 0.02)
        self.start()
        return 1e-8 * profit

    def good_action(self):
        gap = self.fair - self.quote
        return np.array([math.copysign(abs(gap) > 40, gap), 0], np.int64)

    def random_action(self):
        return np.array([random.choice([-1, 0, 1]), 0])


MESSY = {
    each.__name__: each
    for each in (Irrigation, GridBalancing, Triage, BearingWatch, GlassFurnace, MarketMaker)
}


def gap_closed(policy, simulator):
    """A policy's mean return, on a scale from a poor policy's at 0 to the controller's at 1.

    The poor one acts at random but pays no fines, or merely avoiding those would close the gap.
    """
    env = simulator()
    env.calls = 3000  # past Triage's glitch

    def poor(obs, mask=None):
        if isinstance(env, Irrigation):
            return np.float32([random.uniform(0, 12) * (env.moisture < 30)])
        if hasattr(env, "random_action"):
            return env.random_action()
        return (
            env.action_space.sample(np.int8(mask)) if isinstance(env, Triage) else env.action_space.sample()
        )

    policies = policy, poor, lambda obs: env.good_action()
    learned, poorly, good = (mt.evaluate(each, env, episodes=200, seed=1).mean for each in policies)
    return (learned - poorly) / (good - poorly)
