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

CANDIDATES, AHEAD_SHARE = 16, 0.5
BLUR = 0.03  # of the distance to the goal


class Drawn(NamedTuple):
    """Another goal for each row of a minibatch."""

    is_used: Array
    achieved: Parts  # the observation in which it was achieved
    reward: Array
    terminated: Array

    def in_place_of_goal(self, spaces: Spaces, obs: Parts) -> Parts:
        return _with_goal(spaces, obs, self.achieved, self.is_used)


def draw(replay: Replay, candidates: Array, share: Array | float, key: Array) -> tuple[Array, Drawn]:
    """One of each row's `candidates`, which are indices in the buffer, and another goal for it.

    Where an agent seldom moves anything, most such goals were met before it acted, and teach nothing. So
    some rows take the first candidate whose goal was still ahead.
    """
    chance_key, choice_key = jax.random.split(key)
    chance = jax.random.uniform(chance_key, candidates.shape[:1], jnp.float32)
    columns = jax.random.randint(choice_key, candidates.shape, 0, OTHER_GOALS)
    assert replay.goals
    is_ahead = replay.goals.is_ahead[candidates, columns] & (replay.goals.row[candidates, columns] > 0)
    chosen = jnp.arange(len(chance)), jnp.where(chance < AHEAD_SHARE * share, is_ahead.argmax(axis=1), 0)
    indices, column = candidates[chosen], columns[chosen]
    row, reward, terminated, _ = jax.tree.map(lambda ring: ring[indices, column], replay.goals)
    achieved = tuple(ring[row - 1] for ring in replay.data.next_obs)
    return indices, Drawn((row > 0) & (chance < share), achieved, reward, terminated)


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
    """For the normalisers, which must cover achieved goals too: half of the desired ones become those.

    They are blurred a little. An entry that hardly varies, such as the height of a block on a table, would
    otherwise be magnified until it told the networks which goals are relabelled.
    """
    choice_key, noise_key = jax.random.split(key)
    is_used = jax.random.bernoulli(choice_key, shape=rollout.valid.shape)
    obs = [*_with_goal(spaces, rollout.obs, rollout.obs, is_used)]
    reached = _with_goal(spaces, rollout.obs, rollout.obs, jnp.ones_like(is_used))
    for _, desired in spaces.observations.goals:
        if desired in spaces.observations.quantities:
            distance = jnp.sqrt(jnp.square(jnp.float32(reached[desired]) - rollout.obs[desired]).mean())
            obs[desired] += BLUR * distance * jax.random.normal(noise_key, obs[desired].shape, jnp.float32)
    return tuple(obs)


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
