"""The compiled twins of Gymnasium's MountainCar-v0 and MountainCarContinuous-v0 (Moore 1990)."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.envs.compiled import CompiledEnv

LEFT_WALL, RIGHT_WALL = -1.2, 0.6
MAX_SPEED = 0.07
GRAVITY = 0.0025


class Valley(CompiledEnv):
    """A car too weak to drive straight up the hill. The state is (position, speed)."""

    goal_velocity: float = 0.0

    @property
    def observation_space(self) -> gym.spaces.Box:
        low, high = np.array([[LEFT_WALL, -MAX_SPEED], [RIGHT_WALL, MAX_SPEED]], np.float32)
        return gym.spaces.Box(low, high)

    def reset(self, key: Array) -> Array:
        return jnp.stack([jax.random.uniform(key, (), jnp.float32, -0.6, -0.4), jnp.float32(0)])

    def observe(self, state: Array) -> Array:
        return state

    def drive(self, state: Array, push: Array, goal: float) -> tuple[Array, Array]:
        """The next state, and whether it has reached the goal."""
        position, speed = state
        speed = jnp.clip(speed + push - GRAVITY * jnp.cos(3 * position), -MAX_SPEED, MAX_SPEED)
        position = jnp.clip(position + speed, LEFT_WALL, RIGHT_WALL)
        speed = jnp.where(position <= LEFT_WALL, jnp.maximum(speed, 0), speed)
        return jnp.stack([position, speed]), (position >= goal) & (speed >= self.goal_velocity)


class MountainCar(Valley):
    max_episode_steps: int | None = 200

    @property
    def action_space(self) -> gym.spaces.Discrete[np.int64]:
        return gym.spaces.Discrete(3)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array]:
        state, reached = self.drive(state, 0.001 * (action - 1), goal=0.5)
        return state, jnp.float32(-1), reached


class MountainCarContinuous(Valley):
    max_episode_steps: int | None = 999

    @property
    def action_space(self) -> gym.spaces.Box:
        return gym.spaces.Box(-1.0, 1.0, (1,))

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array]:
        state, reached = self.drive(state, 0.0015 * jnp.clip(action[0], -1, 1), goal=0.45)
        return state, jnp.where(reached, 100.0, 0.0) - 0.1 * action[0] ** 2, reached
