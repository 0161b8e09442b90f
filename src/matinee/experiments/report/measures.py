"""What is measured of each run: its curve, its final return, its worst fall and its time to a threshold."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from matinee.config.criterion import Criterion
from matinee.experiments.statistics import largest_fall
from matinee.storage.logs import RunLog, final_episodes
from matinee.storage.scores import Scores, first_to_reach
from matinee.training.run import RECENT_EPISODES

BINS = 50
FALL_BINS = 20  # coarser, so that less of a fall is the luck of single episodes


@dataclasses.dataclass(frozen=True, eq=False)
class Curves:
    """One series of several runs, on a shared axis."""

    x: np.ndarray  # (bins,)
    rows: np.ndarray  # (runs, bins)


@dataclasses.dataclass(frozen=True)
class Arrival:
    """When a run reached the threshold or, if it did not, how long it was watched."""

    reached: bool
    steps: int
    seconds: float  # NaN if the run was not timed
    episode: int | None = None  # at which a criterion was met


def bin_curves(series: Sequence[tuple[np.ndarray, np.ndarray]], end: float, bins: int = BINS) -> Curves:
    """The mean of each `(x, values)` in equal stretches from 0 to `end`. No series may be empty.

    An empty stretch is read off its neighbours, so a run that stops early keeps its last value.
    """
    edges = np.linspace(0, end, bins + 1)
    rows = []
    for x, values in series:
        counts, _ = np.histogram(x, edges)
        sums, _ = np.histogram(x, edges, weights=values.astype(np.float64))
        filled = np.flatnonzero(counts)
        rows.append(np.interp(np.arange(bins), filled, sums[filled] / counts[filled]))
    return Curves((edges[:-1] + edges[1:]) / 2, np.array(rows))


def returns_by_steps(logs: Sequence[RunLog], bins: int = BINS) -> Curves:
    series = [(log.episodes.step, log.episodes.returns) for log in logs]
    return bin_curves(series, max(map(last_step, logs)), bins)


def returns_by_seconds(logs: Sequence[RunLog]) -> Curves:
    series = [(seconds_at(log, log.episodes.step), log.episodes.returns) for log in logs]
    return bin_curves(series, max(float(seconds_at(log, last_step(log))) for log in logs))


def is_timed(log: RunLog) -> bool:
    return len(set(log.timing.get("seconds", ()))) > 1


def last_step(log: RunLog) -> int:
    """How far the run is known to have got."""
    budget = [log.settings["steps"]] if log.status == "finished" else []
    return int(max([0, *budget, *log.episodes.step[-1:], *log.timing.get("step", [])[-1:]]))


def seconds_at(log: RunLog, steps: np.ndarray | int) -> np.ndarray:
    """Counted from the end of the first chunk, whose compiling only the first runs of a sweep pay for."""
    if not is_timed(log):
        return np.full(np.shape(steps), math.nan)
    seconds = log.timing["seconds"]
    return np.asarray(np.interp(steps, log.timing["step"], seconds - seconds[0]))


def final_return(log: RunLog) -> float:
    """The mean return in the last tenth of the run, counted back from the end of its last episode."""
    return float(log.episodes.returns[final_episodes(log.episodes, last_step(log))].mean())


def final_success(log: RunLog) -> float | None:
    """The success rate of the same episodes, if the environment's info says."""
    return log.episodes.success_rate(final_episodes(log.episodes, last_step(log)))


def worst_fall(log: RunLog) -> float:
    return largest_fall(returns_by_steps([log], FALL_BINS).rows[0])


def arrival(log: RunLog, goal: Criterion | float) -> Arrival:
    """When a criterion was first met, or the mean of the recent episodes first reached a threshold."""
    if isinstance(goal, Criterion):
        scores = Scores.of(log.episodes, goal)
        episode = scores.solved_at
        step = scores.step[episode - 1] if episode else None
    else:
        episode, index = None, first_to_reach(log.episodes.returns, _window(log), goal)
        step = None if index is None else log.episodes.step[index]
    steps = last_step(log) if step is None else int(step)
    return Arrival(step is not None, steps, float(seconds_at(log, steps)), episode)


def _window(log: RunLog) -> int:
    # The first episodes to end among many environments are the shortest, so wait for as many as there are.
    window: int = max(RECENT_EPISODES, log.settings.get("num_envs") or 1)
    return max(min(window, len(log.episodes)), 1) if log.status in ("finished", "stopped") else window
