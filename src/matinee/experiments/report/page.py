"""A report as one HTML page, which needs no other file and runs no script."""

import base64
from collections.abc import Mapping, Sequence

import jinja2
import numpy as np

from matinee.experiments.report.figures import MAX_ROWS, color
from matinee.experiments.report.groups import spell
from matinee.experiments.report.measures import returns_by_steps
from matinee.experiments.report.summary import Section
from matinee.experiments.report.tables import readable_rows
from matinee.experiments.report.verdicts import left_out, verdicts
from matinee.experiments.statistics import iqm

SIGNATURE = "matinee report"


def render_page(sections: Sequence[Section], pictures: Sequence[Mapping[str, bytes]]) -> str:
    """`pictures` holds each section's PNG files by their kind."""
    return _render("page.html", sections, pictures)


def render_summary(sections: Sequence[Section], pictures: Sequence[Mapping[str, bytes]]) -> str:
    """The table, the verdicts and the curves, with no styles of their own, for a notebook."""
    return _render("summary.html", sections, pictures)


def _render(template: str, sections: Sequence[Section], pictures: Sequence[Mapping[str, bytes]]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("matinee.experiments.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"spell": spell, "base64": lambda data: base64.b64encode(data).decode()}
    return templates.get_template(template).render(
        sections=list(zip(sections, pictures, strict=True)),
        signature=SIGNATURE,
        max_rows=MAX_ROWS,
        color=color,
        left_out=left_out,
        readable_rows=readable_rows,
        sparklines=_sparklines,
        verdicts=verdicts,
    )


def _sparklines(section: Section) -> dict[int, str]:
    """The points of each setting's curve, by its place, on one scale that fills a box of 100 × 24."""
    lines: dict[int, np.ndarray] = {}
    for place, setting in enumerate(section.settings):
        if len(setting.finals):
            curves = returns_by_steps(setting.group.scored)
            lines[place] = np.column_stack([curves.x, -iqm(curves.rows)])  # a page's y runs downwards
    if not lines:
        return {}
    everything = np.concatenate(list(lines.values()))
    corner, extent = everything.min(axis=0), np.ptp(everything, axis=0)
    scale = (100, 24) / np.where(extent > 0, extent, 1)
    scaled = {place: (points - corner) * scale for place, points in lines.items()}
    return {place: " ".join(f"{x:.1f},{y:.1f}" for x, y in points) for place, points in scaled.items()}
