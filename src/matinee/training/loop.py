"""The training loop, as a generator of chunks."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from matinee.algorithms.learner import LOGGED
from matinee.config.base import Config
from matinee.envs.compiled import CompiledEnv
from matinee.envs.source import Source
from matinee.errors import EnvError, RunError
from matinee.training.collector import Collector, Trace
from matinee.training.compiled_collector import CompiledCollector
from matinee.training.episodes import Episodes, EpisodeTracker
from matinee.training.host_collector import HostCollector
from matinee.training.policy import Policy

CHUNK_SECONDS = 0.2


class Chunk(NamedTuple):
    """A short stretch of training. Where chunks begin and end never changes the result."""

    steps: int  # so far
    episodes: Episodes  # new in this chunk
    metrics: dict[str, np.ndarray]  # new in this chunk
    policy: Policy


def make_collector(config: Config, source: Source, seed: int, lane: int = 0) -> Collector:
    if isinstance(source.first, CompiledEnv):
        return CompiledCollector(config, source.first, seed, lane)
    return HostCollector(config, source.batch(config.rollout_shape[1]), seed)


def chunks(collector: Collector) -> Iterator[Chunk]:
    """Train until the budget is spent."""
    config = collector.config
    num_envs = config.rollout_shape[1]
    tracker = EpisodeTracker(num_envs)
    steps, rollouts = 0, 1
    while steps < config.steps:
        rollouts = min(rollouts, collector.capacity, -((steps - config.steps) // config.rollout_size))
        started = time.perf_counter()
        trace = collector.advance(steps, rollouts)
        pace = (time.perf_counter() - started) / rollouts
        rollouts = int(np.clip(CHUNK_SECONDS / pace, 1, 8 * rollouts))

        steps_by_rollout = steps + np.cumsum(trace.valid.sum(axis=(1, 2)))
        state = collector.state
        policy = Policy(state.algorithm.networks, state.normalizers)
        _check_finite(trace, steps_by_rollout, policy)
        rows = (column.reshape(-1, num_envs) for column in (trace.reward, trace.done, trace.valid))
        episodes = tracker.add(steps, *rows)
        steps = int(steps_by_rollout[-1])
        metrics = {"step": steps_by_rollout} | trace.metrics
        kept = metrics.pop(LOGGED, np.ones(len(steps_by_rollout))) > 0
        yield Chunk(steps, episodes, {name: column[kept] for name, column in metrics.items()}, policy)


def _check_finite(trace: Trace, steps: np.ndarray, policy: Policy) -> None:
    """Stop at the first rollout with a non-finite number, blaming its reward before the learner."""
    columns = {"reward": trace.reward.reshape(len(steps), -1)} | trace.metrics
    bad = {name: ~np.isfinite(column).reshape(len(steps), -1).all(axis=1) for name, column in columns.items()}
    first = min(
        ((rows.argmax(), name != "reward", name) for name, rows in bad.items() if rows.any()), default=None
    )
    if first is None and all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(policy.weights)):
        return
    rollout, _, name = first or (-1, True, "a weight or an observation")
    if name == "reward":
        raise EnvError(f"The environment gave a non-finite reward by step {steps[rollout]:,}.")
    raise RunError(
        f"Training diverged: {name} is not finite by step {steps[rollout]:,}. Try a lower learning rate, "
        "and check that the environment's observations are finite in float32."
    )
