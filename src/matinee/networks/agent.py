"""What every algorithm's networks offer to a policy."""

import abc

import equinox as eqx
from jax import Array

from matinee.networks.layers import Architecture
from matinee.ops.distributions import Distribution


class Networks(eqx.Module):
    """An actor and its critic."""

    architecture: eqx.AbstractVar[Architecture]

    @abc.abstractmethod
    def distribution(self, features: Array) -> Distribution:
        """The actor's distribution over choices. Sampling it with zero noise gives the best one."""

    @abc.abstractmethod
    def value(self, features: Array) -> Array:
        """The critic's value of following the actor from here, in units of the reward scale."""
