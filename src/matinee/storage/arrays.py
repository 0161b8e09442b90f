"""Pytrees as arrays by name, which is how checkpoints and policy files hold them."""

from collections.abc import MutableMapping, Sequence

import jax
import numpy as np
from jaxtyping import PyTree

from matinee.errors import UsageError
from matinee.storage.names import named

Arrays = MutableMapping[str, np.ndarray]
BLOCK = 4096  # rows


def to_arrays(tree: PyTree) -> dict[str, np.ndarray]:
    """Views, where the device allows. While one lives, updating its array copies it."""
    return {name: np.asarray(leaf) for name, leaf in named(tree).items()}


def trimmed(array: np.ndarray) -> np.ndarray:
    """Without the blocks of zeros at its end, which is what a replay buffer's unused rows are."""
    if not array.ndim or len(array) <= BLOCK:
        return array
    end = len(array)
    while end and not np.ascontiguousarray(array[(end - 1) // BLOCK * BLOCK : end]).view(np.uint8).any():
        end = (end - 1) // BLOCK * BLOCK
    return array[:end]


def _misfit(name: str) -> UsageError:
    return UsageError(f"The checkpoint's {name} does not fit this environment and network.")


def _padded(
    name: str, array: np.ndarray | None, shape: tuple[int, ...], dtype: np.dtype[np.generic]
) -> np.ndarray:
    form = (dtype, len(shape), shape[1:])
    if array is None or (array.dtype, array.ndim, array.shape[1:]) != form or array.shape > shape:
        raise _misfit(name)
    if array.shape == shape:
        return array
    # Replay grows with the budget, but a network that has grown is another network.
    was_trimmed = shape[0] > BLOCK and not len(array) % BLOCK
    if ".networks." in name and not was_trimmed:
        raise _misfit(name)
    whole = np.zeros(shape, dtype)
    whole[: len(array)] = array
    return whole


def refilled(tree: PyTree, saved: Sequence[Arrays], stacked: bool = False) -> PyTree:
    """A tree like this one, which is used up, from the arrays of one run, or of several if `stacked`.

    It goes leaf by leaf, so that a replay buffer is never in memory twice.
    """
    leaves = []
    for name, leaf in named(tree).items():
        rows = [_padded(name, arrays.pop(name, None), leaf.shape[stacked:], leaf.dtype) for arrays in saved]
        array = np.stack(rows) if stacked else rows[0]
        if isinstance(leaf, jax.Array):
            device = leaf.sharding
            leaf.delete()
            array = jax.device_put(array, device, may_alias=False)
        leaves.append(array)
    for name in (name for arrays in saved for name in arrays):
        raise _misfit(name)
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)
