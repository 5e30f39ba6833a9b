"""The few tables of a 64-bit ELF file that Muster reads.

A sweep reads every binary before it starts, and a general ELF library takes milliseconds for each.
"""

import mmap
import struct
from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

MAGIC = b"\x7fELF"
CUDA, AMDGPU = 190, 224

_LITTLE_ENDIAN_64 = b"\x02\x01"
_HEADER = struct.Struct("<8xB7xHH12xQQI2xHHHHH")
_SECTION = struct.Struct("<IIQQQQI20x")
_SYMBOL = struct.Struct("<IBBHQQ")
_NOTE, _DYNAMIC, NO_BITS = 7, 6, 8
#: Tags of the dynamic section whose values are text.
NEEDED, SONAME, RPATH, RUNPATH = 1, 14, 15, 29
_IN_FIRST_SECTION = 0xFFFF
#: A sound file is read about once. This bounds the work on one whose entries overlap.
_REREADS = 16

Bytes = bytes | mmap.mmap


class Section(Struct, frozen=True):
    name_offset: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class Symbol(Struct, frozen=True):
    name: str
    #: The binding in the upper four bits, and the type in the lower.
    info: int
    other: int
    #: 0 if another file defines the symbol.
    section: int
    address: int
    size: int


class Elf:
    """Raises ValueError, LookupError or struct.error where the file is damaged."""

    def __init__(self, data: Bytes) -> None:
        self._data = data
        self._allowance = _REREADS * len(data)
        header: tuple[int, ...] = _HEADER.unpack_from(data)
        self.abi_version, self.kind, self.machine, segments_at, sections_at, self.flags = header[:6]
        segment_size, segment_count, _, count, names = header[6:]
        if data[4:6] != _LITTLE_ENDIAN_64:
            raise ValueError("it is not a 64-bit, little-endian ELF file")
        self._bytes(segments_at, segment_size * segment_count)
        if sections_at:  # The first section holds the numbers that are too large for the header.
            first = Section(*_SECTION.unpack(self._bytes(sections_at, _SECTION.size)))
            count, names = count or first.size, first.link if names == _IN_FIRST_SECTION else names
        table = self._bytes(sections_at, count * _SECTION.size)
        self._table = [Section(*entry) for entry in _SECTION.iter_unpack(table)]
        self._names = self.read(self._table[names]) if self._table else b""

    @cached_property
    def sections(self) -> dict[str, Section]:
        return {self._string(self._names, section.name_offset): section for section in self._table}

    def _bytes(self, offset: int, size: int) -> bytes:
        if offset + size > len(self._data):
            raise ValueError(f"it has {len(self._data):,} of at least {offset + size:,} bytes")
        self._spend(size)
        return self._data[offset : offset + size]

    def _string(self, strings: bytes, offset: int) -> str:
        if (end := strings.find(0, offset)) < 0:
            raise ValueError("a name lies outside its table")
        self._spend(end - offset)
        return strings[offset:end].decode(errors="replace")

    def _spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise ValueError("its tables point at the same bytes again and again")

    def read(self, section: Section | None) -> bytes:
        return self._bytes(section.offset, section.size) if section else b""

    def symbols(self, table: str) -> list[Symbol]:
        if not (section := self.sections.get(table)):
            return []
        strings, entries = self.read(self._table[section.link]), _SYMBOL.iter_unpack(self.read(section))
        return [Symbol(self._string(strings, name), *rest) for name, *rest in entries]

    def section_of(self, symbol: Symbol) -> Section | None:
        return self._table[symbol.section] if 0 < symbol.section < len(self._table) else None

    def contents(self, symbol: Symbol) -> bytes:
        section = self._table[symbol.section]
        return self._bytes(section.offset + symbol.address - section.address, symbol.size)

    def dynamic(self, *tags: int) -> Iterator[str]:
        """The values of the dynamic section's entries that have one of these tags."""
        for section in self._table:
            if section.kind == _DYNAMIC:
                strings = self.read(self._table[section.link])
                entries = struct.iter_unpack("<QQ", self.read(section))
                yield from (self._string(strings, value) for tag, value in entries if tag in tags)

    def notes(self) -> Iterator[tuple[bytes, int, bytes]]:
        """Each note's owner, type and contents."""
        for section in self._table:
            data, position = self.read(section) if section.kind == _NOTE else b"", 0
            while position + 12 <= len(data):
                owner_size, size, kind = struct.unpack_from("<III", data, position)
                start = position + 12 + owner_size + -owner_size % 4
                yield data[position + 12 : start].rstrip(b"\0"), kind, data[start : start + size]
                position = start + size + -size % 4
