"""What a file's bytes say about the environment: whether its code can read it, and which names it holds."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from muster.binaries import elf
from muster.binaries.library import opened
from muster.digests import Version, file_version
from muster.errors import MusterError
from muster.launch import getenv_calls
from muster.launch.linkage import is_runtime

#: A file is searched in chunks, which overlap by more than a name's length.
_CHUNK_BYTES, _OVERLAP_BYTES = 16 << 20, 256
#: A compiler may build a `std::string` from pieces of these sizes: a constant, or an operand in the code.
_CONSTANT_BYTES, _OPERAND_BYTES = 16, 8
#: A shorter part of a name would be found in any large file.
_LEAST_PART = 3
_READERS = (b"getenv\0", b"environ\0")
#: A program that it starts, or Python's code, reads the environment for it.
_DELEGATES = re.compile(rb"(exec[lv]p?e?|posix_spawnp?|popen|\0system)\0|\0Py(Import|Run)_")
_IS_IN_NAME = bytes(bytes([byte]).isalnum() or byte == ord("_") for byte in range(256))
_LIKE_A_NAME = re.compile(rb"[A-Z][A-Z\d_]{3,}[\0%]")


class Mentions(Struct, frozen=True):
    #: Those of the names that were asked about which the file holds, whole or in parts.
    names: frozenset[str] = frozenset()
    #: A runtime's variables are known, by their names or their prefixes. It never counts as a reader.
    is_runtime: bool = False
    is_reader: bool = False
    #: Whether it may read a variable whose name is not one of its string literals.
    makes_names: bool = False
    #: Whether it is a binary that makes names for `getenv`, and holds nothing that looks like a name.
    hides_names: bool = False


def mentions(path: str, names: tuple[str, ...]) -> Mentions:
    return _mentions(path, version, names) if (version := file_version(path)) else Mentions()


@lru_cache(maxsize=65536)
def _mentions(path: str, version: Version, names: tuple[str, ...]) -> Mentions:
    whole = [(0, version[1])]
    try:
        with opened(Path(path)) as image:
            soname, sections = next(image.dynamic(elf.SONAME), path), image.sections
            is_own = not is_runtime(soname) and not Path(soname).name.startswith("libnvidia-")
            symbols = image.read(sections.get(".dynstr"))
            imports_reader = any(reader in symbols for reader in _READERS)
            is_opaque = is_own and imports_reader and not getenv_calls.are_all_literal(image)
    except MusterError:
        return _of_other_file(path, whole, names)

    def extents(*wanted: str) -> list[tuple[int, int]]:
        return [(sections[name].offset, sections[name].size) for name in wanted if name in sections]

    found, has_names = set[str](), False
    for chunk in _chunks(path, extents(".rodata", ".data") if sections else whole):
        found.update(name for name in names if _holds(chunk, os.fsencode(name), in_parts=is_own))
        is_opaque = is_opaque or any(reader in chunk for reader in _READERS)  # It may ask `dlsym` for one.
        has_names = has_names or bool(_LIKE_A_NAME.search(chunk))
    if not is_own:
        return Mentions(frozenset(found), is_runtime=True)
    operands = {name: os.fsencode(name)[:_OPERAND_BYTES] for name in names if len(name) >= _OPERAND_BYTES}
    for chunk in _chunks(path, extents(".text") if operands else []):
        words = _long_words(chunk)
        found.update(name for name, operand in operands.items() if operand in words)
    makes_names = is_opaque or bool(_DELEGATES.search(symbols))
    is_reader, hides_names = imports_reader or makes_names, is_opaque and not has_names
    return Mentions(frozenset(found), is_reader=is_reader, makes_names=makes_names, hides_names=hides_names)


def _of_other_file(path: str, whole: list[tuple[int, int]], names: tuple[str, ...]) -> Mentions:
    """A script reads the environment. Data can only name variables for its reader."""
    found, is_script = set[str](), path.endswith(".py")
    for chunk in _chunks(path, whole):
        found.update(name for name in names if _holds(chunk, os.fsencode(name), in_parts=False))
        is_script = is_script or chunk.startswith(b"#!")
    return Mentions(frozenset(found), is_reader=is_script, makes_names=is_script)


def _chunks(path: str, extents: list[tuple[int, int]]) -> Iterator[bytes]:
    with Path(path).open("rb") as file:
        for offset, size in extents:
            for start in range(0, min(size, os.fstat(file.fileno()).st_size), _CHUNK_BYTES):
                yield os.pread(
                    file.fileno(), min(_CHUNK_BYTES + _OVERLAP_BYTES, size - start), offset + start
                )


def _long_words(code: bytes) -> bytes:
    """Its runs of letters that could fill an operand. One pass is much faster than a search for each name."""
    marks, words, end = code.translate(_IS_IN_NAME) + b"\0", [], 0
    while (start := marks.find(b"\1" * _OPERAND_BYTES, end)) >= 0:
        words.append(code[start : (end := marks.find(0, start))])
    return b"\0".join(words)


def _holds(constants: bytes, name: bytes, in_parts: bool) -> bool:
    """With `in_parts`, `LIB_%s`, `LIB_`, or both of `LIB` and `MODE`, stand for `LIB_MODE`."""
    ends = [end for end in range(_LEAST_PART, len(name)) if name[end] == ord("_")] if in_parts else []
    if name[: min([*ends, _CONSTANT_BYTES])] not in constants:
        return False
    # Anything may come before it, since a linker lets a string share the end of a longer one.
    if len(name) >= _CONSTANT_BYTES:
        is_whole = name[:_CONSTANT_BYTES] in constants
    else:
        is_whole = name in constants and bool(re.search(re.escape(name) + rb"(?![A-Z\d_])", constants))
    return is_whole or any(_holds_parts(constants, name[:end], name[end + 1 :]) for end in ends)


def _holds_parts(constants: bytes, head: bytes, tail: bytes) -> bool:
    if head + b"_\0" in constants or head + b"_%" in constants:
        return True
    return len(tail) >= _LEAST_PART and head + b"\0" in constants and tail + b"\0" in constants
