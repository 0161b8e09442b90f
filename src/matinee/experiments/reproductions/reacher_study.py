"""Udacity's attempts at the Reacher, beside the presets. docs/reacher.md reports the results."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from matinee.config.base import Config
from matinee.envs.presets import preset
from matinee.experiments.reproductions.settings import REACHER_ATTEMPTS
from matinee.experiments.statistics import largest_fall
from matinee.experiments.sweep import sweep
from matinee.storage.episodes import Episodes
from matinee.storage.plots import new_figure, trailing_mean
from matinee.tasks.reacher.task import EPISODE_STEPS
from matinee.training.run import Run

ENV = "matinee/Reacher-v0"
GOAL, WINDOW = 30, 100
ATTEMPT_EPISODES = 300


def scores(episodes: Episodes) -> np.ndarray:
    """Each episode's score: the mean return of the arms, which all end on the same step."""
    _, episode = np.unique(episodes.step, return_inverse=True)
    return np.bincount(episode, episodes.returns) / np.bincount(episode)


def solved_at(scores: np.ndarray) -> int | None:
    """The last episode, counting from 1, of the first 100 in a row whose mean reaches 30."""
    (windows,) = np.nonzero(trailing_mean(scores, WINDOW)[WINDOW - 1 :] >= GOAL)
    return int(windows[0]) + WINDOW if windows.size else None


@dataclasses.dataclass(frozen=True)
class Summary:
    label: str
    seed: int
    episodes: int
    solved_at: int | None
    final_score: float  # the mean of the last 10 episodes
    largest_fall: float  # of that 10-episode mean, from its best so far
    seconds: float

    @classmethod
    def of(cls, label: str, run: Run) -> Self:
        series = scores(run.episodes)
        smooth = trailing_mean(series, 10)
        fall = largest_fall(smooth)
        return cls(label, run.seed, len(series), solved_at(series), float(smooth[-1]), fall, run.seconds)

    def __str__(self) -> str:
        solved = f"not solved in {self.episodes} episodes"
        if self.solved_at:
            solved = f"solved at episode {self.solved_at}"
        return (
            f"{self.label}, seed {self.seed}: {solved}, final score {self.final_score:.1f}, "
            f"largest fall {self.largest_fall:.1f}, {self.seconds:.0f} s"
        )


def choose(
    attempts: Sequence[int], algorithms: Sequence[str], episodes: int | None, **attempt_settings: object
) -> dict[str, Config]:
    """The configs to compare, by label."""

    def with_episodes(config: Config, episodes: int | None) -> Config:
        steps = episodes * EPISODE_STEPS * config.rollout_shape[1] if episodes else config.steps
        return config.replace(steps=steps).resolve(None)

    configs = {}
    for number in attempts:
        config = REACHER_ATTEMPTS[number].replace(**attempt_settings)
        configs[f"attempt {number}"] = with_episodes(config, episodes or ATTEMPT_EPISODES)
    for name in algorithms:
        configs[f"{name.upper()} preset"] = with_episodes(preset(name, ENV), episodes)
    return configs


def run_study(configs: Mapping[str, Config], seeds: int, verbose: bool) -> dict[str, list[Run]]:
    """The runs of each config that has any. The sweep warns of those that fail."""
    runs = sweep([*configs.values()], ENV, seeds=seeds, verbose=verbose).runs
    results = {label: [run for run in runs if run.config == config] for label, config in configs.items()}
    return {label: found for label, found in results.items() if found}


def plot(results: Mapping[str, Sequence[Run]], path: Path) -> None:
    """A panel for each config, with every seed's scores and their 100-episode mean."""
    rows = math.ceil(len(results) / 4)
    columns = math.ceil(len(results) / rows)
    figure, panels = new_figure(len(results), width=max(8 / columns, 3.6), columns=columns)
    longest = max(len(scores(runs[0].episodes)) for runs in results.values())
    for panel, (label, runs) in zip(panels, results.items(), strict=True):
        for run in runs:
            series = scores(run.episodes)
            episodes = np.arange(1, len(series) + 1)
            (each,) = panel.plot(episodes, series, color="C0", lw=0.9, alpha=0.7)
            smooth = trailing_mean(series, WINDOW)
            (mean,) = panel.plot(episodes[WINDOW - 1 :], smooth[WINDOW - 1 :], "C1", lw=2)
        goal = panel.axhline(GOAL, color="0.3", ls="--", lw=1)
        solved = [str(solved_at(scores(run.episodes)) or "never") for run in runs]
        listed = ", ".join(solved[:6]) + (", ..." if len(solved) > 6 else "")
        panel.set(xlabel="episode", ylabel="score", xlim=(0, longest), ylim=(0, 41))
        outcome = "not solved" if set(solved) == {"never"} else f"solved at {listed}"
        panel.set_title(f"{label}: {outcome}", size=10)
    panels[0].legend([each, mean, goal], ["score", f"mean of {WINDOW}", "goal"], frameon=False)
    figure.savefig(path)
