"""The compiled twin of Gymnasium's Acrobot-v1, with the equations of Sutton and Barto's book."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.envs.compiled import CompiledEnv
from matinee.tasks.pendulum import wrap_angle

DT = 0.2
MAX_SPINS = np.array([4 * np.pi, 9 * np.pi], np.float32)


def _rates(state: Array, torque: Array) -> Array:
    """The state's time derivative, for links of unit mass, length and inertia, under gravity 9.8."""
    angle1, angle2, spin1, spin2 = state
    cos, sin = jnp.cos(angle2), jnp.sin(angle2)
    d1, d2 = 3.5 + cos, 1.25 + 0.5 * cos
    phi2 = 4.9 * jnp.sin(angle1 + angle2)
    phi1 = -(0.5 * spin2 + spin1) * spin2 * sin + 14.7 * jnp.sin(angle1) + phi2
    spin2_rate = (torque + phi1 * d2 / d1 - 0.5 * spin1**2 * sin - phi2) / (1.25 - d2**2 / d1)
    return jnp.stack([spin1, spin2, -(d2 * spin2_rate + phi1) / d1, spin2_rate])


class Acrobot(CompiledEnv):
    """Swing a two-link chain above a line, by its middle joint. The state is two angles and their speeds."""

    max_episode_steps: int | None = 500

    @property
    def observation_space(self) -> gym.spaces.Box:
        high = np.array([1, 1, 1, 1, *MAX_SPINS], np.float32)
        return gym.spaces.Box(-high, high)

    @property
    def action_space(self) -> gym.spaces.Discrete[np.int64]:
        return gym.spaces.Discrete(3)

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (4,), jnp.float32, -0.1, 0.1)

    def observe(self, state: Array) -> Array:
        angle1, angle2, spin1, spin2 = state
        return jnp.stack([jnp.cos(angle1), jnp.sin(angle1), jnp.cos(angle2), jnp.sin(angle2), spin1, spin2])

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array]:
        torque = action - 1
        k1 = _rates(state, torque)  # one step of fourth-order Runge-Kutta
        k2 = _rates(state + DT / 2 * k1, torque)
        k3 = _rates(state + DT / 2 * k2, torque)
        k4 = _rates(state + DT * k3, torque)
        state = state + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        state = jnp.concatenate([wrap_angle(state[:2]), jnp.clip(state[2:], -MAX_SPINS, MAX_SPINS)])
        reached = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return state, jnp.where(reached, 0.0, -1.0), reached
