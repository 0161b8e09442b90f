"""Udacity's attempts at the Reacher, beside the presets. docs/attempts.md reports the results."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from matinee.config.base import Config
from matinee.config.criterion import UDACITY_REACHER
from matinee.envs.presets import preset
from matinee.experiments.reproductions.settings import REACHER, REACHER_ATTEMPTS
from matinee.experiments.statistics import largest_fall
from matinee.experiments.sweep import sweep
from matinee.storage.files import CURVE
from matinee.storage.plots import draw_scores, new_figure
from matinee.storage.scores import Scores, trailing_mean
from matinee.tasks.reacher.task import EPISODE_STEPS
from matinee.training import run as run_files
from matinee.training.run import Run

ATTEMPT_EPISODES = 300


@dataclasses.dataclass(frozen=True)
class Summary:
    label: str
    seed: int
    episodes: int
    solved_at: int | None
    final_score: float  # the mean of the last 10 episodes
    largest_fall: float  # of that 10-episode mean, from its best so far
    seconds: float
    out: str  # the folder with its weights and its plot

    @classmethod
    def of(cls, label: str, run: Run) -> Self:
        smooth = trailing_mean(run.scores, 10)
        final, fall = float(smooth[-1]), largest_fall(smooth)
        return cls(label, run.seed, len(smooth), run.solved_at, final, fall, run.seconds, str(run.out))

    def __str__(self) -> str:
        solved = f"not solved in {self.episodes} episodes"
        if self.solved_at:
            solved = f"solved at episode {self.solved_at}"
        return (
            f"{self.label}, seed {self.seed}: {solved}, final score {self.final_score:.1f}, "
            f"largest fall {self.largest_fall:.1f}, {self.seconds:.0f} s\n  {self.out}"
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
        configs[f"{name.upper()} preset"] = with_episodes(preset(name, REACHER), episodes)
    return configs


def run_study(configs: Mapping[str, Config], env: str, seeds: int, out: Path) -> dict[str, list[Run]]:
    """The runs of each config that has any. The sweep warns of those that fail."""
    runs = sweep([*configs.values()], env, seeds=seeds, out=out, verbose=True).runs
    for run in runs:
        assert run.out
        run_files.plot(run, run.out / CURVE)
    results = {label: [run for run in runs if run.config == config] for label, config in configs.items()}
    return {label: found for label, found in results.items() if found}


def plot(results: Mapping[str, Sequence[Run]], path: Path) -> None:
    """A panel for each config, with every seed's scores and their 100-episode mean."""
    rows = math.ceil(len(results) / 4)
    columns = math.ceil(len(results) / rows)
    figure, panels = new_figure(len(results), width=max(8 / columns, 3.6), columns=columns)
    longest = max(len(runs[0].scores) for runs in results.values())
    for panel, (label, runs) in zip(panels, results.items(), strict=True):
        for run in runs:
            draw_scores(panel, Scores.of(run.episodes, UDACITY_REACHER))
        solved = [str(run.solved_at or "never") for run in runs]
        listed = ", ".join(solved[:6]) + (", ..." if len(solved) > 6 else "")
        panel.set(xlim=(0, longest), ylim=(0, 41))
        outcome = "not solved" if set(solved) == {"never"} else f"solved at {listed}"
        panel.set_title(f"{label}: {outcome}", size=10)
    panels[0].legend(handles=panels[0].lines[:3], frameon=False)
    figure.savefig(path)
