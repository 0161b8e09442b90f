"""Worker processes.

Loky starts fresh interpreters without forking JAX's threads or importing the main script, and cloudpickle
carries classes that only a notebook or a function knows.
"""

import contextlib
import math
import multiprocessing.resource_tracker
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle
import psutil

from matinee.errors import RunError, UsageError
from matinee.runtime.signals import ENDING_SIGNALS

CLOSING_SECONDS = 5
POLL_SECONDS = 0.2


class WorkerDied(RunError):
    """Its message is how: a signal's name, or an exit status."""


def pack(what: str, thing: object) -> bytes:
    """Something of the user's, ready to go to another process."""
    try:
        return bytes(cloudpickle.dumps(thing))
    except Exception as error:
        raise UsageError(
            f"{what} cannot be sent to another process ({type(error).__name__}: {error}). Let it open "
            "its files, sockets and locks when it is made, or name it as 'file.py:Name'."
        ) from error


class Worker:
    """A process that runs `serve(pipe, *arguments)` until its pipe closes, and never outlives this one."""

    def __init__(
        self, serve: Callable[..., None], *arguments: object, env: Mapping[str, str] | None = None
    ) -> None:
        from loky.backend import get_context

        context = get_context("loky")
        self._pipe, theirs = context.Pipe()
        given = os.getpid(), serve, theirs, *arguments
        self._process = context.Process(target=_run_worker, args=given, env=env)
        self._deadline = math.inf
        with _sigint_blocked():
            self._process.start()
        theirs.close()

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` says what became of it
            self._pipe.send(message)

    def receive(self, meanwhile: Callable[[], None] = lambda: None) -> Any:
        try:
            # A dead worker's pipe stays open if a simulator's own child process inherited it.
            while not wait([self._pipe], POLL_SECONDS):
                if self._process.exitcode is not None:
                    raise EOFError
                meanwhile()
            return self._pipe.recv()
        except EOFError, OSError:
            self.close()
            code = self._process.exitcode
            raise WorkerDied(signal.strsignal(-code) if code < 0 else f"exit status {code}") from None

    def hang_up(self) -> None:
        self._pipe.close()
        self._deadline = min(self._deadline, time.monotonic() + CLOSING_SECONDS)

    def close(self) -> None:
        self.hang_up()
        while self._process.is_alive():
            if time.monotonic() > self._deadline:
                self.kill()
            time.sleep(0.005)

    def kill(self) -> None:
        with contextlib.suppress(psutil.Error):
            psutil.Process(self._process.pid).kill()


@contextlib.contextmanager
def _sigint_blocked() -> Iterator[None]:
    """A process started in here does not hear a Ctrl-C that comes while it is still importing."""
    if not hasattr(signal, "pthread_sigmask"):  # as on Windows
        yield
        return
    from loky.backend import resource_tracker

    resource_tracker.ensure_running()  # starting these would undo the block
    multiprocessing.resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _no_debugger() -> None:
    raise UsageError(
        "breakpoint() cannot stop in a worker process. Leave workers out, or sweep with parallel=1."
    )


def _run_worker(parent: int, serve: Callable[..., None], pipe: Connection, *arguments: object) -> None:
    for number in (signal.SIGINT, *ENDING_SIGNALS):  # these are for the parent, which saves first
        signal.signal(number, lambda *_: None)

    if hasattr(os, "SCHED_BATCH"):  # or a woken worker pushes the parent aside before it wakes the rest
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    sys.breakpointhook = _no_debugger

    def follow_parent() -> None:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(parent)
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        serve(pipe, *arguments)


def stay_awake(ready: Callable[[], bool]) -> None:
    """Spend up to a millisecond of a wait on the core.

    A thread that sleeps is often woken on its partner's core, and then the two take turns.
    """
    until = time.perf_counter() + 1e-3
    while hasattr(os, "sched_yield") and not ready() and time.perf_counter() < until:
        os.sched_yield()


def most_open_files() -> int:
    try:
        import resource
    except ImportError:  # Windows, whose C library allows this many
        return 512
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 2**20 if limit == resource.RLIM_INFINITY else limit


def cores() -> int:
    from loky import cpu_count

    return int(cpu_count())
