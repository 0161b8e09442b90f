"""Means and variances that skip invalid rows, and keep their precision in float32."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

SMALLEST_UNIT = 2.0**-120
LARGE_TABLE, BLOCK_ROWS = 2**16, 32  # entries, and rows

Join = Callable[[Array, Array], Array]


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
    def of(cls, rows: Array, counted: Array, bounds: tuple[Array, Array] | None = None) -> Self:
        """The moments of each column's `counted` values, which lie within `bounds` if those are known."""
        low, high = bounds or extremes(rows, counted)
        unit = _power_of_two(jnp.maximum(-low, high))
        # Measuring from the middle keeps the digits of a large offset, and makes a constant's variance 0.
        middle = (low / unit + high / unit) / 2
        distances = jnp.where(counted, rows / unit - middle, 0)
        size, total, squares = column_sums(counted.astype(jnp.int32), distances, distances**2)
        offset, mean_square = total / jnp.maximum(size, 1), squares / jnp.maximum(size, 1)
        variance = jnp.maximum(mean_square - offset**2, 0)
        return cls((middle + offset) * unit, unit, variance, size.astype(jnp.float32))

    @property
    def std(self) -> Array:
        return jnp.sqrt(self.variance) * self.unit

    @property
    def root_mean_square(self) -> Array:
        return jnp.sqrt(self.variance + (self.mean / self.unit) ** 2) * self.unit

    def update(self, values: Array, valid: Array) -> RunningMoments:
        """Add the `valid` values. `valid` covers their first axes, or all of them."""
        valid = jnp.broadcast_to(jnp.expand_dims(valid, range(valid.ndim, values.ndim)), values.shape)
        shape = (math.prod(values.shape[: values.ndim - self.mean.ndim]), *self.mean.shape)
        return self.merge(RunningMoments.of(values.reshape(shape), valid.reshape(shape)))

    def merge(self, other: RunningMoments) -> RunningMoments:
        unit, size = jnp.maximum(self.unit, other.unit), self.size + other.size
        share = other.size / jnp.maximum(size, 1)
        shift = other.mean / unit - self.mean / unit
        mine, theirs = (each.variance / (unit / each.unit) ** 2 for each in (self, other))
        variance = (1 - share) * (mine + share * shift**2) + share * theirs
        return RunningMoments((self.mean / unit + share * shift) * unit, unit, variance, size)

    def unless(self, condition: Array, other: RunningMoments) -> RunningMoments:
        """These moments, but the other's for each entry where the condition holds."""
        return RunningMoments(*(jnp.where(condition, b, a) for a, b in zip(self, other, strict=True)))


def _power_of_two(size: Array) -> Array:
    """A size with its fraction's bits cleared. Dividing by that rounds nothing."""
    power = (size.view(jnp.uint32) & jnp.uint32(0x7F800000)).view(jnp.float32)
    return jnp.clip(power, SMALLEST_UNIT, 1 / SMALLEST_UNIT)


def _reduced(arrays: Sequence[Array], neutral: Sequence[ArrayLike], *joins: Join) -> Sequence[Array]:
    """Several arrays of one shape, each reduced over its first axis by its own function.

    XLA makes one kernel of this. Plain sums and maxima would each be up to three, and a kernel takes 10 ms to
    compile. It goes down one column at a time, so a large table is ten times faster in blocks of rows.
    """

    def along(axis: int, arrays: Sequence[Array]) -> Sequence[Array]:
        def join(*pair: Sequence[Array]) -> tuple[Array, ...]:
            return tuple(function(a, b) for function, a, b in zip(joins, *pair, strict=True))

        reduced: Sequence[Array] = jax.lax.reduce(tuple(arrays), tuple(neutral), join, (axis,))
        return reduced

    def in_blocks(array: Array, filler: ArrayLike) -> Array:
        padded = jnp.pad(array, ((0, -len(array) % BLOCK_ROWS), (0, 0)), constant_values=filler)
        return padded.reshape(-1, BLOCK_ROWS, array.shape[1])

    first = arrays[0]
    if first.ndim == 2 and len(first) > BLOCK_ROWS and first.size > LARGE_TABLE:
        arrays = along(1, [*map(in_blocks, arrays, neutral, strict=True)])
    return along(0, arrays)


def column_sums(*arrays: Array) -> Sequence[Array]:
    """The sums over the first axis of several arrays of one shape."""
    return _reduced(arrays, [np.zeros((), array.dtype) for array in arrays], *[jnp.add] * len(arrays))


def extremes(rows: Array, counted: Array) -> tuple[Array, Array]:
    """The lowest and the highest of each column's counted values, or 0 if it has none."""

    def flipped(bits: Array) -> Array:
        """Between a float's bits and an integer of the same order. XLA compares integers far faster."""
        return jnp.where(bits < 0, bits ^ 0x7FFFFFFF, bits)

    keys, top, bottom = flipped(rows.view(jnp.int32)), np.int32(2**31 - 1), np.int32(-(2**31))
    candidates = jnp.where(counted, keys, top), jnp.where(counted, keys, bottom)
    low, high = _reduced(candidates, (top, bottom), jnp.minimum, jnp.maximum)
    low, high = (jnp.where(low <= high, flipped(end), 0).view(jnp.float32) for end in (low, high))
    return low, high
