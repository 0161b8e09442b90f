"""The progress display, on stderr: a live bar on a terminal, and plain lines anywhere else."""

import collections
import contextlib
import datetime
import sys
import threading
import time
from collections.abc import Callable, Iterator

from matinee.runs.run import RECENT_EPISODES
from matinee.training.loop import Chunk

LINE_EVERY_SECONDS = 5


class Progress:
    """Adds up the chunks of one run, or of several in threads."""

    def __init__(self, total: int, show: Callable[[int, str], None]) -> None:
        self._total = total
        self._show = show
        self._steps = 0
        self._returns: collections.deque[float] = collections.deque(maxlen=RECENT_EPISODES)
        self._first: tuple[float, int] | None = None
        self._lock = threading.Lock()

    def watcher(self) -> Callable[[Chunk], None]:
        """A function to call with each chunk of one run."""
        seen = 0

        def add(chunk: Chunk) -> None:
            nonlocal seen
            with self._lock:
                self._steps += chunk.steps - seen
                seen = chunk.steps
                self._returns.extend(chunk.episodes.returns[-RECENT_EPISODES:])
                self._show(self._steps, self._status(chunk))

        return add

    def _status(self, chunk: Chunk) -> str:
        now = time.perf_counter()
        # The clock starts after the first chunk, which is mostly compilation.
        since, steps_then = self._first = self._first or (now, self._steps)
        parts = [f"{self._steps:,}/{max(self._total, self._steps):,} steps"]
        if self._steps > steps_then and now > since:
            rate = (self._steps - steps_then) / (now - since)
            left = datetime.timedelta(seconds=round(min(max(self._total - self._steps, 0) / rate, 1e13)))
            parts += [f"{rate:,.0f}/s", f"{left} left"]
        if self._returns:
            parts.append(f"return {sum(self._returns) / len(self._returns):.4g}")
        if len(chunk.metrics.get("entropy", ())):
            parts.append(f"entropy {chunk.metrics['entropy'][-1]:.2f}")
        return "  ".join(parts)


@contextlib.contextmanager
def progress(total: int, verbose: bool) -> Iterator[Progress]:
    if not verbose:
        yield Progress(total, lambda *_: None)
        return
    with (_bar if sys.stderr.isatty() else _lines)(total) as show:
        yield Progress(total, show)


@contextlib.contextmanager
def _lines(total: int) -> Iterator[Callable[[int, str], None]]:
    printed, pending = time.monotonic(), ""

    def show(_: int, status: str) -> None:
        nonlocal printed, pending
        pending = status
        if time.monotonic() - printed >= LINE_EVERY_SECONDS:
            print(status, file=sys.stderr)
            printed, pending = time.monotonic(), ""

    try:
        yield show
    finally:
        if pending:
            print(pending, file=sys.stderr)


@contextlib.contextmanager
def _bar(total: int) -> Iterator[Callable[[int, str], None]]:
    import rich.console
    import rich.progress

    columns = rich.progress.BarColumn(None), rich.progress.TextColumn("{task.description}", markup=False)
    console = rich.console.Console(stderr=True)
    # What an environment prints must stay on stdout when that is a pipe.
    with rich.progress.Progress(
        *columns, console=console, refresh_per_second=4, expand=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("compiling", total=total)
        yield lambda steps, status: bar.update(task, completed=steps, description=status)
