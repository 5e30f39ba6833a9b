"""Calling the CUDA driver, and finding its devices."""

from typing import Any

from cuda.bindings import driver as cu

import muster

#: After these errors a context stays dead: 214 and 220 are memory and link faults, 700 to 721 kernel faults.
_FATAL = {214, 220, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721, 999}


def failure(status: Any, otherwise: type[muster.MusterError]) -> muster.MusterError:
    message = f"{status.name} ({(cu.cuGetErrorString(status)[1] or b'').decode()})"
    return muster.DeviceFault(message) if int(status) in _FATAL else otherwise(message)


def check(result: tuple[Any, ...], otherwise: type[muster.MusterError] = muster.DeviceFault) -> Any:
    """What a driver call returns after its status."""
    if result[0]:
        raise failure(result[0], otherwise)
    return result[1] if len(result) == 2 else result[1:]


def find_devices(backend: str) -> list[muster.Device]:
    try:
        (status,) = cu.cuInit(0)
    except Exception:  # cuda-python's error for a missing libcuda differs between its releases.
        raise muster.Unavailable("no NVIDIA driver is installed (libcuda.so.1 was not found)") from None
    if status:
        raise muster.Unavailable(
            f"the NVIDIA driver has no usable GPU: {failure(status, muster.Unavailable)}"
        )
    return [_describe(backend, index) for index in range(check(cu.cuDeviceGetCount()))]


def _describe(backend: str, index: int) -> muster.Device:
    device = check(cu.cuDeviceGet(index))

    def attribute(name: str) -> int:
        return int(
            check(
                cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
            )
        )

    return muster.Device(
        backend,
        index,
        name=check(cu.cuDeviceGetName(256, device)).partition(b"\0")[0].decode(),
        target=f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}",
        sm_count=attribute("MULTIPROCESSOR_COUNT"),
        memory=int(check(cu.cuDeviceTotalMem(device))),
    )
