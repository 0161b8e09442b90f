"""From a network's choices to members of an environment's action space."""

from typing import Any

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.errors import UsageError
from matinee.ops.distributions import Categorical, Gaussian

# People write the largest number they can think of to mean "no bound".
UNBOUNDED_FROM = 1e9


class DiscreteActions:
    """The network picks an index from 0; the environment's numbering may start elsewhere."""

    noise = staticmethod(Categorical.noise)

    def __init__(self, space: gym.spaces.Discrete[Any]) -> None:
        self.space = space
        self.size = int(space.n)

    def decode(self, index: Array) -> Array:
        return index + int(self.space.start)

    def to_numpy(self, actions: Any) -> np.ndarray:
        return np.array(actions, self.space.dtype)


class BoxActions:
    """The network works in units where each bounded component runs from −1 to 1."""

    noise = staticmethod(Gaussian.noise)

    def __init__(self, space: gym.spaces.Box) -> None:
        self.space = space
        low, high = (bound.astype(np.float64).ravel() for bound in (space.low, space.high))
        self.size = low.size
        self.bounded = (np.abs(low) < UNBOUNDED_FROM) & (np.abs(high) < UNBOUNDED_FROM)
        # Other components keep their own units, and start from the allowed value nearest to 0.
        nearest = np.clip(0, low, high)
        bottom, top = np.where(self.bounded, low, nearest - 1), np.where(self.bounded, high, nearest + 1)
        self._center, self._half_width = np.float32((top + bottom) / 2), np.float32((top - bottom) / 2)
        largest = np.finfo(np.float32).max
        self._low, self._high = (np.float32(np.clip(bound, -largest, largest)) for bound in (low, high))

    def decode(self, choice: Array) -> Array:
        action = jnp.clip(self._center + self._half_width * choice, self._low, self._high)
        if not np.issubdtype(self.space.dtype, np.floating):
            action = jnp.round(action)
        return action.reshape(choice.shape[:-1] + self.space.shape)

    def to_numpy(self, actions: Any) -> np.ndarray:
        if self.space.dtype == np.float32:
            return np.array(actions)
        # A bound rounded to float32 can lie just outside the space.
        exact = np.clip(np.array(actions, np.float64), self.space.low, self.space.high)
        return np.array(exact, self.space.dtype)


Actions = DiscreteActions | BoxActions


def actions_for(space: gym.Space[Any]) -> Actions:
    if isinstance(space, gym.spaces.Discrete):
        return DiscreteActions(space)
    if isinstance(space, gym.spaces.Box):
        return BoxActions(space)
    raise UsageError(f"The action space must be Box or Discrete, not {space}.")
