"""Pytrees as a few plain arrays, for calls that are made very often.

Taking modules apart in Python costs more than a small network does, and so does handing XLA a hundred
small arrays and taking a hundred back. Packing makes SAC on Gymnasium's Pendulum about 40% faster.
"""

import dataclasses
import math
from types import ModuleType
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef

Tree = TypeVar("Tree")


class Place(NamedTuple):
    """Where a leaf lies: in which array, and from which entry on, unless it is the whole of that."""

    array: int
    start: int | None
    shape: tuple[int, ...]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed(Generic[Tree]):
    """A pytree's small leaves joined in one array for each dtype, and then its large leaves."""

    arrays: list[Array]
    structure: PyTreeDef = dataclasses.field(metadata={"static": True})
    places: tuple[Place, ...] = dataclasses.field(metadata={"static": True})

    def unpack(self) -> Tree:
        leaves = [
            self.arrays[array]
            if start is None
            else self.arrays[array][start : start + math.prod(shape)].reshape(shape)
            for array, start, shape in self.places
        ]
        tree: Tree = self.structure.unflatten(leaves)
        return tree

    def unpack_on_host(self) -> Tree:
        """Joined leaves come as NumPy copies, since slicing them on the device would compile."""
        joined = {place.array for place in self.places if place.start is not None}
        arrays = [np.array(array) if at in joined else array for at, array in enumerate(self.arrays)]
        return dataclasses.replace(self, arrays=arrays).unpack()  # type: ignore[arg-type]


def pack(tree: Tree, largest_joined: int, xp: ModuleType = jnp) -> Packed[Tree]:
    """Join the leaves of up to so many entries. `xp` is NumPy to do that outside compiled code."""
    leaves, structure = jax.tree.flatten(tree)
    groups: dict[object, list[Array]] = {}  # by dtype, or for a leaf that stays apart by its number
    places = []
    for number, leaf in enumerate(leaves):
        leaf = leaf if hasattr(leaf, "dtype") else xp.asarray(leaf)
        is_joined = 0 < leaf.size <= largest_joined and isinstance(leaf.dtype, np.dtype)  # and no random key
        name = leaf.dtype.name if is_joined else number
        group = groups.setdefault(name, [])
        start = sum(earlier.size for earlier in group) if is_joined else None
        places.append(Place([*groups].index(name), start, leaf.shape))
        group.append(xp.ravel(xp.asarray(leaf)) if is_joined else leaf)
    arrays = [xp.concatenate(group) if len(group) > 1 else group[0] for group in groups.values()]
    return Packed(arrays, structure, tuple(places))
