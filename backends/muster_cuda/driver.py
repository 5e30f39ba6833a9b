"""Calling the CUDA driver."""

from typing import Any

from cuda.bindings import driver as cu

import muster

#: After these errors a context stays dead. 214, 220 and 226 are memory and link faults, and 700 to 721 kernel
#: faults. With 810 the MPS server has ended this client, and with 911 an external device has failed.
_FATAL = {214, 220, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911, 999}


def failure(status: Any, otherwise: type[muster.MusterError]) -> muster.MusterError:
    message = f"{status.name} ({(cu.cuGetErrorString(status)[1] or b'').decode()})"
    return muster.DeviceFault(message) if int(status) in _FATAL else otherwise(message)


def check(result: tuple[Any, ...], otherwise: type[muster.MusterError] = muster.DeviceFault) -> Any:
    """What a call into the bindings returns after its status. A failure that is not fatal is `otherwise`."""
    if result[0]:
        raise failure(result[0], otherwise)
    return result[1] if len(result) == 2 else result[1:]
