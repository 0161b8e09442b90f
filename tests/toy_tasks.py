"""Small tasks that need memory, sight or patience. Unless one says otherwise, the best score is 1."""

import gymnasium as gym
import numpy as np


class Cue(gym.Env):
    """A T-maze: a sign at the start of a noisy corridor says which way to turn at its end."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=15):
        self.length = length

    def _seen(self):
        sign = (2 * self.side - 1) * (self.time == 0)
        return np.float32([sign, self.time == self.length, self.np_random.normal()])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.time = self.np_random.integers(2), 0
        return self._seen(), {}

    def step(self, action):
        self.time += 1
        over = self.time > self.length
        return self._seen(), (1.0 if action == self.side else -1.0) * over, over, False, {}


class Catch(gym.Env):
    """Move a paddle under a ball that falls through an 8×8 grid, drawn `scale` pixels to a cell."""

    action_space = gym.spaces.Discrete(3)

    def __init__(self, scale=5):
        self.scale = scale
        self.observation_space = gym.spaces.Box(0, 255, (8 * scale, 8 * scale, 3), np.uint8)

    def _seen(self):
        image, s = np.full(self.observation_space.shape, 30, np.uint8), self.scale
        image[7 * s :, self.paddle * s : (self.paddle + 1) * s, 2] = 255
        image[self.row * s : (self.row + 1) * s, self.column * s : (self.column + 1) * s, 0] = 255
        return image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, (self.column, self.paddle) = 0, self.np_random.integers(8, size=2)
        return self._seen(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, min(max(self.paddle + int(action) - 1, 0), 7)
        over = self.row == 7
        return self._seen(), (1.0 if self.paddle == self.column else -1.0) * over, over, False, {}


class Patience(gym.Env):
    """The first action takes 1 at once, or 10 when the episode ends, `wait` steps later. The best is 10."""

    observation_space = gym.spaces.Box(0, 1000, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, wait=150):
        self.wait = wait

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.waits = 0, False
        return np.zeros(2, np.float32), {}

    def step(self, action):
        is_first, is_last = self.time == 0, self.time == self.wait
        self.time, self.waits = self.time + 1, bool(action) if is_first else self.waits
        reward = 10.0 * is_last if self.waits else 1.0 * is_first
        return np.float32([self.time, self.waits]), reward, is_last, False, {}
