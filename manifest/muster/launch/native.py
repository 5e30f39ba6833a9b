"""A host step as a plain call, which native code can make without Python."""

import struct
from typing import Any

from msgspec import Struct

from muster.devices.context import Kernel, Launch
from muster.errors import Unsupported


class NativeCall(Struct, frozen=True):
    address: int
    #: Each one's type and value. The type "bytes" passes a pointer to its value.
    arguments: tuple[tuple[str, Any], ...]
    returns_status: bool = False


def kernel_call(kernel: Kernel, launch: Launch, parameters: bytes) -> NativeCall:
    if kernel.address is None:
        raise Unsupported("its kernel is not a function that native threads can call")
    pointed_at = (parameters, struct.pack("3I", *launch.grid), struct.pack("3I", *launch.block))
    return NativeCall(kernel.address, tuple(("bytes", data) for data in pointed_at))
