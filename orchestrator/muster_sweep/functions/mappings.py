"""What this process has in its address space. A GPU's memory has addresses there too."""

import os
import re
from pathlib import Path
from typing import NamedTuple


class Mapping(NamedTuple):
    start: int
    end: int
    #: Such as `r-xp`. The last letter is `s` if a write reaches the file.
    permissions: str
    #: A file, a name such as `[heap]`, or nothing.
    name: str


def mappings() -> list[Mapping]:
    """In the order of their addresses."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    lines = re.findall(r"(?m)^(\w+)-(\w+) (\S+) \S+ \S+ \S+ *(.*)$", maps)
    return [Mapping(int(start, 16), int(end, 16), *rest) for start, end, *rest in lines]


def mappings_at(address: int) -> list[Mapping]:
    return [own for own in mappings() if own.start <= address < own.end]


def mapped_code() -> set[str]:
    """The files from which it runs native code."""
    return {own.name for own in mappings() if own.permissions == "r-xp" and own.name.startswith("/")}
