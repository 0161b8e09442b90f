"""The compiled twin of Gymnasium's CartPole-v1 (Barto, Sutton and Anderson 1983)."""

import math

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.envs.compiled import CompiledEnv

GRAVITY = 9.8
POLE_MASS = 0.1
TOTAL_MASS = 1.1
HALF_LENGTH = 0.5
FORCE = 10.0
DT = 0.02
MAX_POSITION = 2.4
MAX_ANGLE = math.radians(12)


class CartPole(CompiledEnv):
    """Balance a pole by pushing its cart. The state is (position, speed, angle, angular speed)."""

    sutton_barto_reward: bool = False
    max_episode_steps: int | None = 500

    @property
    def observation_space(self) -> gym.spaces.Box:
        high = np.array([2 * MAX_POSITION, np.inf, 2 * MAX_ANGLE, np.inf], np.float32)
        return gym.spaces.Box(-high, high)

    @property
    def action_space(self) -> gym.spaces.Discrete[np.int64]:
        return gym.spaces.Discrete(2)

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (4,), jnp.float32, -0.05, 0.05)

    def observe(self, state: Array) -> Array:
        return state

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array]:
        _, speed, angle, spin = state
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        push = (jnp.where(action == 1, FORCE, -FORCE) + POLE_MASS * HALF_LENGTH * spin**2 * sin) / TOTAL_MASS
        spin_rate = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / TOTAL_MASS))
        acceleration = push - POLE_MASS * HALF_LENGTH * spin_rate * cos / TOTAL_MASS
        state = state + DT * jnp.stack([speed, acceleration, spin, spin_rate])
        fell = (jnp.abs(state[0]) > MAX_POSITION) | (jnp.abs(state[2]) > MAX_ANGLE)
        reward = jnp.where(fell, -1.0, 0.0) if self.sutton_barto_reward else jnp.float32(1)
        return state, reward, fell
