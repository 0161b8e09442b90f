"""The task: keep the hand inside a goal that circles the shoulder."""

from typing import NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.config.criterion import UDACITY_REACHER
from matinee.config.settings import Setting
from matinee.envs.compiled import CompiledEnv
from matinee.tasks.reacher import arm as physics
from matinee.tasks.reacher.arm import LOWER, SHOULDER, UPPER, UPPER_LENGTH, Arm
from matinee.tasks.reacher.geometry import Vector

EPISODE_STEPS = 1001
PHYSICS_STEPS = 4  # for each action
MAX_TORQUE = 150.0
ORBIT_RADIUS, ORBIT_HEIGHT = 8.0, -1.0
HAND_RADIUS = 1.0
REWARD = 0.01  # for each physics step with the hand in the goal


class ReacherState(NamedTuple):
    arm: Arm
    goal_angle: Array  # degrees
    goal_speed: Array  # degrees per physics step


def goal_position(angle: Array) -> Vector:
    radians = jnp.deg2rad(angle)
    return Vector(ORBIT_RADIUS * jnp.sin(radians), ORBIT_HEIGHT, ORBIT_RADIUS * jnp.cos(radians))


class Reacher(CompiledEnv):
    """One arm. The goal has the diameter `goal_size`, and up to `goal_speed` degrees per physics step."""

    goal_size: float = 5.0
    goal_speed: float = 1.0
    max_episode_steps: int | None = EPISODE_STEPS
    criterion = UDACITY_REACHER

    def __check_init__(self) -> None:
        for name in ("goal_size", "goal_speed"):
            Setting(low=0, high=1000, type=float).check(name, getattr(self, name))

    @property
    def observation_space(self) -> gym.spaces.Box:
        return gym.spaces.Box(-np.inf, np.inf, (33,))

    @property
    def action_space(self) -> gym.spaces.Box:
        return gym.spaces.Box(-1.0, 1.0, (4,))

    def reset(self, key: Array) -> ReacherState:
        place, speed = jax.random.uniform(key, (2,), jnp.float32)
        return ReacherState(physics.at_rest(), jnp.floor(360 * place), self.goal_speed * (2 * speed - 1))

    def observe(self, state: ReacherState) -> Array:
        arm = state.arm
        (upper, lower), (upper_turn, lower_turn) = physics.frames(arm), physics.quaternions(arm)
        upper_center = SHOULDER + upper.y * UPPER.center
        lower_center = SHOULDER + upper.y * UPPER_LENGTH + lower.y * LOWER.center
        hand_in_lower_link = (0.0, 1.0, 0.0)  # Unity reports this, which never changes
        return jnp.stack([
            *upper_center, *upper_turn, *arm.upper.spin, *arm.upper.velocity,
            *lower_center, *lower_turn, *arm.lower.spin, *arm.lower.velocity,
            *goal_position(state.goal_angle), *hand_in_lower_link, state.goal_speed,
        ], dtype=jnp.float32)  # fmt: skip

    def touches(self, hand: Vector, goal: Vector) -> Array:
        return jnp.less((hand - goal).dot(hand - goal), (self.goal_size / 2 + HAND_RADIUS) ** 2)

    def step(self, state: ReacherState, action: Array, key: Array) -> tuple[ReacherState, Array, Array]:
        upper_x, upper_z, lower_x, lower_z = MAX_TORQUE * jnp.clip(action, -1, 1)

        def physics_step(carried: tuple[Arm, Array, Array], _: None) -> tuple[tuple[Arm, Array, Array], None]:
            arm, angle, touches = carried
            angle += state.goal_speed
            touches += self.touches(physics.elbow_and_hand(arm)[1], goal_position(angle))
            arm = physics.step(arm, Vector(upper_x, 0.0, upper_z), Vector(lower_x, 0.0, lower_z))
            return (arm, angle, touches), None

        start = (state.arm, state.goal_angle, jnp.float32(0))
        (arm, angle, touches), _ = jax.lax.scan(physics_step, start, length=PHYSICS_STEPS)
        return ReacherState(arm, angle % 360, state.goal_speed), REWARD * touches, jnp.bool(False)
