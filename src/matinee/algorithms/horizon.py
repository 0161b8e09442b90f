"""Choosing the discount, when `gamma` is None. A horizon of H steps is the discount γ = 1 − 1 / H.

A short horizon learns quickly from noisy rewards, and a long one sees late rewards. So the horizon is the
longest that any of three rules asks for:

1. The usual horizon, which is reached gradually: it takes data to tell a distant effect from noise.
2. A share of the longest episode so far, up to a limit. The share grows to all of it as episodes terminate
   more often, since the cause of a fall may lie far back.
3. A few times the mean delay of a reward, in which each reward counts by its size. An episode's last reward
   may be the result of its first action, and any other of whatever was done since the reward last changed.

With hindsight, a share of the mean episode takes the place of all three. Near goals are then plentiful,
and where every step costs something, a long horizon would make a crash look like the cheapest way out.

All look at the whole run so far, so the horizon settles as that grows.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from matinee.envs.rollout import Rollout

SHORTEST, LONGEST = 20.0, 5000.0  # steps
USUAL, STEPS_TO_USUAL = 50.0, 50_000
EPISODE_SHARE, LONGEST_FOR_EPISODES = 0.2, 100.0
DELAYS = 4.0  # a reward that comes after the mean delay then keeps 78% of its worth


class Running(NamedTuple):
    """Of each environment's present episode."""

    steps: Array
    unchanged: Array  # steps for which the reward has stayed the same
    reward: Array  # the latest


class Horizon(NamedTuple):
    running: Running
    steps: Array
    longest_episode: Array
    episodes: Array
    terminations: Array
    rewards: Array  # the sum of their sizes
    delayed_rewards: Array  # the same, with each multiplied by its delay
    has_hindsight: Array

    @classmethod
    def empty(cls, num_envs: int, has_hindsight: bool = False) -> Self:
        running = Running(*jnp.zeros((3, num_envs), jnp.float32))
        return cls._make([running, *jnp.zeros(6, jnp.float32), jnp.bool(has_hindsight)])

    @property
    def gamma(self) -> Array:
        for_the_run = USUAL * jnp.minimum(self.steps / STEPS_TO_USUAL, 1)
        share = EPISODE_SHARE + (1 - EPISODE_SHARE) * self.terminations / jnp.maximum(self.episodes, 1)
        for_episodes = jnp.minimum(share * self.longest_episode, LONGEST_FOR_EPISODES)
        mean_delay = self.delayed_rewards / jnp.where(self.rewards > 0, self.rewards, 1)
        for_goals = jnp.minimum(
            EPISODE_SHARE * self.steps / (self.episodes + len(self.running.steps)), LONGEST_FOR_EPISODES
        )
        longest = jnp.maximum(jnp.maximum(for_the_run, for_episodes), DELAYS * mean_delay)
        return 1 - 1 / jnp.clip(jnp.where(self.has_hindsight, for_goals, longest), SHORTEST, LONGEST)

    def update(self, rollout: Rollout, rewards: Array) -> Horizon:
        """Take in a rollout, whose `rewards` have had any extremes tempered."""
        rows = rewards, rollout.done, rollout.valid
        running, (lengths, delays) = jax.lax.scan(_step, self.running, rows)
        sizes = jnp.where(rollout.valid, jnp.abs(rewards), 0)
        return Horizon(
            running,
            self.steps + rollout.valid.sum(),
            jnp.maximum(self.longest_episode, lengths.max()),
            self.episodes + rollout.done.sum(),
            self.terminations + rollout.terminated.sum(),
            self.rewards + sizes.sum(),
            self.delayed_rewards + (sizes * delays).sum(),
            self.has_hindsight,
        )


def _step(running: Running, row: tuple[Array, Array, Array]) -> tuple[Running, PyTree]:
    """Also gives each episode's length so far, and the delay of its reward."""
    reward, done, valid = row
    steps, is_new = running.steps + valid, reward != running.reward
    delay = jnp.where(is_new, jnp.where(done, running.steps, running.unchanged), 0)
    following = Running(steps, jnp.where(is_new, 0, running.unchanged + valid), reward)
    return jax.tree.map(lambda each: jnp.where(done, 0, each), following), (steps, delay)
