"""Answering Ctrl-C, SIGTERM and SIGHUP between chunks, when the state is whole."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

# Those that ask a run to end, besides Ctrl-C. Windows has no SIGHUP.
ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """An event that the first signal sets. It takes its usual course afterwards, and a second at once."""
    stopping, caught = threading.Event(), []
    previous: dict[int, Callable[[int, FrameType | None], object] | int | None] = {}

    def put_back() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def note(number: int, frame: object) -> None:
        caught.append(number)
        stopping.set()
        put_back()

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, *ENDING_SIGNALS):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, note)
    ended_by: BaseException | None = None
    try:
        yield stopping
    except BaseException as error:
        ended_by = error
        raise
    finally:
        put_back()
        # Python's own handler would raise a new KeyboardInterrupt, in place of the one that carries the run.
        is_interrupt = isinstance(ended_by, KeyboardInterrupt)
        if caught and not (is_interrupt and previous[caught[0]] is signal.default_int_handler):
            signal.raise_signal(caught[0])
