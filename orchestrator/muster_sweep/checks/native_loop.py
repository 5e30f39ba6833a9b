"""Repeating host calls in the device checker's own loop, so that two threads really overlap tiny launches."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

from muster import Kernel, LaunchError, Unsupported
from muster.launch.native import NativeCall
from muster_sweep.checks import device_interface as interface
from muster_sweep.checks.c_structs import Packed, array_of, pack
from muster_sweep.checks.grids import ONE_THREAD

_REAL_CODES = {"f32": "<f4x", "f64": "<d"}


class NativeLoop:
    """Calling it makes the calls in turn, again and again. Python's lock is free meanwhile."""

    def __init__(self, kernel: Kernel, calls: Sequence[NativeCall], repeats: int) -> None:
        self._kernel, self._status = kernel, ctypes.c_int()
        self._held: list[Any] = []
        described = self._hold(b"".join(map(self._described, calls)))
        status = ctypes.addressof(self._status)
        self._params = pack(
            interface.LoopParams(calls=described, count=len(calls), repeats=repeats, status=status)
        )

    def _hold(self, data: bytes) -> int:
        self._held.append(ctypes.create_string_buffer(data, len(data)))
        return ctypes.addressof(self._held[-1])

    def _described(self, call: NativeCall) -> Packed[interface.DeviceCall]:
        integers: list[Any] = []
        reals: list[Any] = []
        for kind, value in call.arguments:
            if kind in _REAL_CODES:
                reals.append(struct.pack(_REAL_CODES[kind], value))
            else:
                integers.append(
                    struct.pack("<Q", self._hold(value) if kind == "bytes" else int(value) % 2**64)
                )
        if len(integers) > interface.MAX_INTEGERS or len(reals) > interface.MAX_REALS:
            raise Unsupported("native threads cannot pass so many arguments")
        described = interface.DeviceCall(
            function=call.address,
            returns_status=call.returns_status,
            integers=array_of(integers),
            reals=array_of(reals),
        )
        return pack(described)

    def __call__(self) -> None:
        self._kernel.launch(ONE_THREAD, self._params, 0)
        if self._status.value:
            raise LaunchError(f"it returned {self._status.value} while another thread was calling it")
