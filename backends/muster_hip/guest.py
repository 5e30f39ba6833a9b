"""Running beside the HIP code of the program that calls."""

import ctypes
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import muster
from hip import hip
from muster.runtime.guests import Guest
from muster_hip.context import HipContext
from muster_hip.runtime import check


class HipGuest(Guest):
    def __init__(self, device: muster.Device) -> None:
        self._device = device
        # hip-python gives this function no mode to swap in, so it is called in the library that was loaded.
        path = re.findall(r"/\S*libamdhip64\S*", Path("/proc/self/maps").read_text(errors="replace"))[0]
        self._swap_capture_mode = ctypes.CDLL(path).hipThreadExchangeStreamCaptureMode

    def current(self) -> int:
        return int(check(hip.hipGetDevice()) == self._device.index)

    @contextmanager
    def visiting(self) -> Iterator[None]:
        before = check(hip.hipGetDevice())
        check(hip.hipSetDevice(self._device.index))
        try:
            yield
        finally:
            hip.hipSetDevice(before)

    @contextmanager
    def preparing(self) -> Iterator[None]:
        mode = ctypes.c_int(hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed)
        self._swap_capture_mode(ctypes.byref(mode))
        try:
            yield
        finally:
            self._swap_capture_mode(ctypes.byref(mode))

    def is_capturing(self, stream: int) -> bool:
        return bool(check(hip.hipStreamIsCapturing(stream), muster.LaunchError))

    def context(self) -> muster.Context:
        return HipContext(self._device)

    def allocate(self, size: int, stream: int) -> int:
        return int(check(hip.hipMallocAsync(size, stream), muster.OutOfMemory))

    def free(self, address: int, stream: int) -> None:
        check(hip.hipFreeAsync(address, stream), muster.LaunchError)

    def clear_lines(self, address: int, pitch: int, size: int, count: int, stream: int) -> None:
        check(hip.hipMemset2DAsync(address, pitch, 0, size, count, stream), muster.LaunchError)
