"""Reading GPU binaries' metadata, with no GPU and without running them."""

import re
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path

from muster.binaries import bundle, cubin, elf, fatbin, hsaco
from muster.binaries.compression import MAX_BYTES
from muster.binaries.metadata import Foreign, Member, Metadata, reading
from muster.errors import MusterError
from muster.files.documents import read_bytes

_READERS = {elf.CUDA: cubin.read, elf.AMDGPU: hsaco.read}
_PTX_TARGET = re.compile(rb"^[ \t]*\.version[ \t]+[\d.]+\s+\.target[ \t]+sm_(\d+[af]?)", re.MULTILINE)


def read_metadata(path: Path) -> Metadata:
    """The target and kernels of a cubin or an hsaco."""
    return parse_metadata(read_bytes(path, MAX_BYTES), str(path))


def parse_metadata(data: bytes, path: str) -> Metadata:
    """The metadata in the bytes of a cubin or an hsaco. `path` names them in errors. Raises MusterError."""
    if not data.startswith(elf.MAGIC):
        raise MusterError(f"{path} is not a cubin or an hsaco: it is not an ELF file")
    with reading(path):
        image = elf.Elf(data)
        if image.machine not in _READERS:
            raise MusterError(f"{path} is not a cubin or an hsaco: it holds code for a CPU")
        return _READERS[image.machine](image)


def read_members(path: Path) -> list[Member]:
    """The code in a cubin, hsaco, fatbin, offload bundle or PTX file. Members are read when asked for."""
    if not path.is_file():
        raise MusterError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    data = read_bytes(path, MAX_BYTES)
    if data.startswith(elf.MAGIC):
        metadata = parse_metadata(data, str(path))
        kind = "cubin" if metadata.target.startswith("sm_") else "hsaco"
        return [Member(kind, metadata.target, lambda: metadata)]
    if bundle.is_bundle(data):
        return [
            Member("hsaco", target, cache(partial(parse_metadata, code, f"the {target} member of {path}")))
            for target, code in bundle.parse(data, str(path)).items()
        ]
    if data.startswith(fatbin.MAGIC):
        with reading(path):
            return fatbin_members(fatbin.entries(data), path)
    if found := _PTX_TARGET.search(data):
        return [Member("PTX", f"compute_{found[1].decode()}", None)]
    start = f"it starts with {data[:24]!r}" if data else "it is empty"
    raise Foreign(f"{path} is not a cubin, fatbin, hsaco, offload bundle or PTX file: {start}")


def fatbin_members(entries: Iterable[fatbin.Entry], path: Path) -> list[Member]:
    return [
        Member(e.kind, e.target, cache(partial(_read_entry, e, path)) if e.kind == "cubin" else None)
        for e in entries
    ]


def _read_entry(entry: fatbin.Entry, path: Path) -> Metadata:
    name = f"the {entry.target} member of {path}"
    with reading(name):
        return parse_metadata(entry.contents(), name)
