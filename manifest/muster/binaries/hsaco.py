"""AMD's code objects. Their metadata is one MessagePack note."""

import re

import msgspec
from msgspec import Struct, field

from muster.binaries.elf import Elf
from muster.binaries.metadata import Label, Metadata, Resources
from muster.model.arguments import Parameter

_METADATA_NOTE = (b"AMDGPU", 32)
#: LLVM calls the architecture `amdgcn` or, with the processor's version, such as `amdgpu9.42`. The
#: environment is empty, `unknown` or left out.
_TRIPLE = re.compile(r"amd(?:gcn|gpu)[\w.]*-amd-amdhsa-(?:\w*-)??(gfx.+)")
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
    0x49: "gfx1250",
    0x5A: "gfx1251",
    0x51: "gfx9-generic",
    0x5F: "gfx9-4-generic",
    0x52: "gfx10-1-generic",
    0x53: "gfx10-3-generic",
    0x54: "gfx11-generic",
    0x62: "gfx11-7-generic",
    0x59: "gfx12-generic",
    0x5B: "gfx12-5-generic",
}
#: Where `e_flags` has each feature's two bits, from code object version 4, which is ABI version 2.
_FEATURE_SHIFTS = {"sramecc": 10, "xnack": 8}
_FEATURE_SETTINGS = {2: "-", 3: "+"}


class _Argument(Struct):
    offset: int = field(name=".offset")
    size: int = field(name=".size")
    kind: str = field(name=".value_kind")
    name: str = field(name=".name", default="")


class _Kernel(Struct):
    symbol: str = field(name=".symbol")
    arguments: list[_Argument] = field(name=".args", default_factory=list)
    registers: int | None = field(name=".vgpr_count", default=None)
    scalar_registers: int | None = field(name=".sgpr_count", default=None)
    shared: int = field(name=".group_segment_fixed_size", default=0)
    stack: int = field(name=".private_segment_fixed_size", default=0)
    spills: int | None = field(name=".vgpr_spill_count", default=None)
    scalar_spills: int = field(name=".sgpr_spill_count", default=0)
    max_threads: int | None = field(name=".max_flat_workgroup_size", default=None)
    block: tuple[int, ...] | None = field(name=".reqd_workgroup_size", default=None)


class _Note(Struct):
    kernels: list[_Kernel] = field(name="amdhsa.kernels")
    target: str = field(name="amdhsa.target", default="")


def target_of(triple: str) -> str | None:
    """The target id that follows an AMDGPU triple, if it is one and names a processor."""
    found = _TRIPLE.fullmatch(triple)
    return found[1] if found else None


def read(elf: Elf) -> Metadata:
    notes = [
        msgspec.msgpack.decode(contents, type=_Note)
        for owner, kind, contents in elf.notes()
        if (owner, kind) == _METADATA_NOTE
    ]
    if not notes:
        raise ValueError("it has no AMDGPU metadata note")
    metadata = Metadata(target_of(notes[0].target) or _target_in_header(elf), {}, {}, {})
    for kernel in (kernel for note in notes for kernel in note.kernels):
        symbol = kernel.symbol.removesuffix(".kd")
        visible = [argument for argument in kernel.arguments if not argument.kind.startswith("hidden_")]
        metadata.kernels[symbol] = tuple(Parameter(a.offset, a.size) for a in visible)
        metadata.labels[symbol] = tuple(Label(a.name, a.kind == "global_buffer") for a in visible)
        metadata.resources[symbol] = Resources(
            registers=kernel.registers,
            scalar_registers=kernel.scalar_registers,
            shared=kernel.shared,
            stack=kernel.stack,
            spills=None if kernel.spills is None else kernel.spills + kernel.scalar_spills,
            max_threads=kernel.max_threads or None,
            block=kernel.block if kernel.block and all(kernel.block) else None,
        )
    return metadata


def _target_in_header(elf: Elf) -> str:
    flags = elf.flags
    target = _MACHINES.get(flags & 0xFF, f"gfx-unknown-{flags & 0xFF:#x}")
    if elf.abi_version >= 2:
        for feature, shift in _FEATURE_SHIFTS.items():
            if setting := _FEATURE_SETTINGS.get(flags >> shift & 3):
                target += f":{feature}{setting}"
    return target
