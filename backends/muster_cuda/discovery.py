"""Finding CUDA devices. This calls the driver directly, since cuda-python is slow to import."""

import ctypes
import os
import re
import threading
from functools import cache
from pathlib import Path
from typing import Any

import muster
from muster.backends import VendorGpus
from muster_cuda import bindings

_LIBRARY = "libcuda.so.1"
# From CUdevice_attribute, in cuda.h.
_SM_COUNT, _L2_SIZE, _MAJOR, _MINOR = 16, 38, 75, 76
#: CUDA_ERROR_STUB_LIBRARY and CUDA_ERROR_NO_DEVICE. Any other error comes from a driver that has a GPU.
_FOUND_NOTHING = (34, 100)
#: For each major version of CUDA, the oldest driver that offers it, and Muster's extra for it.
_DRIVERS, _EXTRAS = {12: 525, 13: 580}, {12: "cuda12", 13: "cuda"}
#: The PCI ids start at Maxwell, the oldest architecture in CUDA 12.
_GPUS = VendorGpus(0x10DE, [range(0x1340, 0x10000)], "nvidia[0-9]*", ["CUDA_VISIBLE_DEVICES"])


@cache
def library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(_LIBRARY)
    except OSError:
        raise _failure(f"no NVIDIA driver is installed ({_LIBRARY} was not found)") from None


def _failure(message: str, driver_has_gpu: bool = False) -> muster.Unavailable:
    if not (_GPUS.are_present() or (driver_has_gpu and not _GPUS.are_hidden())):
        return muster.Unavailable(message)
    if node := _GPUS.closed_node():
        message += f"; this user may not open {node}, so join the group that owns it"
    return muster.Unusable(message)


def _check_bindings(api: int) -> None:
    """cuda-bindings asks the driver for functions of its own major version, which older drivers lack."""
    offered, wanted, oldest = api // 1000, bindings.major(), min(_DRIVERS)
    extra = f"install Muster's `{_EXTRAS.get(offered, 'cuda')}` extra"
    too_old = f"the NVIDIA driver ({_version(api)}) is too old"
    if offered < oldest:
        raise muster.Unusable(f"{too_old}; install driver {_DRIVERS[oldest]} or later")
    if wanted < oldest:
        raise muster.Unusable(f"cuda-python is not installed; {extra}")
    if offered < wanted:
        newer = f"driver {_DRIVERS[wanted]} or later" if wanted in _DRIVERS else f"a driver for CUDA {wanted}"
        raise muster.Unusable(f"{too_old} for cuda-bindings {wanted}; {extra}, or {newer}")


def find_devices(backend: str) -> list[muster.Device]:
    """The driver itself applies CUDA_VISIBLE_DEVICES. No context is made."""
    driver = library()

    def call(function: str, *arguments: Any) -> None:
        if status := driver[function](*arguments):
            name, text = ctypes.c_char_p(b"error %d" % status), ctypes.c_char_p(b"")
            driver.cuGetErrorName(status, ctypes.byref(name))
            driver.cuGetErrorString(status, ctypes.byref(text))
            cause = b"%s (%s)" % (name.value or b"%d" % status, text.value or b"")
            message = f"the NVIDIA driver has no usable GPU: {cause.decode()}"
            raise _failure(message, driver_has_gpu=status not in _FOUND_NOTHING)

    def ask(function: str, *arguments: Any, kind: Any = ctypes.c_int) -> int:
        call(function, ctypes.byref(answer := kind()), *arguments)
        return int(answer.value)

    def describe(index: int) -> muster.Device:
        device = ask("cuDeviceGet", index)
        call("cuDeviceGetName", name := ctypes.create_string_buffer(256), len(name), device)
        major, minor, sm_count, l2_size = (
            ask("cuDeviceGetAttribute", number, device) for number in (_MAJOR, _MINOR, _SM_COUNT, _L2_SIZE)
        )
        memory = ask("cuDeviceTotalMem_v2", device, kind=ctypes.c_size_t)
        return muster.Device(
            backend, index, name.value.decode(), f"sm_{major}{minor}", sm_count, memory, version, l2_size
        )

    call("cuInit", 0)
    if not (count := ask("cuDeviceGetCount")):
        raise _failure("the NVIDIA driver finds no GPU")
    _check_bindings(api := ask("cuDriverGetVersion"))
    version = _version(api)
    return [describe(index) for index in range(count)]


def _version(api: int) -> str:
    """The driver's release, which is in its library's real name, and the CUDA version that it offers."""
    release = re.search(rb"/libcuda\.so\.(\d+\.[\d.]+)", Path("/proc/self/maps").read_bytes())
    return (f"{release[1].decode()}, " if release else "") + f"CUDA {api // 1000}.{api % 1000 // 10}"


def count_processes(index: int) -> int:
    """How many processes compute on a device, or 0 if NVML does not say."""
    try:
        driver, nvml = library(), ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return 0
    device, handle, count = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint()
    bus = ctypes.create_string_buffer(32)  # NVML numbers devices in its own way.
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), index) or nvml.nvmlInit_v2():
        return 0
    driver.cuDeviceGetPCIBusId(bus, len(bus), device)
    if not nvml.nvmlDeviceGetHandleByPciBusId_v2(bus, ctypes.byref(handle)):
        nvml.nvmlDeviceGetComputeRunningProcesses_v3(handle, ctypes.byref(count), None)
    nvml.nvmlShutdown()
    return count.value


def warm_up(index: int | None) -> threading.Thread:
    """Start making a device's primary context, which takes longer than importing cuda-python does.

    Without an index this starts the driver, and makes a context only if there is just one device.
    """

    def make_context() -> None:  # Whoever opens the device repeats these calls, and reports what fails.
        count, device = ctypes.c_int(), ctypes.c_int()
        if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
            return
        is_known = index is not None or count.value == 1
        if is_known and not driver.cuDeviceGet(ctypes.byref(device), index or 0):
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), device)

    # Each hardware queue adds to the time that making a context takes. Streams that share one cannot
    # overlap, and a case has the default stream, its own, a neighbour's and perhaps a library's.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "4")
    os.environ.setdefault("CUDA_DEVICE_MAX_COPY_CONNECTIONS", "2")
    driver = library()
    thread = threading.Thread(target=make_context)
    thread.start()
    return thread
