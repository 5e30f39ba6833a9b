"""Threads that a kernel's host code leaves running when it returns."""

import os
import time

from muster import Context, MusterError
from muster_sweep.checks.buffers import Testbed

#: How long a thread that outlives its launch is watched, and how many that do not end are.
_SECONDS = 0.1
_MOST_WATCHED = 3


class LateWrite(MusterError):
    """A buffer changed after the launch had returned."""


class Threads:
    """Tells when this process has more threads than it had."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._folder = os.open("/proc/self/task", os.O_RDONLY)
        self._watched = 0
        self.mark()

    def mark(self) -> None:
        self._count = os.fstat(self._folder).st_nlink

    def have_grown(self) -> bool:
        return os.fstat(self._folder).st_nlink > self._count

    def watch(self, testbed: Testbed) -> None:
        """A pool's threads may outlive a launch, if they leave its buffers alone. Raises LateWrite."""
        if self._watched < _MOST_WATCHED:
            before, deadline = self._contents(testbed), time.monotonic() + _SECONDS
            while self.have_grown() and time.monotonic() < deadline:
                time.sleep(0.0002)
            self._watched += self.have_grown()
            if changed := [name for name, after in self._contents(testbed).items() if after != before[name]]:
                raise LateWrite(f"a thread that it left running wrote to {changed[0]} after it had returned")
        self.mark()

    def _contents(self, testbed: Testbed) -> dict[str, list[bytes]]:
        windows = {name: testbed.buffers[name].window for name in testbed.guarded}
        return {
            name: [self._context.read(address, window.span) for address, _ in window.segments()]
            for name, window in windows.items()
        }
