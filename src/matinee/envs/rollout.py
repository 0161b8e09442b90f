"""The one rollout loop, a compiled scan in which any kind of environment is stepped."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from matinee.config.base import Config
from matinee.spaces import Parts


class Relabelling(NamedTuple):
    """Other goals for earlier transitions. There is a row for each, and a column for each of its goals."""

    age: np.ndarray  # of the transition: 1 for the rollout's last, and 0 in a row that is unused
    goal_age: np.ndarray  # of the later transition that achieved the goal
    reward: np.ndarray
    terminated: np.ndarray
    is_ahead: np.ndarray  # whether the transition fell short of the goal


class Rollout(NamedTuple):
    """T steps of N environments. Its own arrays start with the axes (T, N)."""

    obs: Parts  # raw, and followed by the action mask if there is one
    action: Array  # as `act` chose it, before scaling to the environment's bounds
    extras: PyTree  # whatever else `act` returned
    reward: Array  # raw
    terminated: Array
    truncated: Array
    next_obs: Parts  # where the action led, also when that ended the episode
    valid: Array  # False in a row that is no real transition
    next_mask: Array | None = None  # the actions allowed at `next_obs`, if `obs` has a mask
    relabelling: Relabelling | None = None  # with hindsight

    @property
    def done(self) -> Array:
        return self.terminated | self.truncated

    def discount(self, config: Config) -> Array:
        """The weight of each next state's value: γ, or 0 where nothing follows."""
        ends = self.terminated if config.bootstrap_time_limit else self.done
        return jnp.where(ends, 0, config.known_gamma)


class ScannedEnvs(Protocol):
    """N environments, as compiled code steps them."""

    def observe(self, state: PyTree) -> Parts:
        """The observations, followed by the action mask if there is one."""

    def step(self, state: PyTree, actions: Parts, drawn: PyTree) -> tuple[PyTree, Array, PyTree]:
        """The next state, which of the environments begin an episode there, and what to record."""


# From observations, a memory and noise, to the actions to send, the next memory and what to record.
Act = Callable[[Parts, PyTree, PyTree], tuple[Parts, PyTree, PyTree]]


def roll_out(
    act: Act,
    envs: ScannedEnvs,
    start: tuple[PyTree, PyTree],
    blank_memory: PyTree,
    randomness: tuple[PyTree, PyTree],
    steps: int,
) -> tuple[tuple[PyTree, PyTree], tuple[Parts, PyTree, PyTree]]:
    """Act and step `steps` times, from the environments' state and the actor's memory in `start`.

    `randomness` has the actor's and the environments', with a row for each step. Drawing those ahead makes
    PPO on CartPole a tenth faster or more. Returns the state and the memory at the end, and for each step the
    observations and what the actor and the environments recorded.
    """

    def step(running: tuple[PyTree, PyTree], row: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        (state, memory), (noise, drawn) = running, row
        obs = envs.observe(state)
        actions, memory, chosen = act(obs, memory, noise)
        state, restarted, outcome = envs.step(state, actions, drawn)
        return (state, restart(restarted, blank_memory, memory)), (obs, chosen, outcome)

    return jax.lax.scan(step, start, randomness, steps)


def restart(done: Array, fresh: PyTree, running: PyTree) -> PyTree:
    """Take `fresh` in the slots that are done, and `running` in the others."""

    def choose(new: Array, old: Array) -> Array:
        return jnp.where(done.reshape(done.shape + (1,) * (old.ndim - done.ndim)), new, old).astype(new.dtype)

    return jax.tree.map(choose, fresh, running)
