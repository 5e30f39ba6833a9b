"""The host's pool, which allocators/host_pool.cpp keeps."""

import ctypes
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from muster import Context, OutOfMemory
from muster_sweep.checks.memory import BAND, GUARD
from muster_sweep.functions.pool import MOST_SPARE, Pool, stray_write

_SETTINGS, _FAULT = struct.Struct("7Q8s"), struct.Struct("3Q")
_Fault = IntEnum("_Fault", "write_past write_before past_limit no_memory")


class HostPool(Pool):
    alignment = 64

    def __init__(self, context: Context, limit: int) -> None:
        super().__init__(context, limit, "host_pool")
        self.native.muster_holds.restype = ctypes.c_bool

    def configure(self, poison: bytes, is_fenced: bool) -> None:
        super().configure(poison, is_fenced)
        sizes = GUARD, BAND, self._margin, self._band, self.alignment, self._limit, MOST_SPARE
        self.native.muster_configure(_SETTINGS.pack(*sizes, poison * 2))

    def holds(self, address: int) -> bool:
        return bool(self.native.muster_holds(ctypes.c_void_p(address)))

    def settle(self) -> None:
        self._context.synchronize()
        self.native.muster_settle(fault := ctypes.create_string_buffer(_FAULT.size))
        kind, distance, size = _FAULT.unpack(fault)
        if kind == _Fault.past_limit:
            raise self._past_limit()
        if kind == _Fault.no_memory:
            raise OutOfMemory(f"cannot map an array of {size:,} bytes that it allocates")
        if kind:
            raise stray_write(kind == _Fault.write_past, distance, size)

    @contextmanager
    def guarding(self) -> Iterator[None]:
        self.native.muster_guard(True)
        try:
            yield
        finally:
            self.native.muster_guard(False)
