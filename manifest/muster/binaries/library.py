"""Shared objects for the host, read without loading them."""

import ctypes
import mmap
import re
from pathlib import Path

from msgspec import Struct

from muster.binaries import elf
from muster.binaries.metadata import reading
from muster.errors import MusterError

_SHARED_OBJECT = 3
_RUNTIME = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|gomp)|ld-linux[\w-]*)\.so[.\d]*")


class Library(Struct, frozen=True):
    #: None if the file was stripped of its section table.
    exports: frozenset[str] | None
    #: Those other than the C and C++ runtimes.
    dependencies: tuple[str, ...]

    def has(self, symbol: str) -> bool | None:
        """None if only loading it can tell: a lookup goes on into its dependencies."""
        if self.exports is None:
            return None
        if symbol in self.exports:
            return True
        return None if self.dependencies or hasattr(ctypes.CDLL(None), symbol) else False


def read_library(path: Path) -> Library:
    with path.open("rb") as file:
        if file.read(len(elf.MAGIC)) != elf.MAGIC:
            raise MusterError(f"{path} is not a shared object: it is not an ELF file")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data, reading(path):
            image = elf.Elf(data)
            if image.machine in (elf.CUDA, elf.AMDGPU):
                raise MusterError(f"{path} is not a shared object for the host: it holds GPU code")
            if image.kind != _SHARED_OBJECT:
                raise MusterError(f"{path} is not a shared object; link it with -shared")
            exports = frozenset(symbol.name for symbol in image.symbols(".dynsym") if symbol.section)
            dependencies = tuple(name for name in image.dependencies() if not _RUNTIME.fullmatch(name))
            return Library(exports if image.sections else None, dependencies)
