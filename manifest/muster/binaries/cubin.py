"""NVIDIA's cubins. Each kernel has a section `.nv.info.SYMBOL` of tagged attributes."""

import math
import struct
from collections.abc import Iterator

from muster.binaries.elf import Elf
from muster.binaries.metadata import Metadata, Resources
from muster.model.arguments import Parameter

_SIZED_VALUE = 4
# A kernel's own attributes.
_MAX_THREADS = 0x05
_BLOCK = 0x10
_PARAMETER = 0x17
_CLUSTER = 0x3D
_WIDE_PARAMETER = 0x45
_ANNOTATIONS = 0x55
# Attributes in `.nv.info`, each of which names a symbol.
_FRAME_SIZE = 0x11
_REGISTERS = 0x2F
#: In `.nv.compat`: the code is for one architecture alone.
_SPECIFIC = 0x09
_SPILL_ANNOTATION = 1
#: The bit of a symbol's `st_other` that is set for a kernel, and clear for a device function.
_ENTRY_POINT = 0x10
#: From sm_90, a kernel's shared section starts with this many bytes that belong to the system.
_RESERVED_SHARED = 1024


def read(elf: Elf) -> Metadata:
    # ABI version 8 moved the architecture from the flags' first byte to their second.
    shift, specific_flag = (8, 0x8) if elf.abi_version >= 8 else (0, 0x800)
    architecture = elf.flags >> shift & 0xFF
    is_specific = elf.flags & specific_flag or (_SPECIFIC, b"\1\0") in _attributes(elf, ".nv.compat")
    totals = {
        (attribute, symbol): total
        for attribute, value in _attributes(elf, ".nv.info")
        if attribute in (_FRAME_SIZE, _REGISTERS)
        for symbol, total in struct.iter_unpack("<II", value)
    }
    kernels, resources = {}, {}
    for index, symbol in enumerate(elf.symbols(".symtab")):
        if not symbol.other & _ENTRY_POINT or f".nv.info.{symbol.name}" not in elf.sections:
            continue
        attributes = list(_attributes(elf, f".nv.info.{symbol.name}"))
        kernels[symbol.name] = _parameters(attributes)
        shapes = {a: struct.unpack("<3I", v) for a, v in attributes if a in (_MAX_THREADS, _BLOCK, _CLUSTER)}
        shared = section.size if (section := elf.sections.get(f".nv.shared.{symbol.name}")) else 0
        stack = totals.get((_FRAME_SIZE, index), 0)
        resources[symbol.name] = Resources(
            registers=totals.get((_REGISTERS, index)),
            shared=max(shared - _RESERVED_SHARED * (architecture >= 90), 0),
            stack=stack,
            spills=_spills(attributes) or (None if stack else 0),  # Older compilers annotate nothing.
            max_threads=math.prod(shapes[_MAX_THREADS]) if _MAX_THREADS in shapes else None,
            block=shapes.get(_BLOCK),
            cluster=shapes.get(_CLUSTER),
        )
    suffix = "a" if is_specific and architecture >= 90 else ""
    return Metadata(f"sm_{architecture}{suffix}", kernels, resources, {})


def _attributes(elf: Elf, section: str) -> Iterator[tuple[int, bytes]]:
    data, position = elf.read(elf.sections.get(section)), 0
    while position < len(data):
        form, attribute, length = struct.unpack_from("<BBH", data, position)
        start, position = (
            (position + 4, position + 4 + length) if form == _SIZED_VALUE else (position + 2, position + 4)
        )
        yield attribute, data[start:position]


def _parameters(attributes: list[tuple[int, bytes]]) -> tuple[Parameter, ...]:
    found = {}
    for attribute, value in attributes:
        if attribute in (_PARAMETER, _WIDE_PARAMETER):
            ordinal, offset, packed = struct.unpack_from("<4xHHI", value)
            found[ordinal] = Parameter(offset, packed >> 18 if attribute == _PARAMETER else packed & 0xFFFF)
    return tuple(found[ordinal] for ordinal in sorted(found))


def _spills(attributes: list[tuple[int, bytes]]) -> int:
    annotations = (value for attribute, value in attributes if attribute == _ANNOTATIONS)
    # A spill's annotation is its kind, and then an instruction's offset, which is never 1.
    words = (word for value in annotations for (word,) in struct.iter_unpack("<I", value))
    return sum(word == _SPILL_ANNOTATION for word in words)
