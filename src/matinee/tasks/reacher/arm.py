"""The arm's physics: two links of unit mass on universal joints, stepped as Unity steps them.

Axes are Unity's, with y up. Each link lies along its own y axis, and each joint turns about its
parent's x axis and then about its child's z axis.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from matinee.tasks.reacher.geometry import Frame, Quaternion, Scalar, Vector

DT = 0.02
GRAVITY = Vector(0.0, -9.81, 0.0)
ANGULAR_DRAG = 0.05
MAX_SPIN = 7.0
ZERO = Vector(0.0, 0.0, 0.0)
SHOULDER = Vector(0.0, 0.02, 0.0)
UPPER_LENGTH, LOWER_LENGTH = 7.02, 6.0  # shoulder to elbow, and elbow to hand

# At rest both links hang down, half a turn about x. In float32 that leaves Unity's w just below 0.
HANGING = Frame(Vector(1.0, 0.0, 0.0), Vector(0.0, -1.0, 0.0), Vector(0.0, 0.0, -1.0))
HANGING_QUATERNION = Quaternion(1.0, 0.0, 0.0, -4.37113883e-08)


class Link(NamedTuple):
    center: float  # from its joint to the middle of its capsule
    center_of_mass: float  # from its joint
    inertia_across: float
    inertia_along: float


UPPER = Link(4.02, 4.02, 2.7507, 0.12206)
LOWER = Link(3.0, 4.4545, 3.859, 0.2568)  # with the hand


class Motion(NamedTuple):
    """A link's angular velocity, and the velocity of its centre of mass, in world axes."""

    spin: Vector
    velocity: Vector


class Joint(NamedTuple):
    """One angle, never wrapped, so that quaternions keep their sign.

    The cosine and sine of half of it are kept too, or XLA would work them out again for each use.
    """

    angle: Array
    half_cos: Array
    half_sin: Array

    @classmethod
    def at(cls, angle: Array) -> Joint:
        return cls(angle, jnp.cos(angle / 2), jnp.sin(angle / 2))


class Arm(NamedTuple):
    joints: tuple[Joint, ...]  # shoulder x, shoulder z, elbow x, elbow z
    upper: Motion
    lower: Motion


def at_rest() -> Arm:
    still = Vector(*jnp.zeros(3, jnp.float32))
    return Arm((Joint.at(jnp.float32(0)),) * 4, Motion(still, still), Motion(still, still))


def _turned[Orientation: (Frame, Quaternion)](
    root: Orientation, turns: Sequence[tuple[Array, Array]]
) -> tuple[Orientation, Orientation]:
    upper = root.turn_about_x(*turns[0]).turn_about_z(*turns[1])
    return upper, upper.turn_about_x(*turns[2]).turn_about_z(*turns[3])


def frames(arm: Arm) -> tuple[Frame, Frame]:
    return _turned(HANGING, [(cos * cos - sin * sin, 2 * sin * cos) for _, cos, sin in arm.joints])


def quaternions(arm: Arm) -> tuple[Quaternion, Quaternion]:
    return _turned(HANGING_QUATERNION, [(cos, sin) for _, cos, sin in arm.joints])


def elbow_and_hand(arm: Arm) -> tuple[Vector, Vector]:
    upper, lower = frames(arm)
    elbow = SHOULDER + upper.y * UPPER_LENGTH
    return elbow, elbow + lower.y * LOWER_LENGTH


def _apply_inertia(vector: Vector, axis: Vector, across: float, along: float) -> Vector:
    """Apply an inertia tensor, or its inverse, that is symmetric about `axis`."""
    return vector * across + axis * ((along - across) * axis.dot(vector))


def _move_freely(link: Link, axis: Vector, motion: Motion, torque: Vector) -> Motion:
    """One step as if there were no joints. Unity has no gyroscopic term."""
    spin = motion.spin + _apply_inertia(torque, axis, DT / link.inertia_across, DT / link.inertia_along)
    spin = spin * (1 - ANGULAR_DRAG * DT)
    spin = spin * (MAX_SPIN / jnp.maximum(jnp.sqrt(spin.dot(spin)), MAX_SPIN))
    return Motion(spin, motion.velocity + GRAVITY * DT)


def _solve(matrix: list[list[Scalar]], right: list[Scalar]) -> list[Scalar]:
    """Solve a symmetric positive definite system, given by its lower triangle, by elimination."""
    if not matrix:
        return []
    *rows, (*coupling, pivot) = matrix
    ratios = [entry / pivot for entry in coupling]
    rest = _solve(
        [[entry - ratios[i] * coupling[j] for j, entry in enumerate(row)] for i, row in enumerate(rows)],
        [right[i] - ratio * right[-1] for i, ratio in enumerate(ratios)],
    )
    return [*rest, right[-1] / pivot - sum(ratio * x for ratio, x in zip(ratios, rest, strict=True))]


def step(arm: Arm, upper_torque: Vector, lower_torque: Vector) -> Arm:
    """Move each link freely, then keep the nearest motion that the joints allow.

    With x the free velocities, M the mass matrix and S the Jacobian of the joint angles, the joints
    turn at u = (SᵀMS)⁻¹ SᵀMx, and the links move at Su.
    """
    upper, lower = frames(arm)

    def allowed(upper_spin: Vector, lower_spin: Vector) -> tuple[Motion, Motion]:
        swing = upper_spin.cross(upper.y)
        lower_velocity = swing * UPPER_LENGTH + lower_spin.cross(lower.y) * LOWER.center_of_mass
        return Motion(upper_spin, swing * UPPER.center_of_mass), Motion(lower_spin, lower_velocity)

    def joint_momenta(upper_motion: Motion, lower_motion: Motion) -> list[Scalar]:
        """SᵀMx: the angular momentum of all that hangs from each joint, about that joint's axis."""
        about_elbow = _apply_inertia(lower_motion.spin, lower.y, LOWER.inertia_across, LOWER.inertia_along)
        about_elbow += lower.y.cross(lower_motion.velocity) * LOWER.center_of_mass
        carried = upper_motion.velocity * UPPER.center_of_mass + lower_motion.velocity * UPPER_LENGTH
        about_shoulder = _apply_inertia(upper_motion.spin, upper.y, UPPER.inertia_across, UPPER.inertia_along)
        about_shoulder += upper.y.cross(carried) + about_elbow
        return [axis.dot(about_shoulder) for axis in axes[:2]] + [axis.dot(about_elbow) for axis in axes[2:]]

    axes = [HANGING.x, upper.z, upper.x, lower.z]
    columns = [allowed(axis, axis) for axis in axes[:2]] + [allowed(ZERO, axis) for axis in axes[2:]]
    mass = [joint_momenta(*column)[: index + 1] for index, column in enumerate(columns)]
    free = (
        _move_freely(UPPER, upper.y, arm.upper, upper_torque),
        _move_freely(LOWER, lower.y, arm.lower, lower_torque),
    )
    rates = _solve(mass, joint_momenta(*free))
    upper_spin = axes[0] * rates[0] + axes[1] * rates[1]
    lower_spin = upper_spin + axes[2] * rates[2] + axes[3] * rates[3]
    joints = tuple(Joint.at(joint.angle + DT * rate) for joint, rate in zip(arm.joints, rates, strict=True))
    return Arm(joints, *allowed(upper_spin, lower_spin))
