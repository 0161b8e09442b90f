"""The learner's side: the actors' segments take turns in the one replay buffer.

Every rollout goes through the usual `learn`, and so earns its `replay_ratio` updates. An actor waits for
its next order until the learner has come to its last segment.
"""

import collections
import dataclasses
import functools
import math
import threading
import warnings

import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree

from matinee.envs.goals import GoalTask
from matinee.runtime.devices import Device
from matinee.runtime.packing import pack
from matinee.runtime.ray.pool import ActorPool
from matinee.storage.episodes import COLUMNS
from matinee.training.actors.actor import Actor, Order, Segment
from matinee.training.collector import Collected
from matinee.training.episodes import EpisodeTracker
from matinee.training.job import Job
from matinee.training.program import Program
from matinee.training.python_trainer import RolloutTrainer
from matinee.training.trainer import Trace
from matinee.training.two_cores import State

# A segment has at least so many steps of each environment, to be worth a message...
SEGMENT_STEPS = 32
SEGMENT_WINDOWS = 8  # ...and so many times `n_step`, as its end cuts the last n-step windows short


def _running(program: Program, hyperparameters: Array, packed: State) -> PyTree:
    """What learning carries for one actor's unfinished episodes."""
    state = packed.unpack()
    return state.discounted, state.horizon.running, program.learner(hyperparameters).running(state.algorithm)


def _hand_over(
    program: Program, hyperparameters: Array, packed: State, running: PyTree
) -> tuple[State, PyTree]:
    """The state for another actor's episodes, to which no n-step window leads, and the last one's part."""
    learner, state = program.learner(hyperparameters), packed.unpack()
    discounted, of_horizon, of_learner = running
    algorithm = learner.with_running(learner.resumed(state.algorithm, new_episodes=True), of_learner)
    horizon = state.horizon._replace(running=of_horizon)
    state = state._replace(algorithm=algorithm, discounted=discounted, horizon=horizon)
    return pack(state), _running(program, hyperparameters, packed)


@dataclasses.dataclass(eq=False)
class _Stream:
    """What the learner keeps of one life of an actor."""

    actor: int
    tracker: EpisodeTracker
    running: PyTree


class ActorTrainer(RolloutTrainer):
    def __init__(self, job: Job, device: Device, stopping: threading.Event, goals: GoalTask | None) -> None:
        super().__init__(job, device, stopping, goals)
        length = max(SEGMENT_STEPS, SEGMENT_WINDOWS * getattr(job.config, "n_step", 1))
        self._segment_rollouts = math.ceil(length / job.config.rollout_shape[0])
        self._begin()
        shapes = jax.eval_shape(functools.partial(_running, job.program), self._hyperparameters, self._state)
        self._nothing_running = jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), shapes)
        self._hand_over = self._compile(_hand_over, self._state, shapes, donated=(1,))
        self._streams: dict[int, _Stream] = {}
        self._current: _Stream | None = None
        self._rollouts: collections.deque[Collected] = collections.deque()
        self._episodes: list[dict[str, np.ndarray]] = []
        their_job = dataclasses.replace(job, eval_env=None, callback=None, start=None)
        self._pool = ActorPool[Order, Segment](
            Actor, their_job, job.options.actors, job.options.address, stopping
        )

    def advance(self, steps: int, rollouts: int) -> Trace | None:
        self._episodes = []
        trace = super().advance(steps, rollouts)
        return trace and trace._replace(
            episodes={name: np.concatenate([each[name] for each in self._episodes]) for name in COLUMNS}
        )

    def _collect(self, steps: int) -> Collected:
        if not self._rollouts:
            self._finish_update()
            self._take_up(*self._pool.take(functools.partial(self._order, steps)), steps)
        assert self._current is not None
        collected = self._rollouts.popleft()
        episodes = self._current.tracker.add(steps, *collected.scored, np.asarray(collected.rollout.valid))
        episodes["env_index"] += self._current.actor * self.job.config.rollout_shape[1]
        self._episodes.append(episodes)
        return collected

    def _order(self, steps: int, actor: int) -> Order:
        snapshot = [np.asarray(array) for array in jax.tree.leaves(self._snapshots[-1][0])]
        seed = np.random.SeedSequence(self.job.seed, spawn_key=(3, actor, steps))
        return Order(snapshot, steps, self._segment_rollouts, seed)

    def _take_up(self, actor: int, segment: Segment, steps: int) -> None:
        for message in segment.warnings:
            warnings.warn(message, stacklevel=1)
        if segment.is_first:
            if actor in self._streams:
                message = f"Actor {actor} was lost. Its replacement starts new episodes at step {steps:,}."
                warnings.warn(message, stacklevel=1)
            tracker = EpisodeTracker(self.job.config.rollout_shape[1])
            self._streams[actor] = _Stream(actor, tracker, self._nothing_running)
        if (stream := self._streams[actor]) is not self._current:
            self._state, running = self._hand_over(self._hyperparameters, self._state, stream.running)
            if self._current:
                self._current.running = running
            self._current = self._origin = stream
        self._rollouts += segment.rollouts

    def close(self) -> None:
        super().close()
        self._pool.close()
