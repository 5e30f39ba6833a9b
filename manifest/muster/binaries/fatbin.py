"""NVIDIA's fatbins, which hold cubins and PTX for several targets."""

import struct
from collections.abc import Iterator

from msgspec import Struct

from muster.binaries.compression import check_size, expand

MAGIC = b"\x50\xed\x55\xba"

_HEADER = struct.Struct("<6xHQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_KINDS = {1: "PTX", 2: "cubin"}
# An entry's flags.
_METHODS = {0x2000: "lz4", 0x8000: "zstd"}
_SUFFIXES = {0x100000: "a", 0x200000: "f"}


class Entry(Struct, frozen=True):
    kind: str
    target: str
    payload: memoryview
    method: str
    plain_size: int

    def contents(self) -> bytes:
        """Raises ValueError."""
        payload = bytes(self.payload)
        return expand(self.method, payload, self.plain_size) if self.method else payload


def split(section: bytes) -> Iterator[memoryview]:
    """The fatbins that a linker has put one after another. Raises ValueError or struct.error."""
    start = section.find(MAGIC)
    while start >= 0:
        header_size, size = _HEADER.unpack_from(section, start)
        if header_size < _HEADER.size:
            raise ValueError("a fatbin's size is impossible")
        yield memoryview(section)[start : (end := start + header_size + size)]
        start = section.find(MAGIC, end)


def entries(data: bytes | memoryview) -> Iterator[Entry]:
    """Raises ValueError or struct.error."""
    position, size = _HEADER.unpack_from(data)
    if (end := position + size) > len(data):
        raise ValueError(f"it has {len(data):,} of {end:,} bytes")
    expanded = 0
    while position < end:
        code, header_size, size, packed_size, architecture, flags, plain_size = _ENTRY.unpack_from(
            data, position
        )
        start = position + header_size
        if header_size < _ENTRY.size or (position := start + size) > end:
            raise ValueError("a member's size is impossible")
        kind = _KINDS.get(code, "intermediate code")
        method = next((name for flag, name in _METHODS.items() if flags & flag), "")
        check_size(expanded := expanded + plain_size * bool(method))
        suffix = next((letter for flag, letter in _SUFFIXES.items() if flags & flag), "")
        target = f"{'sm' if kind == 'cubin' else 'compute'}_{architecture}{suffix}"
        payload = memoryview(data)[start : start + packed_size if method else position]
        yield Entry(kind, target, payload, method, plain_size)
