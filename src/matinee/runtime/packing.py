"""Pytrees as a few plain arrays, for calls that are made very often.

Taking modules apart in Python costs more than a small network does, and so does handing XLA a hundred
small arrays and taking a hundred back. Packing makes SAC on Gymnasium's Pendulum about 40% faster.
"""

import dataclasses
import math
from types import ModuleType
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef
from jaxtyping import PyTree

LARGEST_JOINED = 2**12  # entries; a larger array costs more to copy than to pass


class Place(NamedTuple):
    """Where a leaf lies: in which array, and from which entry on, unless it is the whole of that."""

    array: int
    start: int | None
    shape: tuple[int, ...]
    key_kind: str | None  # for a random key, which lies there as its data


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed[Tree]:
    """A pytree's small leaves joined in one array for each dtype, and then its large leaves."""

    arrays: list[Array]
    structure: PyTreeDef = dataclasses.field(metadata={"static": True})
    places: tuple[Place, ...] = dataclasses.field(metadata={"static": True})

    def unpack(self) -> Tree:
        leaves = [
            jax.random.wrap_key_data(leaf, impl=place.key_kind) if place.key_kind else leaf
            for leaf, place in zip(self._leaves(self.arrays), self.places, strict=True)
        ]
        tree: Tree = self.structure.unflatten(leaves)
        return tree

    def unpack_on_host(self) -> Tree:
        """Joined leaves come as NumPy copies, as slicing on the device would compile. Keys come as data."""
        joined = {place.array for place in self.places if place.start is not None}
        arrays = [np.array(array) if at in joined else array for at, array in enumerate(self.arrays)]
        tree: Tree = self.structure.unflatten(self._leaves(arrays))
        return tree

    def _leaves(self, arrays: list[PyTree]) -> list[Array]:
        """The arrays may have a leading axis, of stacked runs."""
        return [
            arrays[at]
            if start is None
            else arrays[at][..., start : start + math.prod(shape)].reshape(arrays[at].shape[:-1] + shape)
            for at, start, shape, _ in self.places
        ]

    def refilled(self, tree: Tree) -> Self:
        """The reverse of `unpack_on_host`."""
        groups: list[list[PyTree]] = [[] for _ in self.arrays]
        for leaf, (at, start, _, _) in zip(jax.tree.leaves(tree), self.places, strict=True):
            groups[at].append(leaf if start is None else np.reshape(leaf, (*self.arrays[at].shape[:-1], -1)))
        arrays: list[PyTree] = [
            np.concatenate(group, axis=-1) if len(group) > 1 else group[0] for group in groups
        ]
        return dataclasses.replace(self, arrays=arrays)


def pack[Tree](tree: Tree, xp: ModuleType = jnp) -> Packed[Tree]:
    """`xp` is NumPy to pack outside compiled code."""
    leaves, structure = jax.tree.flatten(tree)
    groups: dict[object, list[Array]] = {}  # by dtype, or for a leaf that stays apart by its number
    places = []
    for number, leaf in enumerate(leaves):
        leaf = leaf if hasattr(leaf, "dtype") else xp.asarray(leaf)
        key_kind = None if isinstance(leaf.dtype, np.dtype) else str(jax.random.key_impl(leaf))
        leaf = jax.random.key_data(leaf) if key_kind else leaf
        is_joined = 0 < leaf.size <= LARGEST_JOINED
        name = leaf.dtype.name if is_joined else number
        group = groups.setdefault(name, [])
        start = sum(earlier.size for earlier in group) if is_joined else None
        places.append(Place([*groups].index(name), start, leaf.shape, key_kind))
        group.append(xp.ravel(xp.asarray(leaf)) if is_joined else leaf)
    arrays = [xp.concatenate(group) if len(group) > 1 else group[0] for group in groups.values()]
    return Packed(arrays, structure, tuple(places))
