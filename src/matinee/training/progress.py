"""The progress display: a live bar in a notebook or on a terminal, and otherwise plain lines on stderr."""

import contextlib
import datetime
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

from matinee.runtime import notebook
from matinee.training.job import Job
from matinee.training.live_view import live_view
from matinee.training.run import Run

LINE_EVERY_SECONDS = 5
REDRAW_EVERY_SECONDS, NOTEBOOK_EVERY_SECONDS = 0.15, 0.3

Curves = dict[Job, list[tuple[float, float]]]
Show = Callable[[int, Callable[[], str]], None]  # takes the steps made, and a way to describe them


class Tick(NamedTuple):
    """The little that the display needs of a run, which may be in another process."""

    steps: int
    done: bool
    details: str
    recent_return: float | None

    @classmethod
    def of(cls, run: Run) -> Self:
        details = [] if run.recent_return is None else [f"return {run.recent_return:.4g}"]
        if run.recent_success is not None:
            details.append(f"success {run.recent_success:.0%}")
        for name, column in (("eval", run.evaluations.get("mean")), ("entropy", run.metrics.get("entropy"))):
            if column is not None and len(column):
                details.append(f"{name} {column[-1]:.4g}")
        return cls(run.steps, run.status != "unfinished", "  ".join(details), run.recent_return)


class Progress:
    """Adds up one run, or several in threads."""

    def __init__(self, jobs: Sequence[Job], show: Show | None, curves: Curves | None = None) -> None:
        """`curves` gets each run's returns, for a display that draws them."""
        self._curves = curves
        self._total = sum(job.config.steps for job in jobs)
        self._expected = self._total  # which differs once a run has ended short of its budget, or past it
        self._show = show
        self._seen = dict.fromkeys(jobs, 0)
        self._steps = self._done = self._timed = 0
        self._since: float | None = None
        self._lock = threading.Lock()

    def watch(self, job: Job) -> Callable[[Run], None]:
        return lambda run: self.tick(job, Tick.of(run)) if self._show else None

    def tick(self, job: Job, tick: Tick) -> None:
        with self._lock:
            # A run's first chunk is mostly compilation, or holds the steps that it resumed from.
            self._timed += tick.steps - (self._seen[job] or tick.steps)
            self._since = self._since or time.perf_counter()
            self._steps += tick.steps - self._seen[job]
            self._seen[job] = tick.steps
            if tick.done:
                self._done += 1
                self._expected += tick.steps - job.config.steps
            if self._curves is not None and tick.recent_return is not None:
                point = min(tick.steps / job.config.steps, 1), tick.recent_return
                self._curves.setdefault(job, []).append(point)
            if self._show:
                self._show(self._steps, lambda: self._status(tick))

    def _status(self, tick: Tick) -> str:
        parts = [f"{self._steps:,}/{self._total:,} steps"]
        if self._timed and self._since:
            rate = self._timed / (time.perf_counter() - self._since)
            left = datetime.timedelta(seconds=round(min(max(self._expected - self._steps, 0) / rate, 1e13)))
            parts += [f"{rate:,.0f}/s", f"{left} left"]
        parts.append(tick.details if len(self._seen) == 1 else f"{self._done:,}/{len(self._seen):,} runs")
        return "  ".join(parts)


@contextlib.contextmanager
def progress(jobs: Sequence[Job], verbose: bool, show: Show | None = None) -> Iterator[Progress]:
    if not verbose or not jobs:
        yield Progress(jobs, show)
        return
    curves: Curves | None = {} if notebook.is_notebook() else None
    with showing(sum(job.config.steps for job in jobs), curves) as own:
        yield Progress(jobs, own, curves)


def say(text: str) -> None:
    """Print on stderr. A closed pipe is no reason to stop training."""
    with contextlib.suppress(OSError, ValueError):
        print(text, file=sys.stderr)


def showing(total: int, curves: Curves | None = None) -> contextlib.AbstractContextManager[Show]:
    if not notebook.is_notebook():
        return _bar(total) if sys.stderr.isatty() else _every(LINE_EVERY_SECONDS, lambda _, text: say(text))
    output = notebook.Output()

    def draw(steps: int, text: str) -> None:
        output.show(live_view(steps, total, text, (curves or {}).values()))

    draw(0, "compiling")
    return _every(NOTEBOOK_EVERY_SECONDS, draw)


@contextlib.contextmanager
def _every(seconds: float, write: Callable[[int, str], None]) -> Iterator[Show]:
    """Write the status so often, and at the end."""
    written = time.monotonic() - seconds / 2
    pending: tuple[int, str] | None = None

    def show(steps: int, status: Callable[[], str]) -> None:
        nonlocal written, pending
        pending = steps, status()
        if time.monotonic() - written >= seconds:
            write(*pending)
            written, pending = time.monotonic(), None

    try:
        yield show
    finally:
        if pending:
            write(*pending)


@contextlib.contextmanager
def _bar(total: int) -> Iterator[Show]:
    import rich.console
    import rich.progress

    columns = rich.progress.BarColumn(None), rich.progress.TextColumn("{task.description}", markup=False)
    console = rich.console.Console(stderr=True)
    # What an environment prints must stay on stdout when that is a pipe.
    bar = rich.progress.Progress(
        *columns, console=console, auto_refresh=False, expand=True, redirect_stdout=sys.stdout.isatty()
    )
    drawn, debugger = 0.0, sys.breakpointhook

    def show(steps: int, status: Callable[[], str]) -> None:
        nonlocal drawn
        due = time.monotonic() - drawn > REDRAW_EVERY_SECONDS
        with contextlib.suppress(OSError):  # the terminal has gone
            bar.update(task, completed=steps, description=status(), refresh=due)
        drawn = time.monotonic() if due else drawn

    def step_aside(*arguments: object, **keywords: object) -> None:
        """`breakpoint()` in an environment gets the terminal back, and stops in the caller's frame."""
        bar.stop()
        sys.breakpointhook = debugger
        import pdb

        pdb.Pdb().set_trace(sys._getframe(1))

    with bar:
        task = bar.add_task("compiling", total=total)
        sys.breakpointhook = step_aside
        try:
            yield show
        finally:
            sys.breakpointhook = debugger
