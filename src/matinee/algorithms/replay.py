"""The replay buffer: raw transitions in a ring, in time order for each environment."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from matinee.algorithms.learner import Rollout
from matinee.networks.observations import Parts
from matinee.networks.spaces import Spaces
from matinee.ops.returns import n_step_return

# One byte holds a row's flags, so that one read fetches them all.
TERMINATED, ENDED, VALID = 1, 2, 4


class Transitions(NamedTuple):
    """Each field has the leading axes (rows, N)."""

    obs: Parts
    action: Array
    reward: Array
    flags: Array
    next_obs: Parts


class Windows(NamedTuple):
    """A minibatch of n-step transitions. The critic's target is reward + discount · V(next_obs)."""

    obs: Parts
    action: Array
    reward: Array
    discount: Array
    next_obs: Parts
    valid: Array


class Replay(NamedTuple):
    """Transition number i is at row i // N of environment i % N."""

    data: Transitions
    cursor: Array  # the next row to write
    filled: Array  # rows in use

    @classmethod
    def empty(cls, spaces: Spaces, rows: int, num_envs: int) -> Self:
        def obs() -> Parts:
            return tuple(jnp.zeros((*shape, *part.shape), part.dtype) for part in spaces.observations.parts)

        shape = (rows, num_envs)
        action = jnp.zeros((*shape, spaces.actions.size), jnp.float32)
        data = Transitions(obs(), action, jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.uint8), obs())
        return cls(data, jnp.int32(0), jnp.int32(0))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.reward.shape

    @property
    def size(self) -> Array:
        return self.filled * self.shape[1]

    def next_rows(self, count: int) -> Array:
        return (self.cursor + jnp.arange(count)) % self.shape[0]

    def insert(self, rollout: Rollout) -> "Replay":
        flags = TERMINATED * rollout.terminated + ENDED * rollout.done + VALID * rollout.valid
        new = Transitions(rollout.obs, rollout.action, rollout.reward, flags.astype(jnp.uint8), rollout.next_obs)
        count, capacity = len(flags), self.shape[0]
        rows = self.next_rows(count)
        data = jax.tree.map(lambda ring, entries: ring.at[rows].set(entries, unique_indices=True), self.data, new)
        return Replay(data, (self.cursor + count) % capacity, jnp.minimum(self.filled + count, capacity))

    def windows(self, indices: Array, n_step: int, gamma: float, bootstrap_time_limit: bool) -> Windows:
        """Up to `n_step` steps from each index, stopping at an episode's end and at the newest row."""
        data, (capacity, num_envs) = self.data, self.shape
        first, env = jnp.divmod(indices, num_envs)
        offsets = jnp.arange(n_step)
        window = ((first[:, None] + offsets) % capacity, env[:, None])
        flags = data.flags[window]
        written = offsets <= ((self.cursor - 1 - first) % capacity)[:, None]
        # The window stops after a step that ends the episode, or before one that is no transition.
        stops = jnp.where(written & (flags & VALID > 0), jnp.where(flags & ENDED, offsets + 1, n_step), offsets)
        length = stops.min(axis=1)
        discounts = jnp.where(flags & (TERMINATED if bootstrap_time_limit else ENDED), 0, gamma)
        reward, discount = n_step_return(data.reward[window], discounts, offsets < length[:, None])
        last = (first + jnp.maximum(length - 1, 0)) % capacity
        return Windows(
            tuple(part[first, env] for part in data.obs),
            data.action[first, env],
            reward,
            discount,
            tuple(part[last, env] for part in data.next_obs),
            length > 0,
        )
