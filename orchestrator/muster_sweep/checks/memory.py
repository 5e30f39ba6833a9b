"""Arenas: device memory between unmapped addresses, and where in them a buffer is put."""

import ctypes
import mmap

from msgspec import Struct

from muster import Context, OutOfMemory

#: Unmapped addresses on each side of an arena, so that a stray access never reaches another one.
GUARD = 64 << 20
#: Bytes beside a buffer that hold poison and are checked after each launch.
BAND = 256
#: Mapped bytes, and checked ones, beside a buffer that is not fenced.
_MARGIN = 8 << 20
_WIDE_BAND = 64 << 10
_WORD = 16
#: An arena grows to four times what it must hold, but by no more than this beyond it.
_MOST_SPARE = 64 << 20
_MOST_FAR = 64 << 20
_4_GIB = 1 << 32


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


class Window(Struct, frozen=True):
    """A buffer with the bytes around it that are checked.

    With a huge stride only the bytes near each line or plane exist: after every `span` of the window's
    bytes comes a `gap` that `size` does not count.
    """

    address: int
    size: int
    #: Bytes before the buffer's first element.
    lead: int
    span: int
    gap: int = 0

    @property
    def pointer(self) -> int:
        return self.address + self.lead

    def segments(self) -> list[tuple[int, int]]:
        """The address of each run of `span` bytes, and its offset in the window."""
        return [
            (self.address + i * (self.span + self.gap), i * self.span) for i in range(self.size // self.span)
        ]


class Arena:
    """Memory that is reused from case to case, and grows when one needs more."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._reservation = 0
        self._start = self._end = 0

    def hold(self, size: int) -> int:
        """The start of at least `size` bytes. Earlier contents are lost if the arena has to grow."""
        if size > self._end - self._start or not self._end:
            size = round_up(max(size + min(3 * size, _MOST_SPARE), 1 << 20), self._context.page_size)
            start = self._reserve(size + 2 * GUARD) + GUARD
            self._context.commit(start, size)
            self._start, self._end = start, start + size
        return self._start

    def free(self) -> None:
        if self._reservation:
            self._context.release(self._reservation)
            self._reservation = self._start = self._end = 0

    def _reserve(self, size: int) -> int:
        self.free()
        self._reservation = self._context.reserve(round_up(size, self._context.page_size))
        return self._reservation

    def place(self, size: int, align: int, place: str, is_fenced: bool) -> Window:
        """Put a buffer against one of the arena's ends, as closely as its alignment allows."""
        if place == "straddle":
            return self._straddle(size, align)
        margin, band = (0, BAND) if is_fenced else (_MARGIN, _WIDE_BAND)
        self.hold(size + 2 * (margin + BAND + align))
        if place == "end":
            pointer = (self._end - margin - size) // align * align
        else:  # A skewed pointer is an odd multiple of its alignment.
            pointer = self._start + margin + (round_up(BAND, align) | align if place == "skew" else 0)
        return _window(pointer, size, band, self._start, self._end)

    def _straddle(self, size: int, align: int) -> Window:
        page = self._context.page_size
        reach = round_up(size + BAND + align, page)
        boundary = round_up(self._reserve(_4_GIB + 2 * (reach + GUARD)) + reach + GUARD, _4_GIB)
        self._context.commit(boundary - reach, 2 * reach)
        return _window(boundary - round_up(size // 2, align), size, BAND, boundary - reach, boundary + reach)

    def place_apart(self, count: int, size: int, step: int) -> Window:
        """Put `count` runs of `size` bytes `step` bytes apart, and map only the pages that they touch."""
        page = self._context.page_size
        span = round_up(size + 2 * BAND, _WORD)
        # An offset that wraps at 32 bits lands up to one whole extent below the buffer.
        extent = round_up(count * step, page)
        first = self._reserve(2 * (extent + GUARD) + page) + extent + GUARD + 4096 - BAND
        window = Window(first, count * span, BAND, span, step - span)
        for address, _ in window.segments():
            start = address // page * page
            self._context.commit(start, round_up(address + span, page) - start)
        return window


class FarArena(Arena):
    """An arena in the host's memory, which a GPU reads slowly. It has no fences, and is never given back."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._mappings: list[mmap.mmap] = []

    def hold(self, size: int) -> int:
        if size > self._end - self._start or not self._end:
            size = round_up(max(2 * size, 1 << 20), _WIDE_BAND)
            self._mappings.append(memory := mmap.mmap(-1, size + 2 * _WIDE_BAND))
            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            self._start = self._context.share(address, len(memory)) + _WIDE_BAND
            self._end = self._start + size
        return self._start

    def place(self, size: int, align: int, place: str, is_fenced: bool) -> Window:
        if size > _MOST_FAR:
            raise OutOfMemory(f"a buffer in the host's memory is past the limit of {_MOST_FAR >> 20} MiB")
        return super().place(size, align, "end" if place == "straddle" else place, is_fenced=True)


def _window(pointer: int, size: int, band: int, start: int, end: int) -> Window:
    address = max((pointer - band) // _WORD * _WORD, start)
    total = min(round_up(pointer + size + band, _WORD), end) - address
    return Window(address, total, pointer - address, total)
