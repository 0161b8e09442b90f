"""What every algorithm's networks offer to a policy."""

import abc
import copy
from typing import Self

import equinox as eqx
from jax import Array
from jaxtyping import PyTree

from matinee.networks.inputs import Features
from matinee.networks.layers import Architecture
from matinee.networks.memory import Memory


class Networks(eqx.Module):
    """An actor and its critic."""

    architecture: eqx.AbstractVar[Architecture]

    def replace(self, **fields: PyTree) -> Self:
        """A copy with some fields changed."""
        changed = copy.copy(self)
        vars(changed).update(fields)
        return changed

    @abc.abstractmethod
    def __call__(self, features: Features, memory: Memory = None) -> tuple[PyTree, Array, Array | None]:
        """The actor's distribution, the critic's value of following it, and the memory after this step.

        The value is in units of the reward scale. The compiler drops whichever result is not used.
        """
