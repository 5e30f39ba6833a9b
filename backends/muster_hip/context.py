"""An open HIP device: virtual memory, copies, streams, events and graphs."""

from functools import cached_property
from time import sleep
from typing import Any

from hip import hip

import muster
from muster.backends import GpuContext
from muster_hip.kernel import HipModule
from muster_hip.runtime import check

#: On gfx1201, kernels are reported to read zeros from a new mapping, and to lose their stores, for up to 2 ms
#: after HIP returns. Only waiting helps: github.com/ROCm/rocm-systems/issues/11693.
_SECONDS_TO_MAP = 0.005


class HipContext(GpuContext):
    """Makes its device the current one, which vendors' libraries then use too."""

    def __init__(self, device: muster.Device) -> None:
        super().__init__(lambda path: HipModule(path, device.target))
        check(hip.hipSetDevice(device.index))
        self._memory = hip.hipMemAllocationProp()
        self._memory.type = hip.hipMemAllocationType.hipMemAllocationTypePinned
        self._access = hip.hipMemAccessDesc()
        self._access.flags = hip.hipMemAccessFlags.hipMemAccessFlagsProtReadWrite
        for location in (self._memory.location, self._access.location):
            location.type, location.id = hip.hipMemLocationType.hipMemLocationTypeDevice, device.index
        minimum = hip.hipMemAllocationGranularity_flags.hipMemAllocationGranularityMinimum
        self.page_size = int(check(hip.hipMemGetAllocationGranularity(self._memory, minimum)))
        most_shared = hip.hipDeviceAttribute_t.hipDeviceAttributeMaxSharedMemoryPerBlock
        self.most_shared = int(check(hip.hipDeviceGetAttribute(most_shared, device.index)))

    def reserve_addresses(self, size: int) -> int:
        try:
            return int(check(hip.hipMemAddressReserve(size, 0, None, 0), muster.OutOfMemory))
        except muster.OutOfMemory as error:
            raise muster.OutOfMemory(
                f"ROCm cannot reserve {size / 2**30:.0f} GiB of addresses: {error}"
            ) from None

    def free_addresses(self, address: int, size: int) -> None:
        check(hip.hipMemAddressFree(address, size))

    def map_memory(self, address: int, size: int) -> None:
        handle = check(hip.hipMemCreate(size, self._memory, 0), muster.OutOfMemory)
        try:
            check(hip.hipMemMap(address, size, 0, handle, 0), muster.OutOfMemory)
        finally:
            hip.hipMemRelease(handle)  # The mapping keeps the memory alive.

    def allow_access(self, address: int, size: int) -> None:
        check(hip.hipMemSetAccess(address, size, self._access, 1), muster.OutOfMemory)
        sleep(_SECONDS_TO_MAP)

    def unmap_memory(self, address: int, size: int) -> None:
        check(hip.hipMemUnmap(address, size))

    def share(self, address: int, size: int) -> int:
        check(hip.hipHostRegister(address, size, hip.hipHostRegisterMapped))
        return int(check(hip.hipHostGetDevicePointer(address, 0)))

    def write(self, address: int, data: bytes) -> None:
        self.synchronize()
        check(hip.hipMemcpyHtoD(address, data, len(data)))
        self.synchronize()

    def read(self, address: int, size: int) -> bytes:
        self.synchronize()
        data = bytearray(size)
        check(hip.hipMemcpyDtoH(data, address, size))
        return bytes(data)

    def create_stream(self) -> int:
        return int(check(hip.hipStreamCreate()))

    def create_nonblocking_stream(self) -> int:
        return int(check(hip.hipStreamCreateWithFlags(hip.hipStreamNonBlocking)))

    @cached_property
    def _ordering(self) -> Any:
        return check(hip.hipEventCreateWithFlags(hip.hipEventDisableTiming))

    def order(self, earlier: int, later: int) -> None:
        check(hip.hipEventRecord(self._ordering, earlier))
        check(hip.hipStreamWaitEvent(later, self._ordering, 0))

    def synchronize(self) -> None:
        check(hip.hipDeviceSynchronize())

    def clear(self, address: int, size: int, stream: int) -> None:
        check(hip.hipMemsetAsync(address, 0, size, stream), muster.LaunchError)

    def create_event(self) -> Any:
        return check(hip.hipEventCreate())

    def record_event(self, event: Any, stream: int) -> None:
        check(hip.hipEventRecord(event, stream))

    def elapsed_milliseconds(self, start: Any, stop: Any) -> float:
        return float(check(hip.hipEventElapsedTime(start, stop)))

    def begin_capture(self, stream: int) -> None:
        check(hip.hipStreamBeginCapture(stream, hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed))

    def end_capture(self, stream: int, keep: bool) -> Any:
        status, recording = hip.hipStreamEndCapture(stream)
        if status:
            hip.hipGetLastError()
            return None
        try:
            return check(hip.hipGraphInstantiateWithFlags(recording, 0), muster.LaunchError) if keep else None
        finally:
            hip.hipGraphDestroy(recording)

    def launch_graph(self, graph: Any, stream: int) -> None:
        check(hip.hipGraphLaunch(graph, stream), muster.LaunchError)

    def destroy_graph(self, graph: Any) -> None:
        check(hip.hipGraphExecDestroy(graph))
