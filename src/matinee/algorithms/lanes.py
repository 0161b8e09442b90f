"""Learning in two lanes, the actor's and the critic's, which two cores can run side by side.

Each lane changes only its own weights, and reads the other's as they were when the lanes last met. That is
part of the algorithm and not of the machine, so running them in turn gives the same result.
"""

import abc

import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from matinee.algorithms.learner import Context, Metrics, Rollout


class Lanes[State, Work](abc.ABC):
    """A learner whose `learn` is: `prepare`, and then for each block both lanes and `join`."""

    @property
    def has_lanes(self) -> bool:
        """False where these settings need `learn` in one piece."""
        return True

    @abc.abstractmethod
    def prepare(self, state: State, rollout: Rollout, context: Context) -> tuple[State, Work]:
        """What comes before any update, and what both lanes need for theirs."""

    def blocks(self, work: Work) -> Array:
        """How many times the lanes meet."""
        return jnp.int32(1)

    @abc.abstractmethod
    def actor_lane(self, state: State, work: Work, block: Array | int) -> PyTree:
        """The actor after a block of updates, with whatever else they change."""

    @abc.abstractmethod
    def critic_lane(self, state: State, work: Work, block: Array | int) -> PyTree:
        """The same for the critic."""

    @abc.abstractmethod
    def join(self, state: State, work: Work, actor: PyTree, critic: PyTree) -> tuple[State, Metrics]:
        """The state with what the two lanes gave."""

    def in_turn(self, state: State, work: Work, block: Array | int = 0) -> tuple[State, Metrics]:
        return self.join(
            state, work, self.actor_lane(state, work, block), self.critic_lane(state, work, block)
        )
