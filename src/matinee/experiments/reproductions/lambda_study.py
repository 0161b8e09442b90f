"""What GAE's λ does to A2C on CartPole. docs/lambda.md explains the result."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matinee.config.base import Config
from matinee.experiments.report.figures import draw_band
from matinee.experiments.report.groups import group_logs
from matinee.experiments.report.measures import Curves, bin_curves, final_return
from matinee.experiments.statistics import MIN_SEEDS
from matinee.experiments.sweep import Study, sweep
from matinee.storage.plots import label_steps, new_figure
from matinee.training.run import Run

Grid = Mapping[str, Sequence[object]]

LAMBDAS = {"lam": [0, 0.5, 0.95, 1]}


def run_study(config: Config, grid: Grid | None, seeds: int, out: Path) -> Study:
    return sweep(config, "CartPole-v1", grid=grid or LAMBDAS, seeds=seeds, out=out, verbose=True)


def by_label(study: Study) -> dict[str, list[Run]]:
    """The runs of each setting in which an episode ended."""
    runs = {run.log: run for run in study.runs}
    groups = (group for group in group_logs(runs) if group.scored)
    return {group.label.replace("lam=", "λ="): [runs[log] for log in group.scored] for group in groups}


def curves(runs: Sequence[Run]) -> tuple[Curves, Curves]:
    """Returns, and entropy."""
    returns = [(run.episodes.step, run.episodes.returns) for run in runs]
    entropy = [(run.metrics["step"], run.metrics["entropy"]) for run in runs]
    return bin_curves(returns, runs[0].steps), bin_curves(entropy, runs[0].steps)


def final_returns(study: Study) -> dict[str, list[float]]:
    """For each setting and seed, the mean return in the last tenth of training."""
    return {label: [final_return(run.log) for run in runs] for label, runs in by_label(study).items()}


def plot(study: Study, path: Path) -> None:
    figure, panels = new_figure(2)
    for label, runs in by_label(study).items():
        for panel, series in zip(panels, curves(runs), strict=True):
            draw_band(panel, label, series)
    for panel, name in zip(panels, ("episode return", "policy entropy (nats)"), strict=True):
        label_steps(panel, max(run.steps for run in study.runs))
        panel.set(ylabel=name, ylim=(0, None))
    if panels[1].lines:
        panels[1].legend(frameon=False, loc="lower right", ncols=2)
    seeds = len({run.seed for run in study.runs})
    middle = "mean" if seeds < 4 else "interquartile mean"
    band = "from the lowest to the highest" if seeds < MIN_SEEDS else "of 95% confidence"
    figure.suptitle(f"A2C on CartPole-v1: {middle} of {seeds} seeds, with bands {band}")
    figure.savefig(path)
