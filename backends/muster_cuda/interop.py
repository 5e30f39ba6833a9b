"""Running in the CUDA context of the program that calls."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from cuda.bindings import driver as cu

import muster
from muster.backends import Interop
from muster_cuda.context import CudaContext
from muster_cuda.discovery import library
from muster_cuda.driver import check


class CudaInterop(Interop):
    """The queries that every call makes use ctypes, since cuda-python allocates an object for each result."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._device = check(cu.cuDeviceGet(index))
        self._is_on_device: dict[int, bool] = {}
        self._context_id, self._is_capturing = library().cuCtxGetId, library().cuStreamIsCapturing
        self._id = (ctypes.c_uint64 * 1)()
        self._status = (ctypes.c_int * 1)()
        self._stream = ctypes.c_void_p()

    def current_context(self) -> int:
        """A context's id, unlike its handle, is never given to a later one."""
        if self._context_id(None, self._id):
            return 0
        if (number := self._id[0] + 1) not in self._is_on_device:
            self._is_on_device[number] = int(check(cu.cuCtxGetDevice())) == int(self._device)
        return number if self._is_on_device[number] else 0

    @cached_property
    def _primary(self) -> Any:
        return check(cu.cuDevicePrimaryCtxRetain(self._device))

    @contextmanager
    def make_current(self) -> Iterator[None]:
        check(cu.cuCtxPushCurrent(self._primary))
        try:
            if not self.current_context():
                raise muster.DeviceFault(f"the context of cuda:{self._index} is no longer usable")
            yield
        finally:
            cu.cuCtxPopCurrent()

    @contextmanager
    def relax_capture(self) -> Iterator[None]:
        mode = ctypes.c_int(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        library().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
        try:
            yield
        finally:
            library().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))

    def is_capturing(self, stream: int) -> bool:
        self._stream.value = stream
        return not self._is_capturing(self._stream, self._status) and bool(self._status[0])

    def order(self, earlier: int, later: int) -> None:
        event = check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        try:
            check(cu.cuEventRecord(event, earlier), muster.LaunchError)
            check(cu.cuStreamWaitEvent(later, event, 0), muster.LaunchError)
        finally:
            cu.cuEventDestroy(event)

    def synchronize(self, stream: int) -> None:
        check(cu.cuStreamSynchronize(stream), muster.LaunchError)

    def context(self) -> muster.Context:
        return CudaContext(self._index)

    def allocate(self, size: int, stream: int) -> int:
        return int(check(cu.cuMemAllocAsync(size, stream), muster.OutOfMemory))

    def free(self, address: int, stream: int) -> None:
        check(cu.cuMemFreeAsync(address, stream), muster.LaunchError)

    def clear_2d(self, address: int, pitch: int, width: int, height: int, stream: int) -> None:
        check(cu.cuMemsetD2D8Async(address, pitch, 0, width, height, stream), muster.LaunchError)
