"""Pytrees as a few plain arrays, for calls that are made very often.

Taking modules apart in Python costs more than a small network does, and so does handing XLA a hundred
small arrays and taking a hundred back, at about 2 µs each.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Layout:
    """A pytree as a list: its small leaves joined in one array for each dtype, and then the rest."""

    tree: Any
    dtypes: tuple[Any, ...]
    joined: tuple[tuple[Any, tuple[int, ...]] | None, ...]  # each leaf's dtype and shape, if it is joined

    @classmethod
    def of(cls, tree: Any, largest_joined: int) -> Self:
        leaves, structure = jax.tree.flatten(tree)
        joined = tuple(
            (leaf.dtype, leaf.shape)
            if leaf.size <= largest_joined and isinstance(leaf.dtype, np.dtype)
            else None
            for leaf in leaves  # a random key's dtype is not NumPy's, and it stays apart
        )
        return cls(structure, tuple(dict.fromkeys(entry[0] for entry in joined if entry)), joined)

    def pack(self, tree: Any, xp: Any = jnp) -> list[Array]:
        pairs = list(zip(self.tree.flatten_up_to(tree), self.joined, strict=True))
        groups = (
            [xp.ravel(xp.asarray(leaf)) for leaf, entry in pairs if entry and entry[0] == dtype]
            for dtype in self.dtypes
        )
        return [*map(xp.concatenate, groups), *(leaf for leaf, entry in pairs if not entry)]

    def unpack(self, packed: Sequence[Array | np.ndarray]) -> Any:
        apart, used = iter(packed[len(self.dtypes) :]), dict.fromkeys(self.dtypes, 0)
        leaves = []
        for entry in self.joined:
            if entry is None:
                leaves.append(next(apart))
                continue
            dtype, shape = entry
            start, used[dtype] = used[dtype], used[dtype] + math.prod(shape)
            leaves.append(packed[self.dtypes.index(dtype)][start : used[dtype]].reshape(shape))
        return self.tree.unflatten(leaves)
