"""Which setting is better? docs/report.md defines each figure."""

import dataclasses
import io
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Console, ConsoleOptions, RenderResult

from matinee.config.settings import Setting
from matinee.errors import UsageError
from matinee.experiments.report import tables
from matinee.experiments.report.figures import pictures
from matinee.experiments.report.groups import group_logs, split
from matinee.experiments.report.page import SIGNATURE, render_page, render_summary
from matinee.experiments.report.summary import Section, summarize
from matinee.experiments.report.verdicts import verdicts
from matinee.experiments.sweep import Study
from matinee.storage.files import PathLike, as_path, make_folder
from matinee.storage.logs import RunLog, read_logs
from matinee.training.run import Run

Reportable = PathLike | Study | Run | RunLog

PAGE = "report.html"
OWN_FILES = re.compile(r"report\.html|(runs|settings|pairs)\.csv|(curves|finals)-\d+\.png")


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """Printing it gives the table and the verdicts. The lists are the rows of its CSV files."""

    sections: list[Section]  # one for each environment

    @property
    def runs(self) -> list[tables.Row]:
        return [row for section in self.sections for row in tables.run_rows(section)]

    @property
    def settings(self) -> list[tables.Row]:
        return [row for section in self.sections for row in tables.setting_rows(section)]

    @property
    def pairs(self) -> list[tables.Row]:
        return [row for section in self.sections for row in tables.pair_rows(section)]

    @property
    def verdicts(self) -> dict[str, list[str]]:
        """The sentences about each environment."""
        return {section.env: verdicts(section) for section in self.sections}

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for index, section in enumerate(self.sections):
            if index:
                yield ""
            yield from tables.for_terminal(section, options.max_width)

    def __repr__(self) -> str:
        text = io.StringIO()
        Console(file=text, width=120, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def _repr_html_(self) -> str:
        return render_summary(self.sections, [pictures(section) for section in self.sections])

    def save(self, out: PathLike) -> Path:
        """Write the page, the plots and the CSV files, in place of an earlier report. Returns the page."""
        folder = as_path("out", out)
        make_folder(folder)
        earlier = _earlier_report(folder)
        drawn = [pictures(section) for section in self.sections]
        # The page goes first, because it is what marks the other files as ours.
        files = {PAGE: render_page(self.sections, drawn).encode()}
        for name, rows in {"runs": self.runs, "settings": self.settings, "pairs": self.pairs}.items():
            if rows:
                files[f"{name}.csv"] = tables.as_csv(rows).encode()
        for number, by_kind in enumerate(drawn, 1):
            files |= {f"{kind}-{number}.png": picture for kind, picture in by_kind.items()}
        for name, contents in files.items():
            (folder / name).write_bytes(contents)
        for name in earlier - files.keys():
            (folder / name).unlink()
        return folder / PAGE


def report(
    *sources: Reportable | Iterable[Reportable], out: PathLike | None = None, threshold: float | None = None
) -> Report:
    """Compare the settings among some runs: folders, sweeps, runs, or lists of those.

    `threshold` is the return whose arrival is timed, by default the environment's own.
    Files are written only to `out`.
    """
    threshold = Setting(type=float | None).check("threshold", threshold)
    found = list(_flatten(sources))
    paths = [each for each in found if isinstance(each, Path)]
    logs = [each for each in found if isinstance(each, RunLog)] + (read_logs(paths) if paths else [])
    if not logs:
        raise UsageError("There are no runs to report on.")
    environments = split(group_logs(logs), lambda group: group.env)
    if threshold is not None and len({runs[0].logs[0].env for runs in environments}) > 1:
        raise UsageError("One threshold cannot suit several environments. Report on each by itself.")
    result = Report([summarize(groups, threshold) for groups in environments])
    if out is not None:
        result.save(out)
    return result


def _flatten(sources: Iterable[object]) -> Iterator[RunLog | Path]:
    for source in sources:
        if isinstance(source, str | os.PathLike):
            yield as_path("each folder", source)
        elif isinstance(source, Study):
            yield from source.logs
        elif isinstance(source, Run):
            yield source.log
        elif isinstance(source, RunLog):
            yield source
        elif isinstance(source, Iterable):
            yield from _flatten(source)
        else:
            raise UsageError(f"report takes folders, sweeps and runs, not {source!r}.")


def _earlier_report(folder: Path) -> set[str]:
    """The files of the report in a folder. Someone else's files with those names are refused."""
    names = {path.name for path in folder.iterdir() if OWN_FILES.fullmatch(path.name)}
    if names and not (PAGE in names and f'content="{SIGNATURE}"'.encode() in (folder / PAGE).read_bytes()):
        raise UsageError(f"{folder} has a {min(names)} that is not from a report. Choose another folder.")
    return names
