"""A slow simulator. Worker processes import this file, so it leaves JAX alone, as a simulator would."""

import time

import gymnasium as gym


class Slow(gym.Wrapper):
    """CartPole, after a millisecond of computing."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        until = time.thread_time() + 0.001
        while time.thread_time() < until:
            pass
        return super().step(action)
