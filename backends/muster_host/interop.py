"""Running on a program's own arrays in the host's memory."""

import ctypes
import mmap

import muster
from muster.backends import Interop
from muster_host.context import HostContext


class _ProgramContext(HostContext):
    def _reset_float_environment(self) -> None:
        """Rounding and flush modes are the calling program's own to set."""


class HostInterop(Interop):
    def __init__(self) -> None:
        self._allocated: dict[int, mmap.mmap] = {}

    def synchronize(self, stream: int) -> None:
        """The host's work is done when its call returns."""

    def context(self) -> muster.Context:
        return _ProgramContext()

    def allocate(self, size: int, stream: int) -> int:
        try:
            memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            raise muster.OutOfMemory(f"cannot allocate {size:,} bytes") from None
        self._allocated[address := ctypes.addressof(ctypes.c_char.from_buffer(memory))] = memory
        return address

    def free(self, address: int, stream: int) -> None:
        self._allocated.pop(address).close()

    def clear_2d(self, address: int, pitch: int, width: int, height: int, stream: int) -> None:
        for line in range(height):
            ctypes.memset(address + line * pitch, 0, width)
