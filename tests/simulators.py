"""Small simulators, each with one of the faults or hazards that people's own have."""

import random

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary


class Drill(gym.Env):
    """A subclass poses a new question at each step, and marks the answer."""

    length = 50
    observation_space, action_space = Box(-np.inf, np.inf, (1,), np.float64), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.pose(), {}

    def step(self, action):
        reward = float(self.mark(action))
        self.time += 1
        return self.pose(), reward, False, self.time >= self.length, {"is_success": reward > 0}


class Gauge(Drill):
    """Say whether the needle is right of centre. Best 50, chance 25."""

    def __init__(self, centre=0.0, span=1.0, glitch=0.0, glitch_rate=0.0):
        self.centre, self.span, self.glitch, self.glitch_rate = centre, span, glitch, glitch_rate

    def pose(self):
        self.needle = self.np_random.uniform(-1, 1)
        broken = self.np_random.random() < self.glitch_rate
        return np.array([self.glitch if broken else self.centre + self.span * self.needle], np.float64)

    def mark(self, action):
        return action == (self.needle > 0)


class Orders(Drill):
    """One step in 500 brings an order of 60 or 100, which need different answers. Best about 50."""

    length, observation_space = 500, Box(0, 100, (1,))

    def pose(self):
        self.order = self.np_random.choice([60, 100]) * (self.np_random.random() < 1 / 500)
        return np.float32([self.order])

    def mark(self, action):
        return (self.order > 0) * (50 if action == (self.order == 100) else -50)


class Knob(Drill):
    """Copy the number shown. Best 50. Past 0.9 there is a `fine`, and step 400 pays `spike` instead."""

    def __init__(self, fine=0.0, spike=None, bound=1.0, clips=False):
        self.fine, self.spike, self.clips, self.steps = fine, spike, clips, 0
        self.action_space = Box(-bound, bound, (1,))

    def pose(self):
        self.wanted = self.np_random.uniform(-0.8, 0.8)
        return np.array([self.wanted])

    def mark(self, action):
        self.steps += 1
        turned = np.clip(action[0], -1, 1) if self.clips else action[0]
        if self.steps == 400 and self.spike is not None:
            return self.spike
        return 1 - abs(turned - self.wanted) - self.fine * (turned > 0.9)


class Shortcut(Drill):
    """The shortcut pays 2 for the road's 1, but one time in 100 it costs 1,000."""

    def pose(self):
        return self.np_random.uniform(-1, 1, 1)

    def mark(self, action):
        return 1 + action * (1 - 1000 * (self.np_random.random() < 0.01))


class Station(Drill):
    """Meet a demand of 20-80% of the capacity. Best 0, and -25 for doing nothing."""

    def __init__(self, capacity=1e9, low=0.0, high=None):
        self.capacity, self.action_space = capacity, Box(low, high or capacity, (1,))

    def pose(self):
        self.demand = self.np_random.uniform(0.2, 0.8)
        return np.array([self.demand])

    def mark(self, action):
        return -abs(action[0] / self.capacity - self.demand)


class Logbook(Drill):
    """Ten readings of twelve sensors, of which the one that matters barely moves. Best 50, chance 25."""

    observation_space = Box(0, 1, (10, 12))

    def pose(self):
        self.table = self.np_random.random((10, 12), np.float32)
        self.table[:, 4] = 0.5 + (self.table[:, 4] - 0.5) / 50
        return self.table

    def mark(self, action):
        return action == (self.table[-1, 4] > 0.5)


class Whisper(Drill):
    """Declares float16, in which its 2e-8 is 0. Best 1, chance 0.5."""

    length, observation_space = 1, Box(0, 1, (1,), np.float16)

    def pose(self):
        self.loud = self.np_random.integers(2)
        return np.array([2e-8 * self.loud])

    def mark(self, action):
        return action == self.loud


COMMON_BLOCK = {}


class Fortran(Drill):
    """Every copy keeps its needle in one place. Best 50, chance 25."""

    def pose(self):
        COMMON_BLOCK["needle"] = self.np_random.uniform(-1, 1)
        return np.array([COMMON_BLOCK["needle"]])

    def mark(self, action):
        return action == (COMMON_BLOCK["needle"] > 0)


class Dice(Drill):
    """Draws from every generator but its own, and from the start."""

    observation_space = Box(0, 1, (1,))

    def __init__(self):
        self.bonus = random.random()

    def pose(self):
        return self.observation_space.sample()

    def mark(self, action):
        return self.bonus + action * random.random() + np.random.normal()  # noqa: NPY002


class Boxes(Drill):
    """Open five of nine boxes. Opening one twice is an error, and the observation says which are shut."""

    length, action_space = 5, Discrete(9)
    observation_space = Dict(worth=Box(0, 1, (9,)), action_mask=MultiBinary(9))

    def pose(self):
        if not self.time:
            self.worth, self.shut = self.np_random.random(9, np.float32), np.ones(9, np.int8)
        return {"worth": self.worth.copy(), "action_mask": self.shut.copy()}

    def mark(self, action):
        assert self.shut[action], "it is open already"
        self.shut[action] = 0
        return self.worth[action]


class Corridor(gym.Env):
    """Three cells look alike, and the middle one swaps left and right. Only a policy that draws gets out."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.time = 0, 0
        return 0, {}

    def step(self, action):
        move = (2 * int(action) - 1) * (-1 if self.cell == 1 else 1)
        self.cell, self.time = max(self.cell + move, 0), self.time + 1
        return 0, -1.0, self.cell == 3, self.time == 100, {"is_success": self.cell == 3}


class Combination(gym.Env):
    """Press 0 four times and then 1 four times, blind. Best 8."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = [0] * 4 + [1] * 4
        return 0, {}

    def step(self, action):
        correct = action == self.left.pop(0)
        return 0, float(correct), not (correct and self.left), False, {}
