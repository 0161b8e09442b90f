"""Running statistics that bring observations and rewards of any units near to 1."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from matinee.networks.observations import Parts
from matinee.networks.spaces import Spaces
from matinee.ops.statistics import RunningMoments

FEATURE_LIMIT = 10.0  # in standard deviations


class Normalizers(eqx.Module):
    """Part of the policy. Statistics that are switched off are None."""

    observations: RunningMoments | None
    returns: RunningMoments | None
    spaces: Spaces = eqx.field(static=True)

    @classmethod
    def empty(cls, spaces: Spaces, observations: bool, rewards: bool) -> Self:
        return cls(
            RunningMoments.empty((spaces.observations.num_quantities,)) if observations else None,
            RunningMoments.empty(()) if rewards else None,
            spaces,
        )

    def features(self, obs: Parts) -> Array:
        """The network's input for raw observations: shape (..., spaces.observations.size)."""
        quantities = self.spaces.observations.quantities(obs)
        if self.observations is not None:
            standardized = (quantities - self.observations.mean) / _root_or_one(self.observations.variance)
            quantities = jnp.clip(standardized, -FEATURE_LIMIT, FEATURE_LIMIT)
        return jnp.concatenate([quantities, *self.spaces.observations.one_hots(obs)], axis=-1)

    @property
    def reward_scale(self) -> Array:
        """Critics learn values in units of this: the root mean square of discounted returns.

        The standard deviation, which is usual, is 0 for a constant reward, and leaves values large
        whenever returns are far from 0.
        """
        if self.returns is None:
            return jnp.ones((), jnp.float32)
        return _root_or_one(self.returns.variance + self.returns.mean**2)

    def with_observations(self, obs: Parts, valid: Array) -> "Normalizers":
        if self.observations is None:
            return self
        updated = self.observations.update(self.spaces.observations.quantities(obs), valid)
        return Normalizers(updated, self.returns, self.spaces)

    def with_returns(self, returns: Array, valid: Array) -> "Normalizers":
        if self.returns is None:
            return self
        return Normalizers(self.observations, self.returns.update(returns, valid), self.spaces)


def _root_or_one(square: Array) -> Array:
    # An added epsilon would swamp quantities whose units make them tiny.
    return jnp.where(square > 0, jnp.sqrt(square), 1)
