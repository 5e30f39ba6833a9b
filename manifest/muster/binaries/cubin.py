"""NVIDIA's cubins. Each kernel has a section `.nv.info.SYMBOL` of tagged attributes."""

import struct
from collections.abc import Iterator

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from muster.arguments import Parameter
from muster.binaries.metadata import Metadata

_SIZED_VALUE = 4
_PARAMETER = 0x17
_WIDE_PARAMETER = 0x45
#: The bit of a symbol's `st_other` that tells a kernel from a device function.
_ENTRY_POINT = 0x10


def read(elf: ELFFile) -> Metadata:
    # ABI version 8 moved the architecture from the flags' first byte to their second.
    architecture = elf["e_flags"] >> (8 if elf["e_ident"]["EI_ABIVERSION"] >= 8 else 0) & 0xFF
    sections = {section.name: section for section in elf.iter_sections()}
    kernels = {}
    if isinstance(symbols := sections.get(".symtab"), SymbolTableSection):
        table = symbols.data()
        for index, symbol in enumerate(symbols.iter_symbols()):
            other = table[index * symbols["sh_entsize"] + 5]
            if other & _ENTRY_POINT and (info := sections.get(f".nv.info.{symbol.name}")) is not None:
                kernels[symbol.name] = tuple(
                    parameter for _, parameter in sorted(dict(_parameters(info.data())).items())
                )
    return Metadata(f"sm_{architecture}", kernels)


def _parameters(info: bytes) -> Iterator[tuple[int, Parameter]]:
    position = 0
    while position < len(info):
        form, attribute, length = struct.unpack_from("<BBH", info, position)
        position += 4
        if form != _SIZED_VALUE:
            continue
        if attribute in (_PARAMETER, _WIDE_PARAMETER):
            _, ordinal, offset, packed = struct.unpack_from("<IHHI", info, position)
            yield ordinal, Parameter(offset, packed >> 18 if attribute == _PARAMETER else packed & 0xFFFF)
        position += length
