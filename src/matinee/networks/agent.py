"""What every algorithm's networks offer to a policy."""

import abc
from typing import Any, Self

import equinox as eqx
from jax import Array

from matinee.networks.layers import Architecture
from matinee.ops.distributions import Distribution


class Networks(eqx.Module):
    """An actor and its critic."""

    architecture: eqx.AbstractVar[Architecture]

    def replace(self, **fields: Any) -> Self:
        """A copy with some fields changed."""
        changed: Self = eqx.tree_at(
            lambda tree: [getattr(tree, name) for name in fields], self, [*fields.values()]
        )
        return changed

    @abc.abstractmethod
    def distribution(self, features: Array) -> Distribution:
        """The actor's distribution over choices. Sampling it with zero noise gives the best one."""

    @abc.abstractmethod
    def value(self, features: Array) -> Array:
        """The critic's value of following the actor from here, in units of the reward scale."""
