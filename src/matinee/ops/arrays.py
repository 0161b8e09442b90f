"""Conversions and shape checks at the border of the public building blocks."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from matinee.errors import UsageError

type Numbers = jax.typing.ArrayLike | Sequence[Numbers]


def as_floats(name: str, numbers: Numbers) -> Array:
    """`numbers` as a float32 array."""
    try:
        return jnp.asarray(numbers, jnp.float32)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be numbers in rows of equal length.") from error


def same_shape(**named: Numbers) -> list[Array]:
    """The arguments as float32 arrays of one shape. Broadcasting (B,) with (B, 1) is never meant."""
    arrays = {name: as_floats(name, numbers) for name, numbers in named.items()}
    shapes = {array.shape for array in arrays.values()}
    listed = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
    if len(shapes) > 1:
        raise UsageError(f"These must have the same shape: {listed}.")
    shape = shapes.pop()
    if len(shape) not in (1, 2) or 0 in shape:
        raise UsageError(f"Expected the shape (T,) or (T, N) with at least one step, but got {listed}.")
    return list(arrays.values())


def fraction(name: str, number: Numbers) -> Array:
    """One number from 0 to 1. A traced number has no value yet, so only its shape is checked."""
    array = as_floats(name, number)
    if array.shape or not (isinstance(array, jax.core.Tracer) or 0 <= float(array) <= 1):
        raise UsageError(f"{name} must be one number from 0 to 1, not {number}.")
    return array
