"""Hindsight (Andrychowicz et al. 2017): replaying a step as if its goal had been one that was reached later.

training/relabeller.py works out those goals' rewards as each episode ends, and the buffer keeps them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.envs.rollout import Relabelling, Rollout, restart
from matinee.networks.normalizers import Normalizers
from matinee.ops.returns import horizon
from matinee.replay.buffer import OTHER_GOALS, Replay
from matinee.spaces import Parts, Spaces


class Drawn(NamedTuple):
    """Another goal for each row of a minibatch."""

    is_used: Array
    achieved: Parts  # the observation in which it was achieved
    reward: Array
    terminated: Array

    def in_place_of_goal(self, spaces: Spaces, obs: Parts) -> Parts:
        return _with_goal(spaces, obs, self.achieved, self.is_used)


def draw(replay: Replay, indices: Array, share: Array | float, key: Array) -> Drawn:
    chance, choice = jax.random.uniform(key, (2, len(indices)), jnp.float32)
    columns = (choice * OTHER_GOALS).astype(jnp.int32)
    row, reward, terminated = jax.tree.map(lambda ring: ring[indices, columns], replay.goals)
    achieved = tuple(ring[row - 1] for ring in replay.data.next_obs)
    return Drawn((row > 0) & (chance < share), achieved, reward, terminated)


def _with_goal(spaces: Spaces, obs: Parts, reached: Parts, is_used: Array) -> Parts:
    """`obs` with the achieved goal of `reached` as its desired one, in the rows where that `is_used`."""
    layout, changed = spaces.observations, [*obs]
    for achieved, desired in layout.goals:
        goal, origins = reached[achieved], [layout.parts[at].origin for at in (achieved, desired)]
        if any(origin is not None for origin in origins):
            added, taken = (0.0 if origin is None else origin for origin in origins)
            goal = goal + np.float32(added - taken)
        if goal.ndim < obs[desired].ndim:  # the same in every frame
            goal = jnp.expand_dims(goal, is_used.ndim)
        changed[desired] = restart(is_used, goal.astype(obs[desired].dtype), obs[desired])
    return tuple(changed)


def with_both_goals(spaces: Spaces, rollout: Rollout, key: Array) -> Parts:
    """For the normalisers, which must cover achieved goals too: half of the desired ones become those."""
    return _with_goal(spaces, rollout.obs, rollout.obs, jax.random.bernoulli(key, shape=rollout.valid.shape))


def outcomes(relabelling: Relabelling, normalizers: Normalizers, gamma: float) -> tuple[Array, Array, Array]:
    """The new rewards, their discounts, and which of them count."""
    reward, terminated = jnp.asarray(relabelling.reward), jnp.asarray(relabelling.terminated)
    counted = jnp.broadcast_to(relabelling.age[:, None] > 0, reward.shape)
    return normalizers.tempered(reward, terminated, gamma), jnp.where(terminated, 0, gamma), counted


def steady_returns(relabelling: Relabelling, normalizers: Normalizers, gamma: float) -> tuple[Array, Array]:
    """What each new reward would come to if it went on, and which count.

    No episode has yet earned such returns, but the critics' values will, so their scale must allow for them.
    """
    reward, discount, counted = outcomes(relabelling, normalizers, gamma)
    return normalizers.centered(reward, discount) * horizon(discount), counted
