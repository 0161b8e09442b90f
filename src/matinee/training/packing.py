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
    """How a pytree lies in a list: its small float32 leaves joined in the first entry, and then the rest."""

    tree: Any
    joined: tuple[tuple[int, ...] | None, ...]  # each leaf's shape, or None if it stays apart

    @classmethod
    def of(cls, tree: Any, largest_joined: int) -> Self:
        leaves, structure = jax.tree.flatten(tree)
        small = (leaf.dtype == jnp.float32 and leaf.size <= largest_joined for leaf in leaves)
        return cls(
            structure, tuple(leaf.shape if join else None for leaf, join in zip(leaves, small, strict=True))
        )

    def pack(self, tree: Any) -> list[Array]:
        pairs = list(zip(self.tree.flatten_up_to(tree), self.joined, strict=True))
        small = [leaf.ravel() for leaf, shape in pairs if shape is not None]
        return [
            jnp.concatenate([jnp.zeros(0, jnp.float32), *small]),
            *(leaf for leaf, shape in pairs if shape is None),
        ]

    def unpack(self, packed: Sequence[Array | np.ndarray]) -> Any:
        joined, apart, start = packed[0], iter(packed[1:]), 0
        leaves = []
        for shape in self.joined:
            if shape is None:
                leaves.append(next(apart))
            else:
                leaves.append(joined[start : (start := start + math.prod(shape))].reshape(shape))
        return self.tree.unflatten(leaves)
