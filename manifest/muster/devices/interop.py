"""What a backend must do to run inside another program, on that program's streams and in its context."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

from muster.devices.backend import Backend, Context, Device


class Guest(ABC):
    """One device. The defaults suit one that has no contexts or graphs."""

    def current(self) -> int:
        """A number for the calling thread's context, or 0 if it has none on this device."""
        return 1

    def visiting(self) -> AbstractContextManager[None]:
        """Make the device current, and then restore what was."""
        return nullcontext()

    def preparing(self) -> AbstractContextManager[None]:
        """Allow loading and registering, even while a graph is being captured."""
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
        """The context that is current."""

    @abstractmethod
    def allocate(self, size: int, stream: int) -> int:
        """Memory for a stream's later work. A graph that is being captured owns it. Raises OutOfMemory."""

    @abstractmethod
    def free(self, address: int, stream: int) -> None:
        """Give memory back once a stream's earlier work is done."""

    @abstractmethod
    def clear_lines(self, address: int, pitch: int, size: int, count: int, stream: int) -> None:
        """Zero `size` bytes in each of `count` lines, which start `pitch` bytes apart."""


class GuestBackend(Backend):
    """A backend whose instances can be called on a program's own arrays."""

    #: The DLDeviceType of its memory.
    dlpack_type: int

    @abstractmethod
    def guest(self, device: Device) -> Guest: ...
