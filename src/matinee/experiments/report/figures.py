"""A report's pictures."""

import io
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from matinee.experiments.report import measures
from matinee.experiments.report.measures import Curves, is_timed, last_step
from matinee.experiments.report.summary import Section, Summary
from matinee.experiments.statistics import iqm, iqm_interval
from matinee.storage.logs import RunLog
from matinee.storage.plots import label_steps, new_figure, plain

# Okabe and Ito's colours, which colour-blind readers can tell apart. More bands than these would be mud.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
GREY = "#999999"
MAX_ROWS = 40
MAX_LABEL = 110


def color(place: int) -> str:
    return COLORS[place] if place < len(COLORS) else GREY


def draw_band(panel: Axes, label: str, curves: Curves, color: str | None = None) -> None:
    """The IQM over runs, in its 95% interval. With too few runs for one, the band is their range."""
    (line,) = panel.plot(curves.x, iqm(curves.rows), label=plain(label), color=color)
    panel.fill_between(curves.x, *iqm_interval(curves.rows), color=line.get_color(), alpha=0.16, lw=0)


def pictures(section: Section) -> dict[str, bytes]:
    """The PNG files that a section's runs allow, by their kind."""
    found = {}
    if any(len(log.episodes) for setting in section.settings for log in setting.group.logs):
        found["curves"] = _curves_png(section)
    if any(len(setting.finals) for setting in section.settings):
        found["finals"] = _finals_png(section)
    return found


def _curves_png(section: Section) -> bytes:
    """Returns against steps and, if the runs were timed, against seconds."""
    settings = section.settings
    timed = any(is_timed(log) for setting in settings for log in setting.group.logs)
    figure, panels = new_figure(2 if timed else 1, width=5.5 if timed else 11)
    legend = {
        _name(place, setting): Line2D([], [], color=color(place))
        for place, setting in enumerate(settings[: len(COLORS)])
    }
    if len(settings) > len(COLORS):
        legend[f"{len(settings) - len(COLORS)} more"] = Line2D([], [], color=GREY, lw=0.7)
    if timed:
        panels[1].sharey(panels[0])
    for place, setting in enumerate(settings):
        scored = setting.group.scored
        for panel, curves in zip(panels, _by_steps_and_seconds(scored), strict=False):
            if place < len(COLORS):
                draw_band(panel, setting.label, curves, color(place))
            else:
                panel.plot(curves.x, iqm(curves.rows), color=GREY, lw=0.7, alpha=0.7, zorder=0.9)
        for log in setting.group.logs:
            if len(log.episodes) and log not in scored:
                legend["a failed or unfinished run"] = Line2D([], [], color="black", ls=":", lw=1)
                for panel, curves in zip(panels, _by_steps_and_seconds([log]), strict=False):
                    panel.plot(curves.x, curves.rows[0], color=color(place), ls=":", lw=1)
    label_steps(panels[0], max(last_step(log) for setting in settings for log in setting.group.logs))
    panels[0].set(ylabel="episode return")
    if timed:
        panels[1].set(xlabel="seconds, after compiling", xlim=(0, None))
    figure.legend(
        legend.values(), legend, loc="outside lower center", ncols=3, frameon=False, fontsize="small"
    )
    figure.set_figheight(4.6)
    return _png(figure, f"{section.title}: interquartile mean over seeds")


def _by_steps_and_seconds(logs: Sequence[RunLog]) -> Iterator[Curves]:
    if logs:
        yield measures.returns_by_steps(logs)
        if all(map(is_timed, logs)):
            yield measures.returns_by_seconds(logs)


def _finals_png(section: Section) -> bytes:
    """Each seed's final return, with the IQM and its interval."""
    settings = section.settings[:MAX_ROWS]
    figure, (panel,) = new_figure(width=11)
    for place, setting in enumerate(settings):
        panel.plot(setting.interval, [place] * 2, color=color(place), lw=11, alpha=0.3, solid_capstyle="butt")
        spread = np.linspace(-0.2, 0.2, len(setting.finals) + 2)[1:-1]  # so that ties stay visible
        panel.plot(setting.finals, place + spread, "o", color=color(place), ms=3.5)
        panel.plot(setting.iqm, place, "|", color="black", ms=14, mew=2)
    names = [_name(place, setting) for place, setting in enumerate(settings)]
    panel.set_yticks(range(len(settings)), names)
    panel.set_xlabel("final return: seeds (dots), IQM (line), 95% interval (bar)")
    panel.set_ylim(len(names) - 0.4, -0.6)
    tallest = max(name.count("\n") for name in names)
    figure.set_figheight(1.3 + len(names) * (0.28 + 0.16 * tallest))
    cut = f", the first {MAX_ROWS} settings" if len(section.settings) > MAX_ROWS else ""
    return _png(figure, f"{section.title}: final returns{cut}")


def _name(place: int, setting: Summary) -> str:
    label = setting.label if len(setting.label) <= MAX_LABEL else f"{setting.label[:MAX_LABEL]}…"
    part = f" ({len(setting.finals)} of {len(setting.group.logs)} runs)" if setting.partial else ""
    return plain(textwrap.fill(f"{place + 1}. {label}{part}", 45))


def _png(figure: Figure, title: str) -> bytes:
    figure.suptitle(plain(textwrap.fill(title, 100, max_lines=2)))
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    return file.getvalue()
