"""Telling whether a kernel's host code has corrupted its process's heap."""

import ctypes
from pathlib import Path

#: A chunk of glibc's heap starts with two words, the second of which is its size and three flags.
_LEAST_CHUNK_WORDS = 4
_NOT_IN_MAIN_HEAP = 0b1110
#: The place of start_brk in /proc/self/stat, after the program's name.
_HEAP_START_FIELD = 44
_ANY_MEMORY = ctypes.c_char * (1 << 44)

_sbrk = ctypes.CDLL(None).sbrk
_sbrk.restype, _sbrk.argtypes = ctypes.c_size_t, [ctypes.c_ssize_t]


class Heap:
    """The main heap of glibc's malloc. A write past an allocation breaks the chain of its chunks' sizes."""

    def __init__(self) -> None:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        self._start = -(-int(fields[_HEAP_START_FIELD]) // 16) * 16
        #: False under another allocator.
        self._is_chained = bool(self._start) and self._first_break() is None

    def is_corrupted(self) -> bool:
        """Another thread may be changing it, so a break counts only if it is found twice."""
        return (
            self._is_chained and (place := self._first_break()) is not None and place == self._first_break()
        )

    def _first_break(self) -> int | None:
        # The view is made first, since making it may move the heap's end.
        words = memoryview(_ANY_MEMORY.from_address(self._start)).cast("B").cast("Q")
        place, count = 0, (_sbrk(0) - self._start) // 8
        while place + _LEAST_CHUNK_WORDS <= count:
            size = words[place + 1]
            if size & _NOT_IN_MAIN_HEAP or not _LEAST_CHUNK_WORDS <= size >> 3 <= count - place:
                return place
            place += size >> 3
        return None
