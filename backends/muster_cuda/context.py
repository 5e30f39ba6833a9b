"""An open CUDA device: virtual memory, copies, streams and graphs."""

from collections.abc import Callable

from cuda.bindings import driver as cu

import muster
from muster_cuda.driver import check
from muster_cuda.kernel import CudaModule


class CudaContext(muster.Context):
    """Uses the primary context, which vendors' libraries and the CUDA runtime share."""

    def __init__(self, index: int) -> None:
        check(cu.cuInit(0))
        check(cu.cuCtxSetCurrent(check(cu.cuDevicePrimaryCtxRetain(check(cu.cuDeviceGet(index))))))
        self._memory = cu.CUmemAllocationProp()
        self._memory.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        self._access = cu.CUmemAccessDesc()
        self._access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in (self._memory.location, self._access.location):
            location.type, location.id = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, index
        minimum = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        self.page_size = int(check(cu.cuMemGetAllocationGranularity(self._memory, minimum)))
        self._reserved: dict[int, int] = {}
        self._committed: dict[int, int] = {}
        self._modules: dict[str, CudaModule] = {}
        self._graph: object = None

    def reserve(self, size: int) -> int:
        address = int(check(cu.cuMemAddressReserve(size, 0, 0, 0), muster.OutOfMemory))
        self._reserved[address] = size
        return address

    def commit(self, address: int, size: int) -> None:
        handle = check(cu.cuMemCreate(size, self._memory, 0), muster.OutOfMemory)
        try:
            check(cu.cuMemMap(address, size, 0, handle, 0), muster.OutOfMemory)
        finally:
            cu.cuMemRelease(handle)  # The mapping keeps the memory alive.
        self._committed[address] = size
        check(cu.cuMemSetAccess(address, size, [self._access], 1), muster.OutOfMemory)

    def release(self, address: int) -> None:
        self.synchronize()
        size = self._reserved.pop(address)
        for start in [start for start in self._committed if address <= start < address + size]:
            check(cu.cuMemUnmap(start, self._committed.pop(start)))
        check(cu.cuMemAddressFree(address, size))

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

    def load(self, path: str, symbol: str) -> muster.Kernel:
        if path not in self._modules:
            self._modules[path] = CudaModule(path)
        return self._modules[path].kernel(symbol)

    def create_stream(self) -> int:
        return int(check(cu.cuStreamCreate(0)))

    def synchronize(self) -> None:
        check(cu.cuCtxSynchronize())

    def capture(self, stream: int, launch: Callable[[], None]) -> Callable[[], None] | None:
        self.synchronize()
        if self._graph is not None:
            check(cu.cuGraphExecDestroy(self._graph))
            self._graph = None
        check(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            launch()
            refused = False
        except muster.LaunchError:
            refused = True
        finally:
            status, recording = cu.cuStreamEndCapture(stream)
        if status:
            return None
        if not refused:
            self._graph = check(cu.cuGraphInstantiate(recording, 0), muster.LaunchError)
        check(cu.cuGraphDestroy(recording))
        graph = self._graph
        return None if refused else lambda: check(cu.cuGraphLaunch(graph, stream), muster.LaunchError)
