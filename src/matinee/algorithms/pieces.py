"""The gradient of a mean over many images, taken a few at a time.

The layers' outputs for a whole minibatch do not fit in a processor's cache, and XLA does not share their
products well between cores. Small pieces, two at once, give the same gradient in half the time.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from matinee.algorithms.on_policy import Samples

PIECE_ROWS, SIDE_BY_SIDE = 32, 2


def mean_in_pieces(mean_of: Callable[[Samples], PyTree], samples: Samples, rows: Array) -> PyTree:
    """`mean_of(samples.take(rows))`, whose every number must be a mean over the valid rows."""
    mean: PyTree = jax.lax.platform_dependent(
        rows,
        cpu=functools.partial(_piece_by_piece, jax.jit(mean_of), samples),
        default=lambda rows: mean_of(samples.take(rows)),
    )
    return mean


def _piece_by_piece(mean_of: Callable[[Samples], PyTree], samples: Samples, rows: Array) -> PyTree:
    padding = 0, -len(rows) % (PIECE_ROWS * SIDE_BY_SIDE)
    valid = jnp.pad(samples.valid[rows], padding).reshape(-1, SIDE_BY_SIDE, PIECE_ROWS)
    rows = jnp.pad(rows, padding).reshape(valid.shape)

    def share(piece: Array, counted: Array) -> PyTree:
        weight = counted.sum(dtype=jnp.float32) / jnp.maximum(valid.sum(dtype=jnp.float32), 1)
        return jax.tree.map(lambda x: weight * x, mean_of(samples.take(piece)._replace(valid=counted)))

    def add(total: PyTree, pieces: tuple[Array, Array]) -> tuple[PyTree, None]:
        shares = map(share, *pieces, strict=True)
        return jax.tree.map(lambda *terms: sum(terms), total, *shares), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(share, rows[0, 0], valid[0, 0]))
    return jax.lax.scan(add, zeros, (rows, valid))[0]
