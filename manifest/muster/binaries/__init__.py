"""Reading GPU binaries' metadata, with no GPU and without running them."""

import io
import struct
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile
from msgspec import DecodeError

from muster.binaries import cubin, hsaco
from muster.binaries.metadata import Metadata
from muster.errors import MusterError

_READERS = {"EM_CUDA": cubin.read, "EM_AMDGPU": hsaco.read}


def read_metadata(path: Path) -> Metadata:
    """The target and kernels of a cubin or an hsaco."""
    return parse_metadata(path.read_bytes(), str(path))


def parse_metadata(data: bytes, path: str) -> Metadata:
    """The same, from a file's bytes or from a member of its bundle."""
    if not data.startswith(b"\x7fELF"):
        raise MusterError(f"{path} is not a cubin or an hsaco: it is not an ELF file")
    try:
        elf = ELFFile(io.BytesIO(data))
        if elf["e_machine"] not in _READERS:
            raise MusterError(
                f"{path} is not a cubin or an hsaco: it holds code for {elf.get_machine_arch()}"
            )
        ends = [
            elf["e_phoff"] + elf["e_phnum"] * elf["e_phentsize"],
            elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"],
        ]
        if max(ends) > len(data):
            raise MusterError(f"{path} is truncated: it has {len(data):,} of at least {max(ends):,} bytes")
        return _READERS[elf["e_machine"]](elf)
    except (
        ELFError,
        ConstructError,
        DecodeError,
        struct.error,
        LookupError,
        ValueError,
        OverflowError,
    ) as error:
        raise MusterError(f"{path} is truncated or damaged: {error}") from None
