"""Keeping Python's garbage collector out of start-up, where its passes take a tenth of the time."""

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """For importing and tracing, which make many objects and little garbage."""
    if not gc.isenabled():
        yield
        return
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        # Modules last, so they go straight to the oldest generation. Always doing so would hoard garbage.
        if len(sys.modules) > modules and not gc.get_freeze_count():  # what the program froze must stay so
            gc.freeze()
            gc.unfreeze()
        gc.enable()
