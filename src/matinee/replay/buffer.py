"""The replay buffer: raw transitions in a ring, in time order for each environment."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from matinee.config.off_policy import OffPolicy
from matinee.envs.rollout import Relabelling, Rollout
from matinee.ops.extreme_rewards import Tempering
from matinee.ops.frames import pushed
from matinee.ops.returns import n_step_return
from matinee.spaces import Parts, Spaces
from matinee.spaces.observations import Observations

# One byte holds a row's flags, so that one read fetches them all.
TERMINATED, ENDED, VALID, ABANDONED = 1, 2, 4, 8
OTHER_GOALS = 16  # kept for each transition
# A buffer is rounded up to this many rows, or to a power of two, so that budgets share compiled code...
FEW_ROWS = 2**17
SPARE_BYTES = 2**28  # ...but never by more than this


class Transitions(NamedTuple):
    """With discrete actions, both observations are followed by their masks."""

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
    length: Array  # the steps in each window, which is 0 where the first is no transition

    @property
    def valid(self) -> Array:
        return self.length > 0


class OtherGoals(NamedTuple):
    """For hindsight. Each transition has a column for each goal that was achieved later in its episode."""

    row: Array  # that of the transition which achieved it, plus 1. It is 0 until the episode has ended.
    reward: Array
    terminated: Array
    is_ahead: Array  # whether the step fell short of it

    @classmethod
    def empty(cls, capacity: int) -> Self:
        dtypes = jnp.int32, jnp.float32, bool, bool
        return cls(*(jnp.zeros((capacity, OTHER_GOALS), dtype) for dtype in dtypes))


class Replay(NamedTuple):
    """The steps of one environment lie `num_envs` apart, in a ring whose length is a multiple of that."""

    data: Transitions
    cursor: Array  # where the next transition goes
    size: Array
    goals: OtherGoals | None = None

    @classmethod
    def empty(cls, spaces: Spaces, capacity: int, with_goals: bool = False) -> Self:
        def zeros(*shape: int, dtype: jax.typing.DTypeLike = jnp.float32) -> Array:
            return jnp.zeros((capacity, *shape), dtype)

        def observations() -> Parts:
            parts = tuple(zeros(*part.shape, dtype=part.dtype) for part in spaces.observations.parts)
            return (*parts, zeros(spaces.actions.num_logits, dtype=bool)) if spaces.actions.counts else parts

        actions = zeros(spaces.actions.choice_size)
        data = Transitions(observations(), actions, zeros(), zeros(dtype=jnp.uint8), observations())
        return cls(data, jnp.int32(0), jnp.int32(0), OtherGoals.empty(capacity) if with_goals else None)

    @property
    def capacity(self) -> int:
        return len(self.data.reward)

    def next_indices(self, count: int) -> Array:
        return (self.cursor + jnp.arange(count)) % self.capacity

    def insert(self, rollout: Rollout) -> Replay:
        flags = TERMINATED * rollout.terminated + ENDED * rollout.done + VALID * rollout.valid
        obs, next_obs = rollout.obs, rollout.next_obs
        if rollout.next_mask is not None:
            next_obs = (*next_obs, rollout.next_mask)
        elif len(obs) < len(self.data.obs):
            all_allowed = jnp.ones((flags.size, self.data.obs[-1].shape[-1]), bool)
            obs, next_obs = (*obs, all_allowed), (*next_obs, all_allowed)
        new = Transitions(obs, jnp.float32(rollout.action), rollout.reward, jnp.uint8(flags), next_obs)
        count, indices = flags.size, self.next_indices(flags.size)

        def write(ring: Array, rows: Array) -> Array:
            return ring.at[indices].set(rows.reshape(count, *ring.shape[1:]), unique_indices=True)

        cursor, size = (self.cursor + count) % self.capacity, jnp.minimum(self.size + count, self.capacity)
        goals = self.goals and self.goals._replace(row=self.goals.row.at[indices].set(0))
        replay = Replay(jax.tree.map(write, self.data, new), cursor, size, goals)
        return replay if rollout.relabelling is None else replay._with_goals(rollout.relabelling)

    def _with_goals(self, new: Relabelling) -> Replay:
        is_kept = (new.age > 0) & (new.age <= self.size)
        indices = jnp.where(is_kept, (self.cursor - new.age) % self.capacity, self.capacity)
        rows = OtherGoals((self.cursor - new.goal_age) % self.capacity + 1, *map(jnp.asarray, new[2:]))
        goals = jax.tree.map(lambda ring, values: ring.at[indices].set(values, mode="drop"), self.goals, rows)
        return self._replace(goals=goals)

    def resumed(self, num_envs: int, new_episodes: bool) -> Replay:
        """Go on at the end if the ring has grown, and join no step to an episode that starts afresh."""
        cursor = jnp.where(self.size < self.capacity, self.size, self.cursor)
        flags = self.data.flags
        if new_episodes:
            for end in (self.cursor, cursor):
                newest = (end - 1 - jnp.arange(num_envs)) % jnp.maximum(self.size, 1)
                flags = flags.at[newest].set(flags[newest] | ABANDONED)
        return self._replace(data=self.data._replace(flags=flags), cursor=cursor)

    def uniform_indices(self, key: Array, count: int) -> Array:
        return (jax.random.bits(key, (count,), jnp.uint32) % self.size.astype(jnp.uint32)).astype(jnp.int32)

    def recent_indices(self, key: Array, count: int, recency: float) -> Array:
        """Each one's age, as a share of the buffer, is a uniform draw to the power `recency`."""
        age = self.size * jax.random.uniform(key, (count,), jnp.float32) ** recency
        return (self.cursor - 1 - age.astype(jnp.int32)) % self.size

    def windows(
        self,
        first: Array,
        num_envs: int,
        n_step: int,
        gamma: float,
        bootstrap_time_limit: bool,
        tempering: Tempering | None = None,
        is_single: Array | None = None,
    ) -> Windows:
        """Up to `n_step` steps from each index, stopping at an episode's end and at the newest step.

        A window that `is_single` stops after one.
        """
        data, steps = self.data, jnp.arange(n_step)
        window = (first[:, None] + num_envs * steps) % self.capacity
        flags = data.flags[window]
        written = num_envs * steps <= ((self.cursor - 1 - first) % self.capacity)[:, None]
        # The window stops after a step that ends the episode, or before one that is no transition.
        after = jnp.where(flags & (ENDED | ABANDONED), steps + 1, n_step)
        stops = jnp.where(written & (flags & VALID > 0), after, steps)
        length, rewards = stops.min(axis=1), data.reward[window]
        if is_single is not None:
            length = jnp.where(is_single, jnp.minimum(length, 1), length)
        if tempering is not None:
            rewards = tempering(rewards, flags & TERMINATED > 0, gamma)
            # A fine that a later action earned would drown the worth of the first, so windows have one step.
            length = jnp.where(tempering.factor < 1, jnp.minimum(length, 1), length)
        discounts = jnp.where(flags & (TERMINATED if bootstrap_time_limit else ENDED), 0, gamma)
        reward, discount = n_step_return(rewards, discounts, steps < length[:, None])
        last = (first + num_envs * jnp.maximum(length - 1, 0)) % self.capacity
        obs, action = _rows((data.obs, data.action), first)
        return Windows(obs, action, reward, discount, _rows(data.next_obs, last), length)

    def stack(self, layout: Observations, indices: Array, num_envs: int) -> tuple[Parts, Array]:
        """The stack of frames that each row acted on, from the rows before it, and whether it is whole."""
        back = jnp.arange(layout.frames)
        rows = (indices[:, None] - num_envs * back) % self.capacity
        flags, age = self.data.flags[rows], (self.cursor - 1 - indices) % self.capacity
        is_stored = age[:, None] + num_envs * back < self.size
        is_cut = (flags & ABANDONED > 0) | ~is_stored
        is_before = is_cut | (flags & ENDED > 0) | (flags & VALID == 0)
        # Going back, the first row that is not of this episode.
        edge = jnp.where(is_before & (back > 0), back, layout.frames).min(axis=1, keepdims=True)
        is_lost = (is_cut & (back == edge)).any(axis=1)
        frames = jnp.take_along_axis(rows, jnp.minimum(back[::-1], edge - 1), axis=1)
        obs = [
            _rows(ring, frames if at in layout.stacked else indices) for at, ring in enumerate(self.data.obs)
        ]
        return tuple(obs), ~is_lost

    def state_after(self, layout: Observations, indices: Array, num_envs: int) -> Parts:
        """Where each row's action led, as networks read it."""
        obs: Parts = _rows(self.data.next_obs, indices)
        return pushed(layout, self.stack(layout, indices, num_envs)[0], obs) if layout.stacked else obs


def row_bytes(spaces: Spaces) -> int:
    return 2 * (spaces.observations.nbytes + spaces.actions.num_logits) + 4 * spaces.actions.choice_size + 5


def capacity_for(config: OffPolicy, spaces: Spaces) -> int:
    """A buffer's memory is paid up front, so it gets few more rows than the budget can fill."""
    needed, spare_rows = config.steps + config.rollout_size, max(SPARE_BYTES // row_bytes(spaces), 1)
    rounded = min(max(2 ** needed.bit_length(), FEW_ROWS), math.ceil(needed / spare_rows) * spare_rows)
    num_envs = config.rollout_shape[1]
    return min(config.replay_size, rounded) // num_envs * num_envs


def _rows(rings: PyTree, indices: Array) -> PyTree:
    return jax.tree.map(lambda ring: jnp.take(ring, indices, axis=0, mode="clip"), rings)
