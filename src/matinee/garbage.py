"""Keeping Python's garbage collector out of start-up, where its passes take a sixth of the time."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """For importing and tracing, which make many objects that last."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # what the program has frozen must stay so
            gc.freeze()
            gc.unfreeze()  # into the oldest generation, without the passes that would take them there
        gc.enable()
