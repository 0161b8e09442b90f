"""The learner's side: the actors' segments take turns in the one replay buffer.

Every rollout goes through the usual `learn`, and so earns its `replay_ratio` updates. An actor waits for
its next order until the learner has come to its last segment.
"""

import collections
import dataclasses
import functools
import threading
import warnings
from typing import Any

import jax
import numpy as np
from jax import Array

from matinee.config.options import Options
from matinee.envs.compiled import CompiledEnv
from matinee.envs.source import Source
from matinee.errors import UsageError, import_extra
from matinee.runtime import devices
from matinee.runtime.packing import Layout
from matinee.runtime.ray.pool import ActorPool
from matinee.training.actors.actor import Opener, Order, Recipe, Segment
from matinee.training.collector import Trace
from matinee.training.episodes import COLUMNS, EpisodeTracker
from matinee.training.host_collector import HostLearning
from matinee.training.plan import Plan
from matinee.training.program import Program, TrainingState
from matinee.training.stepper import Collected, Packed

# A segment has at least so many steps of each environment, to be worth a message...
SEGMENT_STEPS = 32
SEGMENT_WINDOWS = 8  # ...and so many times `n_step`, as its end cuts the last n-step windows short


def check_actors(plan: Plan, source: Source, options: Options) -> None:
    if not options.actors:
        if options.address:
            raise UsageError("address names the Ray cluster for actors. Give actors too, or leave it out.")
        return
    if not plan.program.algorithm.TOLERATES_LAG:
        raise UsageError(
            f"actors play with older weights, which {type(plan.config).__name__} cannot learn from. "
            "DDPG, D4PG, TD3 and SAC can. Use workers instead."
        )
    if isinstance(source.first, CompiledEnv):
        raise UsageError("actors step Python environments, and this one is compiled. Raise num_envs instead.")
    if source.is_ready_made:
        raise UsageError(
            "actors each make their own environments. Give an id, a class or a function, not an object."
        )
    import_extra("ray", "ray")


def _running(program: Program, numbers: Array, state: TrainingState) -> Any:
    """What learning carries for one actor's episodes under way."""
    return state.discounted, program.learner(numbers).running(state.algorithm)


@functools.partial(devices.jit, static_argnums=(0, 1), donate_argnums=3)
def _hand_over(
    program: Program, layout: Layout, numbers: Array, packed: Packed, running: Any
) -> tuple[Packed, Any]:
    """The state for another actor's episodes, to which no n-step window leads, and the last one's part."""
    learner, state = program.learner(numbers), layout.unpack(packed)
    algorithm = learner.with_running(learner.resumed(state.algorithm, new_episodes=True), running[1])
    handed = state._replace(algorithm=algorithm, discounted=running[0])
    return layout.pack(handed), _running(program, numbers, state)


@dataclasses.dataclass(eq=False)
class _Stream:
    """What the learner keeps of one life of an actor."""

    actor: int
    tracker: EpisodeTracker
    running: Any


class ActorCollector(HostLearning):
    def __init__(
        self,
        plan: Plan,
        seed: int,
        open_env: Opener,
        options: Options,
        device: Any,
        stopping: threading.Event,
    ) -> None:
        super().__init__(plan, seed, device, stopping)
        length = max(SEGMENT_STEPS, SEGMENT_WINDOWS * getattr(plan.config, "n_step", 1))
        self._segment_rollouts = -(-length // plan.config.rollout_shape[0])
        shapes = jax.eval_shape(functools.partial(_running, self.program), plan.numbers, self.state)
        self._nothing_running = devices.put(
            jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes), device
        )
        self._streams: dict[int, _Stream] = {}
        self._current: _Stream | None = None
        self._rollouts: collections.deque[Collected] = collections.deque()
        self._episodes: list[dict[str, np.ndarray]] = []
        recipe = Recipe(plan.config, plan.program.algorithm, open_env, plan.program.spaces)
        self._pool = ActorPool(recipe, options.actors, options.address, stopping)

    def advance(self, steps: int, rollouts: int) -> list[Trace]:
        self._episodes = []
        return [
            trace._replace(
                episodes={name: np.concatenate([e[name] for e in self._episodes]) for name in COLUMNS}
            )
            for trace in super().advance(steps, rollouts)
        ]

    def _collect(self, steps: int) -> Collected:
        if not self._rollouts:
            self._begin(*self._pool.take(functools.partial(self._order, steps)), steps)
        assert self._current is not None
        collected = self._rollouts.popleft()
        episodes = self._current.tracker.add(steps, *collected.scored, np.asarray(collected.rollout.valid))
        episodes["env_index"] += self._current.actor * self.config.rollout_shape[1]
        self._episodes.append(episodes)
        return collected

    def _order(self, steps: int, actor: int) -> Order:
        acting = [np.asarray(array) for array in self._actings[-1]]  # waits for the updates so far
        seed = np.random.SeedSequence(self._seed, spawn_key=(3, actor, steps))
        return Order(acting, steps, self._segment_rollouts, seed)

    def _begin(self, actor: int, segment: Segment, steps: int) -> None:
        for message in segment.warnings:
            warnings.warn(message, stacklevel=1)
        if segment.is_first:
            if actor in self._streams:
                message = f"Actor {actor} was lost. Its replacement starts new episodes at step {steps:,}."
                warnings.warn(message, stacklevel=1)
            tracker = EpisodeTracker(self.config.rollout_shape[1])
            self._streams[actor] = _Stream(actor, tracker, self._nothing_running)
        if (stream := self._streams[actor]) is not self._current:
            self._state, running = _hand_over(
                self.program, self._layout, self._numbers, self._state, stream.running
            )
            if self._current:
                self._current.running = running
            self._current = stream
        self._rollouts += segment.rollouts

    def close(self) -> None:
        self._pool.close()
