"""An open HIP device: virtual memory, copies, streams, events and graphs."""

from collections.abc import Callable
from time import sleep

import muster
from hip import hip
from muster_hip.kernel import HipModule
from muster_hip.runtime import check

#: On gfx1201, kernels are reported to read zeros from a new mapping, and to lose their stores, for up to 2 ms
#: after HIP returns. Only waiting helps: github.com/ROCm/rocm-systems/issues/11693.
_SECONDS_TO_MAP = 0.005


class HipContext(muster.Context):
    """Makes its device the current one, which vendors' libraries then use too."""

    def __init__(self, device: muster.Device) -> None:
        check(hip.hipSetDevice(device.index))
        self._target = device.target
        self._memory = hip.hipMemAllocationProp()
        self._memory.type = hip.hipMemAllocationType.hipMemAllocationTypePinned
        self._access = hip.hipMemAccessDesc()
        self._access.flags = hip.hipMemAccessFlags.hipMemAccessFlagsProtReadWrite
        for location in (self._memory.location, self._access.location):
            location.type, location.id = hip.hipMemLocationType.hipMemLocationTypeDevice, device.index
        minimum = hip.hipMemAllocationGranularity_flags.hipMemAllocationGranularityMinimum
        self.page_size = int(check(hip.hipMemGetAllocationGranularity(self._memory, minimum)))
        self._reserved: dict[int, int] = {}
        self._committed: dict[int, int] = {}
        self._modules: dict[str, HipModule] = {}
        self._graph: object = None
        self._start, self._stop = (check(hip.hipEventCreate()) for _ in range(2))

    def reserve(self, size: int) -> int:
        try:
            address = int(check(hip.hipMemAddressReserve(size, 0, None, 0), muster.OutOfMemory))
        except muster.OutOfMemory as error:
            raise muster.OutOfMemory(
                f"ROCm cannot reserve {size / 2**30:.0f} GiB of addresses: {error}"
            ) from None
        self._reserved[address] = size
        return address

    def commit(self, address: int, size: int) -> None:
        handle = check(hip.hipMemCreate(size, self._memory, 0), muster.OutOfMemory)
        try:
            check(hip.hipMemMap(address, size, 0, handle, 0), muster.OutOfMemory)
        finally:
            hip.hipMemRelease(handle)  # The mapping keeps the memory alive.
        self._committed[address] = size
        check(hip.hipMemSetAccess(address, size, self._access, 1), muster.OutOfMemory)
        sleep(_SECONDS_TO_MAP)

    def release(self, address: int) -> None:
        self.synchronize()
        size = self._reserved.pop(address)
        for start in [start for start in self._committed if address <= start < address + size]:
            check(hip.hipMemUnmap(start, self._committed.pop(start)))
        check(hip.hipMemAddressFree(address, size))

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

    def load(self, path: str, symbol: str) -> muster.Kernel:
        if path not in self._modules:
            self._modules[path] = HipModule(path, self._target)
        return self._modules[path].kernel(symbol)

    def create_stream(self) -> int:
        return int(check(hip.hipStreamCreate()))

    def synchronize(self) -> None:
        check(hip.hipDeviceSynchronize())

    def time(self, stream: int, launch: Callable[[], None]) -> float:
        """The seconds, by the device's clock, that it spends on what `launch` queues on a stream."""
        check(hip.hipEventRecord(self._start, stream))
        launch()
        check(hip.hipEventRecord(self._stop, stream))
        check(hip.hipEventSynchronize(self._stop))
        return float(check(hip.hipEventElapsedTime(self._start, self._stop))) / 1000

    def capture(self, stream: int, launch: Callable[[], None]) -> Callable[[], None] | None:
        self.synchronize()
        if self._graph is not None:
            check(hip.hipGraphExecDestroy(self._graph))
            self._graph = None
        check(hip.hipStreamBeginCapture(stream, hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed))
        try:
            launch()
            refused = False
        except muster.LaunchError:
            refused = True
        finally:
            status, recording = hip.hipStreamEndCapture(stream)
        if status:
            hip.hipGetLastError()
            return None
        if not refused:
            self._graph = check(hip.hipGraphInstantiateWithFlags(recording, 0), muster.LaunchError)
        check(hip.hipGraphDestroy(recording))
        graph = self._graph
        return None if refused else lambda: check(hip.hipGraphLaunch(graph, stream), muster.LaunchError)
