"""The memory that a function allocates. Each allocation is poisoned, and ends at an unmapped page."""

import threading
from collections import defaultdict
from collections.abc import Callable
from itertools import islice

from msgspec import Struct

from muster import Context, DeviceFault, MusterError, OutOfMemory
from muster_sweep.checks.memory import BAND, GUARD, round_up

NAN = b"\xff" * 4
#: Mapped bytes after an allocation that is not fenced, and how many of them are checked.
_MARGIN, _WIDE_BAND = 8 << 20, 64 << 10
#: Freed memory is examined and used again after this many allocations, or this many bytes.
_RECYCLE_COUNT, _RECYCLE_BYTES = 64, 64 << 20
#: The bytes of freed memory that stay mapped.
_MOST_SPARE = 256 << 20
#: After a call, so many of the newest allocations that it has kept are examined. Others are when freed.
_MOST_EXAMINED = 64


class StrayWrite(MusterError):
    """A function wrote beside memory that it had allocated."""


class _Block(Struct, frozen=True):
    """An allocation at the end of mapped memory. Its bands of poison reach from `low` to `high`."""

    reservation: int
    mapped: int
    low: int
    pointer: int
    size: int
    high: int
    poison: bytes


class Pool:
    def __init__(self, context: Context, alignment: int, limit: int) -> None:
        """Libraries rely on the `alignment`, so fewer bytes than that lie between an end and its fence."""
        self._context, self._alignment, self._limit = context, alignment, limit
        #: Each of these returns an address that has been freed, or None if there are no more.
        self.sources: list[Callable[[], int | None]] = []
        self.poison, self.is_fenced = NAN, True
        self._live: dict[int, _Block] = {}
        #: Reservations by their mapped bytes.
        self._spare: dict[int, list[int]] = defaultdict(list)
        self._live_bytes = self._spare_bytes = self._new_count = self._new_bytes = 0
        self._error: MusterError | None = None
        self._lock = threading.RLock()

    def take(self, size: int) -> int | None:
        """An allocation's address. Native code calls this, so any error is kept for `settle`."""
        with self._lock:
            try:
                if self._new_count >= _RECYCLE_COUNT or self._new_bytes + size >= _RECYCLE_BYTES:
                    self._recycle()
                return self._allocate(size)
            except MusterError as error:
                self._error = error if isinstance(error, DeviceFault) else self._error or error
                return None

    def settle(self) -> None:
        """Wait for a call's work. Raises StrayWrite, OutOfMemory or DeviceFault."""
        with self._lock:
            self._recycle()
            for block in list(islice(reversed(self._live.values()), _MOST_EXAMINED)):
                self._examine(block)
            error, self._error = self._error, None
        if error:
            raise error

    def _allocate(self, size: int) -> int:
        padded = round_up(max(size, 1), self._alignment)
        margin, band = (0, 0) if self.is_fenced else (_MARGIN, _WIDE_BAND)
        needed = round_up(BAND + padded + margin, self._context.page_size)
        # With few sizes, spare memory often fits.
        mapped = round_up(needed, max(1 << needed.bit_length() >> 3, self._context.page_size))
        if self._live_bytes + mapped > self._limit:
            raise OutOfMemory(f"it allocates more than this worker's limit of {self._limit / 2**30:,.1f} GiB")
        reservation = self._mapped(mapped)
        end = reservation + GUARD + mapped - margin
        block = _Block(reservation, mapped, end - padded - BAND, end - padded, size, end + band, self.poison)
        self._context.fill(block.low, block.high - block.low, block.poison)
        self._live[block.pointer] = block
        self._live_bytes += mapped
        self._new_count, self._new_bytes = self._new_count + 1, self._new_bytes + mapped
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
        self._context.synchronize()  # Work on any stream may still use what has been freed.
        self._new_count = self._new_bytes = 0
        for source in self.sources:
            while pointer := source():
                self._examine(block := self._live.pop(pointer))
                self._live_bytes -= block.mapped
                self._keep(block)

    def _keep(self, block: _Block) -> None:
        self._spare[block.mapped].append(block.reservation)
        self._spare_bytes += block.mapped
        while self._spare_bytes > _MOST_SPARE:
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
                place = (
                    f"up to {changed[-1] - end + 1:,} byte(s) past the end of"
                    if start == end
                    else f"up to {block.pointer - changed[0]:,} byte(s) before the start of"
                )
                message = f"writes {place} an array of {block.size:,} bytes that it allocated"
                self._error = self._error or StrayWrite(message)
