"""The simulated device. Its memory is the process's own, and a kernel ends before its launch returns."""

import ctypes
import mmap
import struct
from collections.abc import Callable

import muster
from muster.backends import Interop, ModuleCache, SharedObject, TensorMap

_Function = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_char_p)
_DIMENSIONS = struct.Struct("3I")
#: As `TensorMap` in kernels.sim has it: the address, the columns, the rows, and the bytes between rows.
_TENSOR_MAP = struct.Struct("4Q96x")

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_PROT_NONE = 0
_MAP_NORESERVE = 0x4000


class SimulatorKernel(muster.Kernel):
    def __init__(self, address: int) -> None:
        self._function = _Function(address)

    def launch(self, launch: muster.Launch, parameters: bytes, stream: int) -> None:
        block = ctypes.create_string_buffer(parameters)
        self._function(block, _DIMENSIONS.pack(*launch.grid), _DIMENSIONS.pack(*launch.block))


class SimulatorContext(muster.Context):
    page_size = mmap.PAGESIZE

    def __init__(self) -> None:
        self._reservations: dict[int, mmap.mmap] = {}
        self._modules = ModuleCache(SharedObject)

    def reserve(self, size: int) -> int:
        try:
            pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        except OSError as error:
            raise muster.OutOfMemory(f"cannot reserve {size:,} bytes: {error}") from None
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        self._reservations[address] = pages
        self._protect(address, size, _PROT_NONE)
        return address

    def commit(self, address: int, size: int) -> None:
        self._protect(address, size, mmap.PROT_READ | mmap.PROT_WRITE)

    def _protect(self, address: int, size: int, access: int) -> None:
        if _mprotect(address, size, access):
            raise muster.OutOfMemory(f"cannot map {size:,} bytes")

    def release(self, address: int) -> None:
        self._reservations.pop(address).close()

    def share(self, address: int, size: int) -> int:
        return address

    def write(self, address: int, data: bytes) -> None:
        ctypes.memmove(address, data, len(data))

    def read(self, address: int, size: int) -> bytes:
        return ctypes.string_at(address, size)

    def load(self, path: str, symbol: str) -> muster.Kernel:
        return SimulatorKernel(self._modules.load(path, symbol))

    def unload(self, path: str) -> None:
        self._modules.unload(path)

    def tensor_map(self, described: TensorMap) -> Callable[[int], bytes]:
        if described.dtype != "f32" or len(described.dims) != 2:
            raise muster.Unsupported("the simulator's tensor maps describe only f32 matrices")
        return lambda address: _TENSOR_MAP.pack(address, *described.dims, *described.strides)

    def create_stream(self) -> int:
        return 0

    def synchronize(self) -> None:
        """Nothing is ever left queued."""


class SimulatorInterop(Interop):
    def __init__(self) -> None:
        self._context = SimulatorContext()

    def context(self) -> muster.Context:
        return self._context

    def allocate(self, size: int, stream: int) -> int:
        address = self._context.reserve(size)
        self._context.commit(address, size)
        return address

    def free(self, address: int, stream: int) -> None:
        self._context.release(address)

    def clear_2d(self, address: int, pitch: int, width: int, height: int, stream: int) -> None:
        for line in range(height):
            self._context.clear(address + line * pitch, width, stream)
