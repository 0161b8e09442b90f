"""Pictures of runs. Matplotlib is slow to import, so it is imported only to draw."""

import functools
import io
import math
from typing import TYPE_CHECKING

import numpy as np

from matinee.runtime import garbage
from matinee.storage.episodes import Episodes
from matinee.storage.scores import Scores, trailing_mean

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_DOTS = 3000


def new_figure(panels: int = 1, width: float = 6.0, columns: int = 2) -> tuple[Figure, list[Axes]]:
    """A grid of panels that belongs to no window, and leaves pyplot's state alone."""
    with garbage.paused():
        from matplotlib.figure import Figure

    columns = min(columns, panels)
    rows = math.ceil(panels / columns)
    figure = Figure(figsize=(width * columns, 1 + 3.2 * rows), dpi=110, layout="constrained")
    figure._repr_png_ = functools.partial(as_png, figure)  # type: ignore[attr-defined]  # for a notebook
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(panels)]
    for panel in axes:
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def label_steps(panel: Axes, steps: int) -> None:
    from matplotlib.ticker import EngFormatter

    panel.set(xlabel="steps", xlim=(0, steps))
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))


def plain(text: str) -> str:
    """Text that Matplotlib will not read as a formula."""
    return text.replace("$", r"\$")


def as_png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()


def _thinned(count: int) -> np.ndarray:
    """The indices of the points to draw, evenly spread if there are too many."""
    return np.linspace(0, count - 1, min(count, MAX_DOTS)).astype(int)


def plot_run(episodes: Episodes, steps: int, title: str) -> Figure:
    """Each episode's return against steps, with a moving mean."""
    figure, (panel,) = new_figure(width=7)
    if len(episodes):
        window = max(min(20, len(episodes)), len(episodes) // 100)
        shown = _thinned(len(episodes))
        panel.plot(episodes.step[shown], episodes.returns[shown], ".", ms=3, alpha=0.3, label="episode")
        mean = trailing_mean(episodes.returns, window)
        # Where episodes end at once, only the last has them all in its mean.
        shown = shown[np.append(np.diff(episodes.step[shown]) > 0, True)]
        panel.plot(episodes.step[shown], mean[shown], color="C1", lw=2, label=f"mean of {window}")
        panel.legend(frameon=False, loc="best")
    else:
        panel.text(0.5, 0.5, "No episode finished", ha="center", transform=panel.transAxes)
    label_steps(panel, steps)
    panel.set(ylabel="return", title=plain(title))
    return figure


def draw_scores(panel: Axes, scores: Scores) -> None:
    """Each episode's score, the mean that the criterion asks about, and where that met the goal."""
    window, shown = scores.criterion.episodes, _thinned(len(scores.values))
    panel.plot(shown + 1, scores.values[shown], color="C0", lw=0.9, alpha=0.7, label="score")
    whole, means = shown[shown >= window - 1], trailing_mean(scores.values, window)
    panel.plot(whole + 1, means[whole], color="C1", lw=2, label=f"mean of {window}")
    panel.axhline(scores.criterion.score, color="0.3", ls="--", lw=1, label="goal")
    if scores.solved_at:
        panel.plot(scores.solved_at, means[scores.solved_at - 1], "o", color="C1")
    panel.set(xlabel="episode", ylabel="score")
    panel.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]


def plot_scores(scores: Scores, title: str) -> Figure:
    figure, (panel,) = new_figure(width=7)
    draw_scores(panel, scores)
    panel.legend(frameon=False, loc="best")
    if scores.criterion.together:
        panel.set(ylabel="score: the mean return of all copies")
    panel.set_title(f"{plain(title)}\n{scores.verdict.capitalize()}")
    return figure
