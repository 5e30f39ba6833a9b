"""Shared objects for the host, read without loading them."""

import ctypes
import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from muster.binaries import elf
from muster.binaries.metadata import reading
from muster.errors import MusterError

_SHARED_OBJECT = 3
_WRITABLE, _THREAD_LOCAL = 1, 0x400
#: Every file has one constructor, which is the compiler's own.
_POINTER = 8
_LOADERS_SECTIONS = (".init_array", ".fini_array", ".data.rel.ro", ".dynamic", ".got", ".got.plt")
_GNU_UNIQUE = 10
_VARIABLE_TYPES = (1, 6)
_VARIABLE_SECTIONS = (".data", ".bss", ".tdata", ".tbss", ".ldata", ".lbss")
#: Variables that compilers put into every file, and the most bytes that they come to.
_START_UP_VARIABLE = re.compile(
    r"completed\.\d+|__dso_handle|DW\.ref\..*|_ZStL8__ioinit|__cpu_(model|features2)|__do_(init|fini)\..*"
)
_START_UP_BYTES = 256
_IN_STANDARD_LIBRARY = re.compile(
    r"_Z(GV|T[VIS])?Z?N?K?(S[tsaiod]|9__gnu_cxx)|_Z(nw|na|dl|da)|(_init|_fini|_end|_edata|__bss_start)$"
)
#: The functions of C, C++ and Python that lead to a file by its name, or start a program that may.
_OPENS_FILE = re.compile(
    r"open|scandir|glob|ftw|stat(at|x)?(64)?$|access|exec[lv]|spawn|^system$|^syscall$"
    r"|fstream|filebuf|basic_file|filesystem|^_?Py"
)
C_RUNTIME = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|gomp)|ld-linux[\w-]*)\.so[.\d]*")


class Library(Struct, frozen=True):
    soname: str
    #: The libraries that it names, and the folders in which it has them looked for.
    needed: tuple[str, ...]
    search_path: tuple[tuple[str, ...], tuple[str, ...]]
    #: None if the file was stripped of its section table.
    exports: frozenset[str] | None
    imports: frozenset[str]
    #: The symbols of which a process has only one, however many files define them: with g++, the statics of
    #: inline functions and templates. A constant has its bytes here, and a variable has None.
    unique: dict[str, bytes | None]
    #: Whether it may have variables, in which one call can leave something for the next.
    has_state: bool
    #: The address and size of each section of variables, if a change of state must show in those few bytes.
    watchable: tuple[tuple[int, int], ...] | None

    @property
    def dependencies(self) -> tuple[str, ...]:
        """Those other than the C and C++ runtimes."""
        return tuple(name for name in self.needed if not C_RUNTIME.fullmatch(name))

    @property
    def may_open_files(self) -> bool:
        return self.exports is None or any(map(_OPENS_FILE.search, self.imports))

    def has(self, symbol: str) -> bool | None:
        """Whether `dlsym` would find a symbol, or None if that cannot be known without loading the file."""
        if self.exports is None:
            return None
        if symbol in self.exports:
            return True
        return None if self.dependencies or hasattr(ctypes.CDLL(None), symbol) else False


def is_standard(symbol: str) -> bool:
    """Whether a symbol is the C++ library's own or the linker's, and so means the same in every file."""
    return _IN_STANDARD_LIBRARY.match(symbol) is not None


@contextmanager
def opened(path: Path) -> Iterator[elf.Elf]:
    with path.open("rb") as file:
        if file.read(len(elf.MAGIC)) != elf.MAGIC:
            raise MusterError(f"{path} is not a shared object: it is not an ELF file")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data, reading(path):
            yield elf.Elf(data)


def read_library(path: Path) -> Library:
    with opened(path) as image:
        if image.machine in (elf.CUDA, elf.AMDGPU):
            raise MusterError(f"{path} is not a shared object for the host: it holds GPU code")
        if image.kind != _SHARED_OBJECT:
            raise MusterError(f"{path} is not a shared object; link it with -shared")
        symbols = image.symbols(".dynsym")
        return Library(
            soname=next(image.dynamic(elf.SONAME), ""),
            needed=tuple(image.dynamic(elf.NEEDED)),
            search_path=(tuple(image.dynamic(elf.RPATH)), tuple(image.dynamic(elf.RUNPATH))),
            exports=frozenset(s.name for s in symbols if s.section) if image.sections else None,
            imports=frozenset(s.name for s in symbols if not s.section),
            unique={
                s.name: _constant_bytes(image, s)
                for s in symbols
                if s.info >> 4 == _GNU_UNIQUE and not is_standard(s.name)
            },
            has_state=_has_state(image),
            watchable=_watchable(image),
        )


def _constant_bytes(image: elf.Elf, symbol: elf.Symbol) -> bytes | None:
    section = image.section_of(symbol)
    return image.contents(symbol) if section and not section.flags & _WRITABLE else None


def _watchable(image: elf.Elf) -> tuple[tuple[int, int], ...] | None:
    """A thread's variables lie elsewhere, and so does whatever a constructor has allocated."""
    sections = {name: own for name, own in image.sections.items() if own.flags & _WRITABLE}
    constructors = sections.get(".init_array")
    variables = [own for name, own in sections.items() if name not in _LOADERS_SECTIONS]
    if (
        not constructors
        or constructors.size > _POINTER
        or any(own.flags & _THREAD_LOCAL for own in variables)
    ):
        return None
    is_few = sum(own.size for own in variables) <= _START_UP_BYTES
    return tuple((own.address, own.size) for own in variables) if is_few else None


def _has_state(image: elf.Elf) -> bool:
    sections = [image.sections[name] for name in _VARIABLE_SECTIONS if name in image.sections]
    if ".symtab" not in image.sections or sum(section.size for section in sections) > _START_UP_BYTES:
        return True
    return any(
        symbol.size
        and symbol.info & 0xF in _VARIABLE_TYPES
        and image.section_of(symbol) in sections
        and not _START_UP_VARIABLE.fullmatch(symbol.name)
        for symbol in image.symbols(".symtab")
    )
