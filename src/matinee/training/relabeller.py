"""Choosing other goals for each step, once its episode has ended.

The environment's `compute_reward` may be any Python code, so this runs outside the compiled update. Each
rollout carries a fixed number of the results to the replay buffer.
"""

import collections
from collections.abc import Hashable
from typing import Any

import numpy as np

from matinee.envs.goals import GoalStep, GoalTask
from matinee.envs.rollout import Relabelling, Rollout
from matinee.replay.buffer import OTHER_GOALS

LONGEST_EPISODE = 1000  # steps, after which one that goes on is relabelled in stretches
ROWS_PER_TRANSITION = 2  # above 1, so that the queue empties


def blank_relabelling(rollout_size: int) -> Relabelling:
    shape = ROWS_PER_TRANSITION * rollout_size, OTHER_GOALS
    columns = (np.zeros(shape, dtype) for dtype in (np.int32, np.float32, bool, bool))
    return Relabelling(np.zeros(shape[0], np.int32), *columns)


class Relabeller:
    def __init__(self, task: GoalTask, seed: int) -> None:
        self._task, self._rng = task, np.random.default_rng([seed, 5])
        self._rows = 0  # that have come, which numbers them
        self._episodes: dict[Hashable, dict[int, GoalStep]] = collections.defaultdict(dict)  # steps by row
        # For each step: its row, those of its goals, and its outcomes for those.
        self._queue: collections.deque[tuple[Any, ...]] = collections.deque()

    def add(self, rollout: Rollout, infos: np.ndarray, origin: Hashable = None) -> Rollout:
        """The rollout with its relabelling. Rollouts of one `origin` follow one another."""
        done = rollout.done
        for step, slot in np.ndindex(done.shape):
            index, episode = (step, slot), self._episodes[origin, slot]
            if rollout.valid[index]:
                goals = self._task.goals_in(rollout.next_obs, index)
                outcome = float(rollout.reward[index]), bool(rollout.terminated[index])
                episode[self._rows] = GoalStep(*goals, infos[index], *outcome)
            if episode and (done[index] or not rollout.valid[index] or len(episode) == LONGEST_EPISODE):
                self._relabel(self._episodes.pop((origin, slot)))
            self._rows += 1
        return rollout._replace(relabelling=self._take(done.size))

    def _relabel(self, episode: dict[int, GoalStep]) -> None:
        """The paper's "future" strategy: goals that this step or a later one achieved."""
        rows, length = np.array([*episode]), len(episode)
        later = self._rng.integers(np.arange(length)[:, None], length, (length, OTHER_GOALS))
        outcomes = self._task.relabel([*episode.values()], later)
        self._queue.extend(zip(episode, rows[later], *outcomes, strict=True))

    def _take(self, rollout_size: int) -> Relabelling:
        taken = blank_relabelling(rollout_size)
        for place in range(min(len(taken.age), len(self._queue))):
            row, goal_rows, *outcomes = self._queue.popleft()
            taken.reward[place], taken.terminated[place], taken.is_ahead[place] = outcomes
            taken.age[place], taken.goal_age[place] = self._rows - row, self._rows - goal_rows
        return taken
