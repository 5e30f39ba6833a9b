"""Calling the HIP runtime, and finding its devices."""

import os
import re
from pathlib import Path
from typing import Any

from hip import hip
from rocm.bindings.util import paths

import muster

#: After these errors a device stays dead. Most releases of ROCm abort the process instead of returning one.
_FATAL = {"hipErrorECCNotCorrectable", "hipErrorIllegalAddress", "hipErrorLaunchTimeOut", "hipErrorAssert"}
_DRIVER_NODE = "/dev/kfd"


def failure(status: Any, otherwise: type[muster.MusterError]) -> muster.MusterError:
    hip.hipGetLastError()  # Or a library step that asks for the last error would take this one for its own.
    message = f"{status.name} ({hip.hipGetErrorString(status)[1]})"
    return muster.DeviceFault(message) if status.name in _FATAL else otherwise(message)


def check(result: tuple[Any, ...], otherwise: type[muster.MusterError] = muster.DeviceFault) -> Any:
    """What a call into the bindings returns after its status. A failure that is not fatal is `otherwise`."""
    if result[0]:
        raise failure(result[0], otherwise)
    return result[1] if len(result) == 2 else result[1:]


def loaded_runtimes() -> list[str]:
    """The copies of libamdhip64 in this process."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    return list(dict.fromkeys(re.findall(r" (/.*/libamdhip64[^/\s]*)$", maps, re.MULTILINE)))


def _adopt_loaded_runtime() -> None:
    """PyTorch's wheels bring their own runtime, and a second would know none of its streams or memory.

    hip-python asks for its library's path once, at its first call, and has no setting for it.
    """
    if loaded := loaded_runtimes():
        search, paths.get_library_path = paths.get_library_path, lambda _: os.fsencode(loaded[0])
        try:
            hip.has_symbol("hipGetDeviceCount")
        finally:
            paths.get_library_path = search


def find_devices(backend: str) -> list[muster.Device]:
    """The runtime itself applies HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES."""
    _adopt_loaded_runtime()
    try:
        status, count = hip.hipGetDeviceCount()
    except RuntimeError as error:
        cause = str(error).rpartition(": b")[2].strip("'\"")  # hip-python quotes the loader's words as bytes.
        raise muster.Unavailable(f"ROCm is not installed, or ROCM_PATH is wrong ({cause})") from None
    if status:
        raise muster.Unavailable(f"ROCm is installed, but finds no AMD GPU: {_why_no_gpu(status)}")
    return [_describe(backend, index) for index in range(count)]


def _why_no_gpu(status: Any) -> str:
    if not os.access(_DRIVER_NODE, os.F_OK):
        return f"there is no {_DRIVER_NODE}, which the amdgpu driver provides"
    if not os.access(_DRIVER_NODE, os.R_OK | os.W_OK):
        return f"this user may not open {_DRIVER_NODE}; join the group that owns it"
    return str(status.name)


def _describe(backend: str, index: int) -> muster.Device:
    properties = check(hip.hipGetDeviceProperties(index))
    version = check(hip.hipRuntimeGetVersion())
    return muster.Device(
        backend,
        index,
        name=properties.name,
        target=properties.gcnArchName,
        sm_count=properties.multiProcessorCount,
        memory=properties.totalGlobalMem,
        driver=f"HIP {version // 10**7}.{version // 10**5 % 100}.{version % 10**5}",
        l2_size=properties.l2CacheSize,
    )
