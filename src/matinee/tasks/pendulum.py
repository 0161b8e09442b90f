"""The compiled twin of Gymnasium's Pendulum-v1."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.envs.compiled import CompiledEnv

MAX_SPIN = 8.0
MAX_TORQUE = 2.0
DT = 0.05


def wrap_angle(angle: Array) -> Array:
    """The same direction, from −π to π."""
    return angle - 2 * jnp.pi * jnp.round(angle / (2 * jnp.pi))


class Pendulum(CompiledEnv):
    """Swing a rod of unit mass and length upright. The state is (angle from upright, angular speed)."""

    g: float = 10.0
    max_episode_steps: int | None = 200

    @property
    def observation_space(self) -> gym.spaces.Box:
        high = np.array([1, 1, MAX_SPIN], np.float32)
        return gym.spaces.Box(-high, high)

    @property
    def action_space(self) -> gym.spaces.Box:
        return gym.spaces.Box(-MAX_TORQUE, MAX_TORQUE, (1,))

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (2,), jnp.float32, -1, 1) * np.array([np.pi, 1], np.float32)

    def observe(self, state: Array) -> Array:
        angle, spin = state
        return jnp.stack([jnp.cos(angle), jnp.sin(angle), spin])

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array]:
        angle, spin = state
        torque = jnp.clip(action[0], -MAX_TORQUE, MAX_TORQUE)
        cost = wrap_angle(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = jnp.clip(spin + (1.5 * self.g * jnp.sin(angle) + 3 * torque) * DT, -MAX_SPIN, MAX_SPIN)
        # Wrapping keeps float32 precise however often the rod goes round.
        return jnp.stack([wrap_angle(angle + spin * DT), spin]), -cost, jnp.bool(False)
