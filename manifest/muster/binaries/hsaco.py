"""AMD's code objects. Their metadata is one MessagePack note."""

import msgspec
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import NoteSection
from msgspec import Struct, field

from muster.arguments import Parameter
from muster.binaries.metadata import Metadata

_METADATA_NOTE = ("AMDGPU", "32")
#: The low byte of `e_flags`, for the many files whose note names no target.
_MACHINES = {
    0x2C: "gfx900",
    0x2F: "gfx906",
    0x30: "gfx908",
    0x3F: "gfx90a",
    0x40: "gfx940",
    0x4B: "gfx941",
    0x4C: "gfx942",
    0x4F: "gfx950",
    0x36: "gfx1030",
    0x41: "gfx1100",
    0x46: "gfx1101",
    0x47: "gfx1102",
    0x43: "gfx1150",
    0x4A: "gfx1151",
    0x48: "gfx1200",
    0x4E: "gfx1201",
}
#: Where `e_flags` has each feature's two bits, from code object version 4, which is ABI version 2.
_FEATURE_SHIFTS = {"sramecc": 10, "xnack": 8}
_FEATURE_SETTINGS = {2: "-", 3: "+"}


class _Argument(Struct):
    offset: int = field(name=".offset")
    size: int = field(name=".size")
    kind: str = field(name=".value_kind")


class _Kernel(Struct):
    symbol: str = field(name=".symbol")
    arguments: list[_Argument] = field(name=".args", default_factory=list)


class _Note(Struct):
    kernels: list[_Kernel] = field(name="amdhsa.kernels")
    target: str = field(name="amdhsa.target", default="")


def read(elf: ELFFile) -> Metadata:
    sections = [section for section in elf.iter_sections() if isinstance(section, NoteSection)]
    notes = [
        msgspec.msgpack.decode(raw["n_descdata"], type=_Note)
        for section in sections
        for raw in section.iter_notes()
        if (raw["n_name"], str(raw["n_type"])) == _METADATA_NOTE
    ]
    if not notes:
        raise ValueError("it has no AMDGPU metadata note")
    target = notes[0].target.partition("--")[2] or _target_in_header(elf)
    kernels = {
        kernel.symbol.removesuffix(".kd"): tuple(
            Parameter(a.offset, a.size) for a in kernel.arguments if not a.kind.startswith("hidden_")
        )
        for note in notes
        for kernel in note.kernels
    }
    return Metadata(target, kernels)


def _target_in_header(elf: ELFFile) -> str:
    flags = elf["e_flags"]
    target = _MACHINES.get(flags & 0xFF, f"gfx-unknown-{flags & 0xFF:#x}")
    if elf["e_ident"]["EI_ABIVERSION"] >= 2:
        for feature, shift in _FEATURE_SHIFTS.items():
            if setting := _FEATURE_SETTINGS.get(flags >> shift & 3):
                target += f":{feature}{setting}"
    return target
