"""The training loop, in chunks. Where they begin and end never changes the result."""

import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from matinee.algorithms.learner import LOGGED
from matinee.config.options import Options
from matinee.envs.compiled import CompiledEnv
from matinee.envs.source import Source
from matinee.errors import UsageError
from matinee.training import faults
from matinee.training.actors.collector import check_actors
from matinee.training.collector import Collector, Trace
from matinee.training.compiled_collector import CompiledCollector
from matinee.training.episodes import INFO, EpisodeTracker
from matinee.training.host_collector import HostCollector
from matinee.training.plan import Plan

CHUNK_SECONDS = 0.2
CHUNK_SECONDS_PER_RUN = 0.005  # stacked runs each take a little of the host's time after every chunk


def check_plan(plan: Plan, source: Source, options: Options, lane: int = 0) -> Any:
    """Refuse a run that cannot start. Returns its device."""
    num_envs = plan.config.rollout_shape[1]
    if options.workers > num_envs:
        raise UsageError(f"workers is {options.workers}, but num_envs is only {num_envs}. Raise num_envs.")
    check_actors(plan, source, options)
    device = plan.device(options.device, isinstance(source.first, CompiledEnv), lane)
    plan.check_memory(device)
    return device


def make_collector(
    plans: Sequence[Plan], seeds: Sequence[int], source: Source, device: Any, stopping: threading.Event
) -> Collector:
    if isinstance(source.first, CompiledEnv):
        return CompiledCollector(plans, seeds, source.first, device)
    (plan,), (seed,) = plans, seeds
    return HostCollector(
        plan, seed, source.vector(plan.config.rollout_shape[1]), device, source.log_info, stopping
    )


class Pacer:
    """Runs chunks that are long enough to be efficient, and short enough to answer Ctrl-C."""

    def __init__(self, collector: Collector, runs: int) -> None:
        self._collector = collector
        self._seconds = max(CHUNK_SECONDS, CHUNK_SECONDS_PER_RUN * (runs - 1))
        self._rollouts = 1

    def advance(self, steps: int, until: int) -> Sequence[Trace]:
        """One chunk, which ends with the rollout that reaches `until` if not before."""
        collector = self._collector
        rollouts = min(
            self._rollouts, collector.capacity, -((steps - until) // collector.config.rollout_size)
        )
        started = time.perf_counter()
        traces = collector.advance(steps, rollouts)
        pace = (time.perf_counter() - started) / rollouts
        self._rollouts = int(np.clip(self._seconds / pace, 1, 4 * self._rollouts))
        return traces


class Chunk(NamedTuple):
    steps: int  # so far
    episodes: dict[str, np.ndarray]  # new in this chunk
    metrics: dict[str, np.ndarray]  # new in this chunk


def digest(trace: Trace, steps: int, tracker: EpisodeTracker, info_names: Sequence[str]) -> Chunk:
    """The rows that a trace adds to the logs, or an error if it holds a non-finite number."""
    steps_by_rollout = steps + np.cumsum(np.count_nonzero(trace.valid, axis=(1, 2)))
    faults.check(trace, steps_by_rollout)
    rows = (column.reshape(-1, column.shape[-1]) for column in (trace.reward, trace.done, trace.valid))
    episodes = trace.episodes or tracker.add(steps, *rows)
    if trace.info is not None:
        episodes |= {INFO + name: column for name, column in zip(info_names, trace.info.T, strict=True)}
    metrics = {"step": steps_by_rollout} | trace.metrics
    kept = metrics.pop(LOGGED, np.ones(len(steps_by_rollout))) > 0
    return Chunk(
        int(steps_by_rollout[-1]), episodes, {name: column[kept] for name, column in metrics.items()}
    )
