"""Vectors and quaternions whose components are separate numbers.

Batched, each component is then one array over the arms, which a processor can run through in
vector registers. Arrays of shape (arms, 3) are several times slower.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import jax

Scalar = jax.Array | float


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Vector:
    x: Scalar
    y: Scalar
    z: Scalar

    def __iter__(self) -> Iterator[Scalar]:
        return iter((self.x, self.y, self.z))

    def __add__(self, other: Vector) -> Vector:
        return Vector(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other: Vector) -> Vector:
        return Vector(self.x - other.x, self.y - other.y, self.z - other.z)

    def __mul__(self, factor: Scalar) -> Vector:
        return Vector(self.x * factor, self.y * factor, self.z * factor)

    def dot(self, other: Vector) -> Scalar:
        return self.x * other.x + self.y * other.y + self.z * other.z

    def cross(self, other: Vector) -> Vector:
        return Vector(
            self.y * other.z - self.z * other.y,
            self.z * other.x - self.x * other.z,
            self.x * other.y - self.y * other.x,
        )


class Frame(NamedTuple):
    """A body's own axes, in world coordinates."""

    x: Vector
    y: Vector
    z: Vector

    def turn_about_x(self, cos: Scalar, sin: Scalar) -> Frame:
        return Frame(self.x, self.y * cos + self.z * sin, self.z * cos - self.y * sin)

    def turn_about_z(self, cos: Scalar, sin: Scalar) -> Frame:
        return Frame(self.x * cos + self.y * sin, self.y * cos - self.x * sin, self.z)


class Quaternion(NamedTuple):
    """An orientation. Its turns take the cosine and sine of half the angle."""

    x: Scalar
    y: Scalar
    z: Scalar
    w: Scalar

    def turn_about_x(self, cos: Scalar, sin: Scalar) -> Quaternion:
        x, y, z, w = self
        return Quaternion(x * cos + w * sin, y * cos + z * sin, z * cos - y * sin, w * cos - x * sin)

    def turn_about_z(self, cos: Scalar, sin: Scalar) -> Quaternion:
        x, y, z, w = self
        return Quaternion(x * cos + y * sin, y * cos - x * sin, z * cos + w * sin, w * cos - z * sin)
