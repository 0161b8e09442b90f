"""Means and variances that skip invalid rows, and keep their precision in float32."""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

SMALLEST_UNIT = 2.0**-120


def masked_mean(values: Array, valid: Array | None = None) -> Array:
    """The mean over the leading axes, which `valid` covers (all axes without it). 0 if no row is valid."""
    if valid is None:
        return values.mean()
    mask = valid.reshape(valid.shape + (1,) * (values.ndim - valid.ndim))
    return jnp.where(mask, values, 0).sum(tuple(range(valid.ndim))) / jnp.maximum(valid.sum(), 1)


def center(values: Array, valid: Array | None = None) -> tuple[Array, Array]:
    """The mean, and each value's distance from it.

    Measuring from the first row makes the distances of a constant exactly 0, where rounding in a
    plain mean would leave noise for a later division to magnify.
    """
    first = (0,) * (values if valid is None else valid).ndim
    origin = (
        values[first] if valid is None else jnp.where(valid[first], values[first], masked_mean(values, valid))
    )
    offset = masked_mean(values - origin, valid)
    return origin + offset, values - origin - offset


def mean_and_variance(values: Array, valid: Array | None = None) -> tuple[Array, Array]:
    """The mean and the population variance."""
    mean, distances = center(values, valid)
    return mean, masked_mean(distances**2, valid)


def explained_variance(predictions: Array, targets: Array, valid: Array | None = None) -> Array:
    """1 − Var(targets − predictions) / Var(targets): 1 is perfect, and a constant guess scores 0."""
    _, unexplained = mean_and_variance(targets - predictions, valid)
    _, total = mean_and_variance(targets, valid)
    return jnp.where(total > 0, 1 - unexplained / total, 0)


class RunningMoments(NamedTuple):
    """The mean and spread of each entry's values so far (Chan, Golub and LeVeque 1979)."""

    mean: Array
    unit: Array  # a power of two near the largest value, so that squares of 1e30 or 1e-30 fit in float32
    variance: Array  # in that unit, squared
    size: Array  # how many values. A float cannot overflow: it stops growing, and old values slowly fade.

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        return cls(*(jnp.full(shape, value, jnp.float32) for value in (0, SMALLEST_UNIT, 0, 0)))

    @classmethod
    def of(cls, rows: Array, counted: Array) -> Self:
        """The moments of each column's `counted` values. Both arrays have the shape (rows, ...)."""
        rows = jnp.where(counted, rows, 0)
        unit = jnp.maximum(_largest_power_of_two(rows), SMALLEST_UNIT)
        size = counted.sum(0, dtype=jnp.float32)

        def mean(values: Array) -> Array:
            return jnp.where(counted, values, 0).sum(0) / jnp.maximum(size, 1)

        # As in `center`, measuring from one of the values makes a constant's variance exactly 0.
        rows /= unit
        origin = jnp.where(counted[0], rows[0], mean(rows))
        offset = mean(rows - origin)
        return cls((origin + offset) * unit, unit, mean((rows - origin - offset) ** 2), size)

    @property
    def std(self) -> Array:
        return jnp.sqrt(self.variance) * self.unit

    @property
    def root_mean_square(self) -> Array:
        return jnp.sqrt(self.variance + (self.mean / self.unit) ** 2) * self.unit

    def update(self, values: Array, valid: Array) -> "RunningMoments":
        """Add the `valid` values. `valid` covers their first axes, or all of them."""
        valid = jnp.broadcast_to(jnp.expand_dims(valid, range(valid.ndim, values.ndim)), values.shape)
        shape = (math.prod(values.shape[: values.ndim - self.mean.ndim]), *self.mean.shape)
        return self.merge(RunningMoments.of(values.reshape(shape), valid.reshape(shape)))

    def merge(self, other: "RunningMoments") -> "RunningMoments":
        unit, size = jnp.maximum(self.unit, other.unit), self.size + other.size
        share = other.size / jnp.maximum(size, 1)
        shift = other.mean / unit - self.mean / unit
        mine, theirs = (each.variance / (unit / each.unit) ** 2 for each in (self, other))
        variance = (1 - share) * (mine + share * shift**2) + share * theirs
        return RunningMoments((self.mean / unit + share * shift) * unit, unit, variance, size)

    def unless(self, condition: Array, other: "RunningMoments") -> "RunningMoments":
        """These moments, but the other's for each entry where the condition holds."""
        return RunningMoments(*(jnp.where(condition, b, a) for a, b in zip(self, other, strict=True)))


def _largest_power_of_two(rows: Array) -> Array:
    """Each column's largest |x| with its fraction's bits cleared. Dividing by that rounds nothing."""
    exponents = rows.view(jnp.uint32) & jnp.uint32(0x7F800000)  # XLA compares integers far faster than floats
    return jnp.minimum(exponents.max(0).view(jnp.float32), 1 / SMALLEST_UNIT)
