"""Showing from a small library's x86-64 code that it hands `getenv` nothing but string literals."""

import re
import struct
from collections.abc import Iterator

from muster.binaries.elf import Elf, Section

_X86_64, _EXECUTABLE = 62, 4
_MOST_CODE_BYTES, _STUB_BYTES, _LOOK_BACK = 256 << 10, 16, 64
_GETENV = ("getenv", "secure_getenv")
_RELOCATION = struct.Struct("<Q4xI8x")
#: `jmp [rip + x]`, and a direct call, jump or conditional jump. Each ends in its 32-bit displacement.
_THROUGH_SLOT = re.compile(rb"(?=(\xff\x25.{4}))", re.DOTALL)
_BRANCH = re.compile(rb"(?=((?:[\xe8\xe9]|\x0f[\x80-\x8f]).{4}))", re.DOTALL)
_LOADS_LITERAL = re.compile(
    rb"""\x48\x8d (?: \x3d (.{4}) | \x05 (.{4}) \x48\x89\xc7 )  # lea rdi, [rip + x], directly or through rax
    (?: \x41? [\x50-\x57] | \x48\x83\xec. | \x48\x81\xec.{4} | \x48\x83\xc4.  # push, and changes of rsp
      | [\x41\x45\x49\x4d] [\x89\x31] [\xc0-\xff]  # mov or xor into r8 to r15
      | [\x44\x48\x4c]? [\x89\x31] (?! [\xc7\xcf\xd7\xdf\xe7\xef\xf7\xff] ) [\xc0-\xff]  # or any but rdi
    )* \Z""",
    re.DOTALL | re.VERBOSE,
)


def are_all_literal(image: Elf) -> bool:
    """False wherever that is not plain to see."""
    sections, literals = image.sections, image.sections.get(".rodata")
    code = {name: own for name, own in sections.items() if own.flags & _EXECUTABLE}
    if image.machine != _X86_64 or not literals or sum(own.size for own in code.values()) > _MOST_CODE_BYTES:
        return False
    symbols = enumerate(image.symbols(".dynsym"))
    readers = {number: own.name for number, own in symbols if own.name.endswith(("getenv", "environ"))}

    def slots(table: str) -> set[int]:
        rows = _RELOCATION.iter_unpack(image.read(sections.get(table)))
        return {address for address, symbol in rows if symbol in readers}

    called = slots(".rela.plt")
    if slots(".rela.dyn") or len(called) != len(readers) or not set(readers.values()) <= set(_GETENV):
        return False
    stubs = {
        code[name].address + start - start % _STUB_BYTES
        for name in code.keys() & {".plt", ".plt.sec"}
        for start in _aimed_at(called, _THROUGH_SLOT, image.read(code[name]), code[name])
    }
    names = [name for own in code.values() for name in _arguments(stubs, image.read(own), own)]
    return bool(names) and all(0 <= name - literals.address < literals.size for name in names)


def _aimed_at(targets: set[int], pattern: re.Pattern[bytes], code: bytes, section: Section) -> Iterator[int]:
    for found in pattern.finditer(code):
        if section.address + found.end(1) + _signed(found[1][-4:]) in targets:
            yield found.start()


def _arguments(stubs: set[int], code: bytes, section: Section) -> Iterator[int]:
    """The address that each call of a stub passes, or -1 if it is computed."""
    for call in _aimed_at(stubs, _BRANCH, code, section):
        found = _LOADS_LITERAL.search(code, max(call - _LOOK_BACK, 0), call)
        group = found.lastindex if found else None
        yield section.address + found.end(group) + _signed(found[group]) if found and group else -1


def _signed(displacement: bytes) -> int:
    return int.from_bytes(displacement, "little", signed=True)
