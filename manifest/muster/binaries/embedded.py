"""GPU code that nvcc or hipcc has embedded in a file for the host, with a container for each source."""

from functools import cache, partial
from pathlib import Path

from muster.binaries import bundle, elf, fatbin, fatbin_members, parse_metadata
from muster.binaries.compression import MAX_BYTES, check_size
from muster.binaries.library import opened
from muster.binaries.metadata import Member, TooLarge

#: Each container is held to the limit for a file. Together they may pass it, up to this ratio of compression.
_BEST_RATIO = 100


def is_for_host(path: Path) -> bool:
    """Whether a file is an ELF file, but neither a cubin nor an hsaco."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(20)
    return start.startswith(elf.MAGIC) and int.from_bytes(start[18:], "little") not in (elf.CUDA, elf.AMDGPU)


def read_embedded(path: Path) -> list[Member]:
    """Members are read when asked for. Raises MusterError."""
    with opened(path) as image:
        nvidia, amd = (_section(image, name) for name in (".nv_fatbin", ".hip_fatbin"))
        entries = [entry for container in fatbin.split(nvidia) for entry in fatbin.entries(container)]
        bundles = list(bundle.split(amd))
        expanded = sum(e.plain_size for e in entries if e.method) + sum(map(bundle.plain_size, bundles))
        if expanded > max(MAX_BYTES, _BEST_RATIO * (len(nvidia) + len(amd))):
            raise TooLarge(f"its GPU code expands to {expanded:,} bytes, which is past the limit")
    return fatbin_members(entries, path) + [
        Member("hsaco", target, cache(partial(parse_metadata, code, f"a {target} member of {path}")))
        for container in bundles
        for target, code in bundle.parse(container, str(path)).items()
    ]


def _section(image: elf.Elf, name: str) -> bytes:
    """Empty if the file holds none of its bytes, as one with only debugging information does."""
    section = image.sections.get(name)
    if not section or section.kind == elf.NO_BITS:
        return b""
    check_size(section.size)
    return image.read(section)
