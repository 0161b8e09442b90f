"""A report as tables: rounded for people, and in full for programs."""

import csv
import io
import math
from collections.abc import Iterator, Mapping, Sequence

from matplotlib.ticker import EngFormatter
from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from matinee.aliases import Json
from matinee.config.criterion import Criterion
from matinee.experiments.report.groups import spell
from matinee.experiments.report.measures import (
    arrival,
    final_return,
    final_success,
    last_step,
    seconds_at,
    worst_fall,
)
from matinee.experiments.report.summary import Section, Summary
from matinee.experiments.report.verdicts import left_out, verdicts

Row = Json

MISSING = "–"
MAX_LISTED = 10  # left-out runs in the terminal


def number(value: float) -> str:
    """About four digits, without an exponent for everyday sizes."""
    if math.isnan(value):
        return MISSING
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def _count(steps: float) -> str:
    return str(EngFormatter(sep="")(float(f"{steps:.3g}")))


def readable_rows(section: Section) -> list[dict[str, str]]:
    """The main table's cells by their headings."""
    rows = []
    for place, setting in enumerate(section.settings):
        runs, mark = len(setting.group.logs), "*" if setting.partial and len(setting.finals) else ""
        low, high = map(number, setting.interval)
        no_interval = "too few seeds" if len(setting.finals) else MISSING
        row = {
            "#": str(place + 1),
            "Setting": setting.label,
            "Seeds": f"{len(setting.finals)} of {runs}" if setting.partial else str(runs),
            "Steps": _count(setting.group.logs[0].settings["steps"]),
            "Final IQM": number(setting.iqm) + mark,
            "95% interval": no_interval if low == MISSING else f"{low} to {high}{mark}",
        }
        if any(each.success is not None for each in section.settings):
            row["Success"] = MISSING if setting.success is None else f"{setting.success:.0%}{mark}"
        if section.comparisons:
            versus = section.comparisons.get((place, 0))
            row["Beats the first"] = f"{versus.probability:.0%}" if versus else MISSING
        row["Largest fall"] = number(setting.largest_fall) + mark
        if isinstance(section.goal, Criterion):
            row["Solved"] = f"{setting.reached} of {runs}"
            first_and_last = dict.fromkeys(setting.solved_at[:1] + setting.solved_at[-1:])
            row["At episode"] = " to ".join(map(str, first_and_last)) or MISSING
        elif section.goal is not None:
            row[f"Reached {number(section.goal)}"] = f"{setting.reached} of {runs}"
        if section.goal is not None:
            row["Median time"] = _time(setting)
        rows.append(row)
    return rows


def _time(setting: Summary) -> str:
    if math.isinf(setting.steps_to_threshold):
        return MISSING
    seconds = float(f"{setting.seconds_to_threshold:.3g}")
    return _count(setting.steps_to_threshold) + (f", {number(seconds)} s" if math.isfinite(seconds) else "")


def for_terminal(section: Section, width: int) -> Iterator[RenderableType]:
    """Everything is wrapped in `Text`, so that brackets in a name are not read as markup."""
    rows = readable_rows(section)
    headings = list(rows[0])
    yield Text(section.title, style="bold")
    if sum(max(len(name), *(len(row[name]) for row in rows)) + 2 for name in headings) - 2 <= width:
        yield _table(rows, headings)
    else:
        cut = headings.index("Largest fall")
        yield from (_table(rows, headings[:cut]), Text(), _table(rows, headings[:2] + headings[cut:]))
    missing = [f"Left out: {line}" for line in left_out(section)]
    if len(missing) > MAX_LISTED:
        missing[MAX_LISTED:] = [f"The page lists {len(missing) - MAX_LISTED} more."]
    yield from map(Text, ["", *verdicts(section), *missing])


def _table(rows: Sequence[Mapping[str, str]], headings: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in headings:
        is_label = name == "Setting"
        table.add_column(name, justify="left" if is_label else "right", no_wrap=not is_label, overflow="fold")
    for row in rows:
        table.add_row(*(Text(row[name]) for name in headings))
    return table


def run_rows(section: Section) -> Iterator[Row]:
    for setting in section.settings:
        scored = set(setting.group.scored)
        for log in setting.group.logs:
            time = None if section.goal is None else arrival(log, section.goal)
            yield {
                "env": section.env,
                "setting": setting.label,
                "algorithm": log.algorithm,
                "seed": log.seed,
                "status": log.status,
                "steps": last_step(log),
                "seconds": _finite(float(seconds_at(log, last_step(log)))),
                "episodes": len(log.episodes),
                "final_return": final_return(log) if log in scored else None,
                "largest_fall": worst_fall(log) if log in scored else None,
                "reached": time.reached if time else None,
                "steps_to_threshold": time.steps if time and time.reached else None,
                "seconds_to_threshold": _finite(time.seconds) if time and time.reached else None,
                "failure": log.failure,
                "path": str(log.path) if log.path else None,
                **({} if setting.success is None else {"final_success": final_success(log)}),
                **({"solved_at": time.episode} if time and isinstance(section.goal, Criterion) else {}),
                **_columns("settings", log.settings),
                **_columns("env_kwargs", log.env_kwargs),
            }


def setting_rows(section: Section) -> Iterator[Row]:
    for setting in section.settings:
        yield {
            "env": section.env,
            "setting": setting.label,
            "runs": len(setting.group.logs),
            "scored": len(setting.finals),
            "failed": len(setting.group.with_status("failed")),
            "unfinished": len(setting.group.with_status("unfinished")),
            "iqm": _finite(setting.iqm),
            "low": _finite(setting.interval[0]),
            "high": _finite(setting.interval[1]),
            "largest_fall": _finite(setting.largest_fall),
            "threshold": section.threshold,
            "reached": None if section.threshold is None else setting.reached,
            "steps_to_threshold": _finite(setting.steps_to_threshold),
            "seconds_to_threshold": _finite(setting.seconds_to_threshold),
            **({} if setting.success is None else {"success": setting.success}),
        }


def pair_rows(section: Section) -> Iterator[Row]:
    for (first, second), result in section.comparisons.items():
        if first < second:
            names = {"first": section.settings[first].label, "second": section.settings[second].label}
            yield {"env": section.env, **names, **vars(result)}


def as_csv(rows: Sequence[Row]) -> str:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    writer.writerows({name: _escape_formula(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _escape_formula(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _columns(prefix: str, fields: Mapping[str, object]) -> Row:
    return {
        f"{prefix}.{name}": value if isinstance(value, int | float | None) else spell(value)
        for name, value in fields.items()
    }


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
