"""Means and variances that skip invalid rows, and keep their precision in float32."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array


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
    origin = values[(0,) * (values if valid is None else valid).ndim]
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
    """The mean and variance of every row seen so far (Chan, Golub and LeVeque 1979)."""

    mean: Array
    variance: Array
    seen: Array  # rows, as two uint32 words, high first: int32 would overflow, and float32 stop growing

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        return cls(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32), jnp.zeros(2, jnp.uint32))

    def update(self, rows: Array, valid: Array) -> "RunningMoments":
        added = valid.sum(dtype=jnp.uint32)
        low = self.seen[1] + added
        high = self.seen[0] + (low < added)
        share = added / jnp.maximum(high.astype(jnp.float32) * 2.0**32 + low, 1)
        mean, variance = mean_and_variance(rows, valid)
        shift = mean - self.mean
        return RunningMoments(
            self.mean + share * shift,
            (1 - share) * (self.variance + share * shift**2) + share * variance,
            jnp.stack([high, low]),
        )
