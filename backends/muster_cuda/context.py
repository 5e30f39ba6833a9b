"""An open CUDA device: virtual memory, copies, streams, events and graphs."""

import struct
from collections.abc import Callable
from functools import cached_property
from typing import Any

from cuda.bindings import driver as cu

import muster
from muster.backends import GpuContext, TensorMap
from muster_cuda import tensor_maps
from muster_cuda.driver import check
from muster_cuda.kernel import CudaModule


def use_primary_context(index: int) -> None:
    """It is the one that vendors' libraries and the CUDA runtime share."""
    check(cu.cuInit(0))
    check(cu.cuCtxSetCurrent(check(cu.cuDevicePrimaryCtxRetain(check(cu.cuDeviceGet(index))))))


class CudaContext(GpuContext):
    """Works in the thread's current context, which must be on this device."""

    def __init__(self, index: int) -> None:
        super().__init__(CudaModule)
        self._memory = cu.CUmemAllocationProp()
        self._memory.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        self._access = cu.CUmemAccessDesc()
        self._access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in (self._memory.location, self._access.location):
            location.type, location.id = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, index
        minimum = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        self.page_size = int(check(cu.cuMemGetAllocationGranularity(self._memory, minimum)))
        most_shared = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        self.most_shared = int(check(cu.cuDeviceGetAttribute(most_shared, check(cu.cuDeviceGet(index)))))

    def reserve_addresses(self, size: int) -> int:
        return int(check(cu.cuMemAddressReserve(size, 0, 0, 0), muster.OutOfMemory))

    def free_addresses(self, address: int, size: int) -> None:
        check(cu.cuMemAddressFree(address, size))

    def map_memory(self, address: int, size: int) -> None:
        handle = check(cu.cuMemCreate(size, self._memory, 0), muster.OutOfMemory)
        try:
            check(cu.cuMemMap(address, size, 0, handle, 0), muster.OutOfMemory)
        finally:
            cu.cuMemRelease(handle)  # The mapping keeps the memory alive.

    def allow_access(self, address: int, size: int) -> None:
        check(cu.cuMemSetAccess(address, size, [self._access], 1), muster.OutOfMemory)

    def unmap_memory(self, address: int, size: int) -> None:
        check(cu.cuMemUnmap(address, size))

    def share(self, address: int, size: int) -> int:
        check(cu.cuMemHostRegister(address, size, cu.CU_MEMHOSTREGISTER_DEVICEMAP))
        return int(check(cu.cuMemHostGetDevicePointer(address, 0)))

    def write(self, address: int, data: bytes) -> None:
        self.synchronize()
        check(cu.cuMemcpyHtoD(address, data, len(data)))
        self.synchronize()

    def read(self, address: int, size: int) -> bytes:
        self.synchronize()
        data = bytearray(size)
        check(cu.cuMemcpyDtoH(data, address, size))
        return bytes(data)

    def tensor_map(self, described: TensorMap) -> Callable[[int], bytes]:
        return tensor_maps.encoder(described)

    def create_stream(self) -> int:
        return int(check(cu.cuStreamCreate(0)))

    def create_nonblocking_stream(self) -> int:
        return int(check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))

    @cached_property
    def _ordering(self) -> Any:
        return check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def order(self, earlier: int, later: int) -> None:
        check(cu.cuEventRecord(self._ordering, earlier))
        check(cu.cuStreamWaitEvent(later, self._ordering, 0))

    def synchronize(self) -> None:
        check(cu.cuCtxSynchronize())

    def clear(self, address: int, size: int, stream: int) -> None:
        check(cu.cuMemsetD8Async(address, 0, size, stream), muster.LaunchError)

    @cached_property
    def _filling(self) -> int:
        return self.create_nonblocking_stream()

    def fill(self, address: int, size: int, pattern: bytes) -> None:
        """It waits for no other stream, so it leaves a function's surroundings as they are."""
        words = [word for (word,) in struct.iter_unpack("<I", pattern)]
        check(cu.cuMemsetD32Async(address, words[0], size // 4, self._filling))
        if words[-1] != words[0]:
            check(cu.cuMemsetD2D32Async(address + 4, 8, words[-1], 1, size // 8, self._filling))
        check(cu.cuStreamSynchronize(self._filling))

    def create_event(self) -> Any:
        return check(cu.cuEventCreate(0))

    def record_event(self, event: Any, stream: int) -> None:
        check(cu.cuEventRecord(event, stream))

    def elapsed_milliseconds(self, start: Any, stop: Any) -> float:
        return float(check(cu.cuEventElapsedTime(start, stop)))

    def begin_capture(self, stream: int) -> None:
        check(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))

    def end_capture(self, stream: int, keep: bool) -> Any:
        status, recording = cu.cuStreamEndCapture(stream)
        if status:
            return None
        try:
            return check(cu.cuGraphInstantiate(recording, 0), muster.LaunchError) if keep else None
        finally:
            cu.cuGraphDestroy(recording)

    def launch_graph(self, graph: Any, stream: int) -> None:
        check(cu.cuGraphLaunch(graph, stream), muster.LaunchError)

    def destroy_graph(self, graph: Any) -> None:
        check(cu.cuGraphExecDestroy(graph))
