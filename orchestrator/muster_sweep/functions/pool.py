"""The memory that a function allocates. Each allocation is poisoned, and ends at an unmapped page."""

import ctypes
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

from muster import Context, MusterError, OutOfMemory
from muster_sweep.functions import native

NAN = b"\xff" * 4
#: Mapped bytes after an allocation that is not fenced, and how many of them are checked.
_MARGIN, _WIDE_BAND = 8 << 20, 64 << 10
#: The bytes of freed memory that stay mapped.
MOST_SPARE = 256 << 20


class StrayWrite(MusterError):
    """A function wrote beside memory that it had allocated."""


def stray_write(is_past: bool, distance: int, size: int) -> StrayWrite:
    place = "past the end" if is_past else "before the start"
    return StrayWrite(
        f"writes up to {distance:,} byte(s) {place} of an array of {size:,} bytes that it allocated"
    )


class Pool(ABC):
    #: The least that the libraries' own allocators give. Fewer bytes lie between an end and its fence.
    alignment: int

    def __init__(self, context: Context, limit: int, source: str) -> None:
        """Raises LoadError."""
        self._context, self._limit = context, limit
        self.native = native.load(source)
        self.native.muster_take.restype = ctypes.c_void_p
        #: For a library's allocator: the address of what allocators/pool.h describes.
        self.interface = ctypes.byref(ctypes.c_char.in_dll(self.native, "muster_pool"))
        self.configure(NAN, is_fenced=True)

    def configure(self, poison: bytes, is_fenced: bool) -> None:
        """Later allocations hold these 4 or 8 bytes, over and over."""
        self._poison = poison
        self._margin, self._band = (0, 0) if is_fenced else (_MARGIN, _WIDE_BAND)

    def take(self, size: int) -> int | None:
        """An allocation's address. If there is none, `settle` says why."""
        pointer: int | None = self.native.muster_take(ctypes.c_size_t(size))
        return pointer

    def give_back(self, pointer: int) -> None:
        self.native.muster_give_back(ctypes.c_void_p(pointer))

    @abstractmethod
    def holds(self, address: int) -> bool:
        """Whether an address lies in one of its allocations."""

    @abstractmethod
    def settle(self) -> None:
        """Wait for a call's work. Raises StrayWrite, OutOfMemory or DeviceFault."""

    def guarding(self) -> AbstractContextManager[object]:
        """Surrounds the function itself, for a pool that serves the libraries only meanwhile."""
        return nullcontext()

    def _past_limit(self) -> OutOfMemory:
        return OutOfMemory(f"it allocates more than this worker's limit of {self._limit / 2**30:,.1f} GiB")
