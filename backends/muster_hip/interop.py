"""Running beside the HIP code of the program that calls."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from hip import hip

import muster
from muster.backends import Interop
from muster_hip.context import HipContext
from muster_hip.runtime import check, loaded_runtimes


class HipInterop(Interop):
    def __init__(self, device: muster.Device) -> None:
        self._device = device
        path, *others = loaded_runtimes()
        if others:
            raise muster.Unavailable(
                f"several HIP runtimes are loaded, which share no streams: {path}, {', '.join(others)}; "
                "import the tensors' library before Muster first looks for devices"
            )
        # hip-python gives this function no mode to swap in, so it is called in the library itself.
        self._swap_capture_mode = ctypes.CDLL(path).hipThreadExchangeStreamCaptureMode

    def current_context(self) -> int:
        return int(check(hip.hipGetDevice()) == self._device.index)

    @contextmanager
    def make_current(self) -> Iterator[None]:
        before = check(hip.hipGetDevice())
        check(hip.hipSetDevice(self._device.index))
        try:
            yield
        finally:
            hip.hipSetDevice(before)

    @contextmanager
    def relax_capture(self) -> Iterator[None]:
        mode = ctypes.c_int(hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed)
        self._swap_capture_mode(ctypes.byref(mode))
        try:
            yield
        finally:
            self._swap_capture_mode(ctypes.byref(mode))

    def is_capturing(self, stream: int) -> bool:
        answer = hip.hipStreamIsCapturing(stream)
        if answer[0] == hip.hipError_t.hipErrorStreamCaptureImplicit:  # The default stream, beside a capture.
            hip.hipGetLastError()
            return False
        return bool(check(answer, muster.LaunchError))

    def order(self, earlier: int, later: int) -> None:
        event = check(hip.hipEventCreateWithFlags(hip.hipEventDisableTiming))
        try:
            check(hip.hipEventRecord(event, earlier), muster.LaunchError)
            check(hip.hipStreamWaitEvent(later, event, 0), muster.LaunchError)
        finally:
            hip.hipEventDestroy(event)

    def synchronize(self, stream: int) -> None:
        check(hip.hipStreamSynchronize(stream), muster.LaunchError)

    def context(self) -> muster.Context:
        return HipContext(self._device)

    def allocate(self, size: int, stream: int) -> int:
        return int(check(hip.hipMallocAsync(size, stream), muster.OutOfMemory))

    def free(self, address: int, stream: int) -> None:
        check(hip.hipFreeAsync(address, stream), muster.LaunchError)

    def clear_2d(self, address: int, pitch: int, width: int, height: int, stream: int) -> None:
        check(hip.hipMemset2DAsync(address, pitch, 0, width, height, stream), muster.LaunchError)
