"""Keeping bench runs from disturbing each other's times."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from muster import Device
from muster.cache import cache_folder
from muster.terminal import warn


@contextmanager
def device_lock(device: Device) -> Iterator[None]:
    """Wait until no other bench run that shares this cache is using a device, and then hold it."""
    path = cache_folder() / "locks" / f"{device.backend}-{device.index}"
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context(path.open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            warn(f"waiting for another `muster bench` to finish with {device}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError as error:
            warn(f"other bench runs cannot be kept off {device}: {error}")
        yield
