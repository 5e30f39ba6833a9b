"""The CPU as a device: mapped pages for memory, and function calls for launches."""

import ctypes
import mmap
import os
import struct
import threading
from collections.abc import Callable

import muster
from muster.backends import ModuleCache, SharedObject

_PROT_NONE = 0
_MAP_NORESERVE = 0x4000
_MADV_HUGEPAGE = 14
_HUGE_PAGES_FROM = 16 << 20
_FILLED_AT_ONCE = 1 << 16
_MAP_FAILED = 2**64 - 1

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_size_t
_libc.mmap.argtypes = [
    ctypes.c_void_p,
    ctypes.c_size_t,
    ctypes.c_int,
    ctypes.c_int,
    ctypes.c_int,
    ctypes.c_long,
]
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libm = ctypes.CDLL("libm.so.6")
_pack_dimensions = struct.Struct("3I").pack
_Function = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_char_p)


class HostKernel(muster.Kernel):
    """`void f(const void *params, const uint32_t grid[3], const uint32_t block[3])`, called once a launch."""

    def __init__(self, address: int, reset: Callable[[], None]) -> None:
        self.address = address
        self._function = _Function(address)
        self._reset = reset

    def launch(self, launch: muster.Launch, parameters: bytes, stream: int) -> None:
        # The kernel gets a copy: bytes are immutable only to Python, and a launch is repeated.
        copy = bytes(memoryview(parameters))
        self._function(copy, _pack_dimensions(*launch.grid), _pack_dimensions(*launch.block))
        self._reset()


class HostContext(muster.Context):
    page_size = mmap.PAGESIZE

    def __init__(self) -> None:
        self._reserved: dict[int, int] = {}
        self._modules = ModuleCache(SharedObject)
        self._float_environment = ctypes.create_string_buffer(256)
        _libm.fegetenv(self._float_environment)

    def _reset_float_environment(self) -> None:
        """Keep one kernel's rounding or flush mode from reaching the checker and the next kernel."""
        _libm.fesetenv(self._float_environment)

    def reserve(self, size: int) -> int:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
        address: int = _libc.mmap(None, size, _PROT_NONE, flags, -1, 0)
        if address == _MAP_FAILED:
            raise muster.OutOfMemory(f"cannot reserve {size:,} bytes: {os.strerror(ctypes.get_errno())}")
        self._reserved[address] = size
        return address

    def commit(self, address: int, size: int) -> None:
        if _libc.mprotect(address, size, mmap.PROT_READ | mmap.PROT_WRITE):
            raise muster.OutOfMemory(f"cannot map {size:,} bytes: {os.strerror(ctypes.get_errno())}")
        if size >= _HUGE_PAGES_FROM:  # Faulting small pages in would take longer than a large case does.
            _libc.madvise(address, size, _MADV_HUGEPAGE)

    def release(self, address: int) -> None:
        _libc.munmap(address, self._reserved.pop(address))

    def share(self, address: int, size: int) -> int:
        return address

    def write(self, address: int, data: bytes) -> None:
        ctypes.memmove(address, data, len(data))

    def read(self, address: int, size: int) -> bytes:
        return (ctypes.c_char * size).from_address(address).raw

    def clear(self, address: int, size: int, stream: int) -> None:
        ctypes.memset(address, 0, size)

    def fill(self, address: int, size: int, pattern: bytes) -> None:
        done = min(size, _FILLED_AT_ONCE)
        ctypes.memmove(address, pattern * (done // len(pattern)), done)
        while done < size:
            ctypes.memmove(address + done, address, min(done, size - done))
            done *= 2

    def load(self, path: str, symbol: str) -> muster.Kernel:
        address = self._modules.load(path, symbol)
        self._reset_float_environment()
        return HostKernel(address, self._reset_float_environment)

    def unload(self, path: str) -> None:
        self._modules.unload(path)

    def create_stream(self) -> int:
        return 0

    def synchronize(self) -> None:
        self._reset_float_environment()

    def overlap(self, first: Callable[[], None], second: Callable[[], None]) -> None:
        errors: list[BaseException] = []
        start = threading.Barrier(2)

        def run(function: Callable[[], None]) -> None:
            start.wait()
            try:
                function()
            except BaseException as error:
                errors.append(error)

        other = threading.Thread(target=run, args=[second])
        other.start()
        run(first)
        other.join()
        if errors:
            raise errors[0]
