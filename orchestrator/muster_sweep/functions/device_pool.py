"""A GPU's pool. Its native side, allocators/device_pool.cpp, calls this one."""

import ctypes
import threading
from collections import defaultdict
from collections.abc import Callable
from itertools import islice

from msgspec import Struct

from muster import Context, DeviceFault, MusterError, OutOfMemory
from muster_sweep.checks.memory import BAND, GUARD, round_up
from muster_sweep.functions.pool import MOST_SPARE, Pool, stray_write

#: After a call, so many of the newest allocations that it has kept are examined. Others are when freed.
_MOST_EXAMINED = 64
_Take = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
#: Native code keeps these until the process ends.
_callbacks: list[object] = []


class _Block(Struct, frozen=True):
    """An allocation at the end of mapped memory. Its bands of poison reach from `low` to `high`."""

    reservation: int
    mapped: int
    low: int
    pointer: int
    size: int
    high: int
    poison: bytes


class DevicePool(Pool):
    alignment = 256

    def __init__(self, context: Context, limit: int) -> None:
        super().__init__(context, limit, "device_pool")
        self.native.muster_next_freed.restype = ctypes.c_void_p
        _callbacks.append(take := _Take(self._take))
        self.native.muster_connect(take)
        #: Makes the device current in a thread that the function has started, and that may not have used it.
        self.enter_thread: Callable[[], object] = lambda: None
        self._live: dict[int, _Block] = {}
        #: Reservations by their mapped bytes.
        self._spare: dict[int, list[int]] = defaultdict(list)
        self._live_bytes = self._spare_bytes = self._new_bytes = 0
        self._error: MusterError | None = None
        self._lock, self._thread = threading.RLock(), threading.get_ident()

    def _take(self, size: int) -> int | None:
        """Native code calls this, so any error is kept for `settle`."""
        if threading.get_ident() != self._thread:
            self.enter_thread()
        with self._lock:
            try:
                return self._allocate(size)
            except MusterError as error:
                self._error = error if isinstance(error, DeviceFault) else self._error or error
                return None

    def holds(self, address: int) -> bool:
        with self._lock:
            return any(0 <= address - own.pointer < own.size for own in reversed(self._live.values()))

    def settle(self) -> None:
        with self._lock:
            self._recycle()
            self._context.synchronize()
            for block in list(islice(reversed(self._live.values()), _MOST_EXAMINED)):
                self._examine(block)
            error, self._error = self._error, None
        if error:
            raise error

    def _allocate(self, size: int) -> int:
        padded = round_up(max(size, 1), self.alignment)
        margin, band = self._margin, self._band
        needed = round_up(BAND + padded + margin, self._context.page_size)
        # With few sizes, spare memory often fits.
        mapped = round_up(needed, max(1 << needed.bit_length() >> 3, self._context.page_size))
        # Recycling waits for the device, which would hide a race between streams, so it is put off.
        if self._new_bytes >= MOST_SPARE or self._live_bytes + mapped > self._limit:
            self._recycle()
        if self._live_bytes + mapped > self._limit:
            raise self._past_limit()
        reservation = self._mapped(mapped)
        end = reservation + GUARD + mapped - margin
        block = _Block(reservation, mapped, end - padded - BAND, end - padded, size, end + band, self._poison)
        self._context.fill(block.low, block.high - block.low, block.poison)
        self._live[block.pointer] = block
        self._live_bytes += mapped
        self._new_bytes += mapped
        return block.pointer

    def _mapped(self, size: int) -> int:
        if self._spare[size]:
            self._spare_bytes -= size
            return self._spare[size].pop()
        reservation = self._context.reserve(size + 2 * GUARD)
        try:
            self._context.commit(reservation + GUARD, size)
        except OutOfMemory:
            self._context.release(reservation)
            raise
        return reservation

    def _recycle(self) -> None:
        self._new_bytes = 0
        if freed := list(iter(self.native.muster_next_freed, None)):
            self._context.synchronize()  # Work on any stream may still use them.
        for pointer in freed:
            self._examine(block := self._live.pop(pointer))
            self._live_bytes -= block.mapped
            self._keep(block)

    def _keep(self, block: _Block) -> None:
        self._spare[block.mapped].append(block.reservation)
        self._spare_bytes += block.mapped
        while self._spare_bytes > MOST_SPARE:
            largest = max(size for size, reservations in self._spare.items() if reservations)
            self._context.release(self._spare[largest].pop())
            self._spare_bytes -= largest

    def _examine(self, block: _Block) -> None:
        """Note a write to the bands, and poison them again."""
        end, period = block.pointer + block.size, len(block.poison)
        for start, size in ((end, block.high - end), (block.low, BAND)):
            expected = (block.poison * (size // period + 2))[start % period :][:size]
            if size and (found := self._context.read(start, size)) != expected:
                self._context.write(start, expected)
                changed = [start + index for index in range(size) if found[index] != expected[index]]
                distance = changed[-1] - end + 1 if start == end else block.pointer - changed[0]
                self._error = self._error or stray_write(start == end, distance, block.size)
