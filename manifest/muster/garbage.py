"""Pausing Python's cycle collector."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def leave_at_exit() -> None:
    """Spare a short command the last collection, a tenth of its time. Output is still flushed."""
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)
