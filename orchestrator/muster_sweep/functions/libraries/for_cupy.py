"""CuPy's arrays."""

import weakref
from contextlib import AbstractContextManager
from typing import Any

import cupy

from muster import Context, Device, DType, LoadError
from muster_sweep.functions.device_pool import DevicePool
from muster_sweep.functions.libraries import Library, View, dtype_name
from muster_sweep.functions.libraries.for_numpy import numpy_dtype
from muster_sweep.functions.pool import Pool


class _Owner:
    """An allocation is freed when its owner is."""


class _Stream:
    """A stream, in the protocol of CUDA Python."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


class Arrays(Library):
    name = "cupy"

    def __init__(self, context: Context, device: Device, pool: Pool) -> None:
        if not isinstance(pool, DevicePool):
            raise LoadError("CuPy needs a GPU, so the target cannot be host")
        self._index, self._pool = device.index, pool
        pool.enter_thread = lambda: cupy.cuda.runtime.free(0)
        self.device = device.index
        cupy.cuda.Device(device.index).use()
        cupy.cuda.set_allocator(self._allocate)

    def _allocate(self, size: int) -> Any:
        if not (pointer := self._pool.take(size)):
            raise MemoryError(f"cannot allocate {size:,} bytes")
        weakref.finalize(owner := _Owner(), self._pool.give_back, pointer)
        return self._pointer(pointer, size, owner)

    def _pointer(self, pointer: int, size: int, owner: object) -> Any:
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(pointer, size, owner, self._index), 0)

    @staticmethod
    def uses_gpu() -> bool:
        return True

    def find_dtype(self, name: str) -> Any:
        try:
            return cupy.empty(0, numpy_dtype(name)).dtype
        except (TypeError, ValueError):
            return None

    def array(self, view: View) -> Any:
        dtype = numpy_dtype(dtype_name(view.dtype))
        if not view.size:
            return cupy.empty(view.shape, dtype)
        return cupy.ndarray(
            view.shape, dtype, self._pointer(view.pointer, view.size, self), view.byte_strides
        )

    def is_array(self, value: object) -> bool:
        return isinstance(value, cupy.ndarray)

    def address_of(self, array: Any) -> int:
        return int(array.data.ptr)

    def device_of(self, array: Any) -> object:
        return array.device.id

    def working_on(self, stream: int, dtypes: list[DType]) -> AbstractContextManager[object]:
        if hasattr(cupy.cuda.Stream, "from_external"):  # CuPy 14 deprecates ExternalStream for this.
            current: AbstractContextManager[object] = cupy.cuda.Stream.from_external(_Stream(stream))
        else:
            current = cupy.cuda.ExternalStream(stream, self._index)
        return current
