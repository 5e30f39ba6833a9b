"""What a backend must do to run inside another program, on that program's streams and in its context."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

from muster.devices.context import Context


class Interop(ABC):
    """A device as the calling program uses it. The defaults suit one that has no contexts or graphs."""

    def current_context(self) -> int:
        """A number that identifies the calling thread's context, or 0 if it has none on this device."""
        return 1

    def make_current(self) -> AbstractContextManager[None]:
        """Give the calling thread a context on this device, and afterwards restore the one that it had."""
        return nullcontext()

    def relax_capture(self) -> AbstractContextManager[None]:
        """Allow modules to be loaded and memory to be registered, even while a graph is being captured."""
        return nullcontext()

    def is_capturing(self, stream: int) -> bool:
        return False

    def order(self, earlier: int, later: int) -> None:
        """Have the work that is next queued on `later` wait for what has been queued on `earlier`."""
        self.synchronize(earlier)

    def synchronize(self, stream: int) -> None:
        """Wait for a stream's work."""
        self.context().synchronize()

    @abstractmethod
    def context(self) -> Context:
        """A Context that works in the calling thread's current one."""

    @abstractmethod
    def allocate(self, size: int, stream: int) -> int:
        """Memory for a stream's later work. A graph that is being captured owns it. Raises OutOfMemory."""

    @abstractmethod
    def free(self, address: int, stream: int) -> None:
        """Give memory back once a stream's earlier work is done."""

    @abstractmethod
    def clear_2d(self, address: int, pitch: int, width: int, height: int, stream: int) -> None:
        """Zero `width` bytes in each of `height` lines, which start `pitch` bytes apart."""
