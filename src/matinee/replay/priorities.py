"""Prioritised replay (Schaul et al. 2016): transitions with large errors are drawn more often."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from matinee.replay.sum_tree import SumTree

FLOOR = 1e-3  # of the minibatch's mean error, so that every transition keeps a chance at any reward scale


class Priorities(NamedTuple):
    tree: SumTree
    highest: Array  # lately; a new transition gets this, so that it is soon replayed

    @classmethod
    def empty(cls, size: int, largest: int = 0) -> Self:
        return cls(SumTree.zeros(size, largest), jnp.float32(1))

    def insert(self, indices: Array, valid: Array) -> Priorities:
        return self._replace(tree=self.tree.set(indices, self.highest * valid))

    def sample(self, key: Array, count: int, beta: float) -> tuple[Array, Array]:
        """Indices, and their importance weights p^−β, scaled to a mean of 1."""
        indices, priorities = self.tree.sample(key, count)
        weights = jnp.where(priorities > 0, priorities, 1) ** -beta
        return indices, weights / weights.mean()

    def update(self, indices: Array, errors: Array, valid: Array, alpha: float) -> Priorities:
        priorities = valid * (errors + FLOOR * errors.mean() + 1e-30) ** alpha
        return Priorities(
            self.tree.set(indices, priorities), jnp.maximum(0.99 * self.highest, priorities.max())
        )
