"""Sampling indices in proportion to weights that keep changing, in logarithmic time."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

BRANCHES = 16  # a wide tree has few levels, and a node's children share a cache line


class SumTree(NamedTuple):
    """Levels from the root down, each of shape (nodes, BRANCHES). An entry is the sum of a node below."""

    levels: tuple[Array, ...]

    @classmethod
    def zeros(cls, size: int, largest: int = 0) -> Self:
        """It is deep enough for `largest` indices, so that padding its levels changes no draw."""
        nodes = [math.ceil(size / BRANCHES)]
        while BRANCHES ** len(nodes) < max(size, largest):
            nodes.insert(0, math.ceil(nodes[0] / BRANCHES))
        return cls(tuple(jnp.zeros((count, BRANCHES), jnp.float32) for count in nodes))

    def set(self, indices: Array, weights: Array) -> SumTree:
        levels = []
        for level in reversed(self.levels):
            indices, branches = jnp.divmod(indices, BRANCHES)
            levels.append(level.at[indices, branches].set(weights))
            weights = levels[-1][indices].sum(-1)  # summed afresh, so that rounding never builds up
        return SumTree(tuple(reversed(levels)))

    def sample(self, key: Array, count: int) -> tuple[Array, Array]:
        """Indices and their weights. An index of weight 0 is never drawn, unless all are."""
        indices = jnp.zeros(count, jnp.int32)
        for level, draw in zip(self.levels, jax.random.uniform(key, (len(self.levels), count)), strict=True):
            children = level[indices]
            through = jnp.cumsum(children, axis=-1)
            # The last child with weight whose interval starts at or before the draw.
            reached = (children > 0) & (through - children <= draw[:, None] * through[:, -1:])
            indices = indices * BRANCHES + jnp.where(reached, jnp.arange(BRANCHES), 0).max(-1)
        return indices, self.levels[-1][jnp.divmod(indices, BRANCHES)]
