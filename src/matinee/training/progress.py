"""The progress display, on stderr: a live bar on a terminal, and plain lines anywhere else."""

import contextlib
import datetime
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

from matinee.training.job import Job
from matinee.training.run import Run

LINE_EVERY_SECONDS = 5
REDRAW_EVERY_SECONDS = 0.15

Show = Callable[[int, Callable[[], str]], None]  # takes the steps made, and a way to describe them


class Tick(NamedTuple):
    """The little that the display needs of a run, which may be in another process."""

    steps: int
    done: bool
    details: str

    @classmethod
    def of(cls, run: Run) -> Self:
        details = [] if run.recent_return is None else [f"return {run.recent_return:.4g}"]
        if run.recent_success is not None:
            details.append(f"success {run.recent_success:.0%}")
        for name, column in (("eval", run.evaluations.get("mean")), ("entropy", run.metrics.get("entropy"))):
            if column is not None and len(column):
                details.append(f"{name} {column[-1]:.4g}")
        return cls(run.steps, run.status != "unfinished", "  ".join(details))


class Progress:
    """Adds up one run, or several in threads."""

    def __init__(self, jobs: Sequence[Job], show: Show | None) -> None:
        self._total = sum(job.config.steps for job in jobs)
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
                self._total += tick.steps - job.config.steps
            if self._show:
                self._show(self._steps, lambda: self._status(tick))

    def _status(self, tick: Tick) -> str:
        parts = [f"{self._steps:,}/{max(self._total, self._steps):,} steps"]
        if self._timed and self._since:
            rate = self._timed / (time.perf_counter() - self._since)
            left = datetime.timedelta(seconds=round(min(max(self._total - self._steps, 0) / rate, 1e13)))
            parts += [f"{rate:,.0f}/s", f"{left} left"]
        parts.append(tick.details if len(self._seen) == 1 else f"{self._done:,}/{len(self._seen):,} runs")
        return "  ".join(parts)


@contextlib.contextmanager
def progress(jobs: Sequence[Job], verbose: bool, show: Show | None = None) -> Iterator[Progress]:
    if not verbose or not jobs:
        yield Progress(jobs, show)
        return
    with showing(sum(job.config.steps for job in jobs)) as own:
        yield Progress(jobs, own)


def say(text: str) -> None:
    """Print on stderr. A closed pipe is no reason to stop training."""
    with contextlib.suppress(OSError, ValueError):
        print(text, file=sys.stderr)


def showing(total: int) -> contextlib.AbstractContextManager[Show]:
    return _bar(total) if sys.stderr.isatty() else _lines()


@contextlib.contextmanager
def _lines() -> Iterator[Show]:
    printed = time.monotonic() - LINE_EVERY_SECONDS / 2
    pending = ""

    def show(_: int, status: Callable[[], str]) -> None:
        nonlocal printed, pending
        pending = status()
        if time.monotonic() - printed >= LINE_EVERY_SECONDS:
            say(pending)
            printed, pending = time.monotonic(), ""

    try:
        yield show
    finally:
        if pending:
            say(pending)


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
