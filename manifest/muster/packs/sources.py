"""Reading a step's binary: a file, a soname, or a source with what it is compiled with."""

import os
import re
from functools import lru_cache, partial
from itertools import chain, starmap
from pathlib import Path
from typing import Any

from muster.errors import Invalid
from muster.files import fields
from muster.files.fields import Fields
from muster.model.expressions import Definitions
from muster.model.steps import Binary, Source
from muster.packs import sonames

_KEYS = ("source", "defines", "includes", "flags", "libraries")
#: The flags whose value is a path, which starts at the pack's folder like any other.
_PATH_FLAG = re.compile(r"(-I|-L|-isystem|-iquote|-idirafter|@)=?(.*)", re.DOTALL)


def read_binary(value: Any, folder: Path) -> Binary:
    if not isinstance(value, dict):
        return _file(folder, value)
    source, path = Fields(value, _KEYS), partial(_path, folder)
    file, defines = source.need("source", path), source.get("defines", _defines, ())
    if len(source.values) == 1 + ("defines" in source):
        return Source(file, defines)
    return Source(
        file,
        defines,
        source.get("includes", fields.each(path), ()),
        source.get("flags", partial(_flags, folder), ()),
        source.get("libraries", fields.each(partial(_library, folder)), ()),
    )


def write_binary(binary: Binary) -> Any:
    if not isinstance(binary, Source):
        return binary
    import shlex

    lists = {
        "includes": list(binary.includes),
        "flags": list(map(shlex.quote, binary.flags)),
        "libraries": list(binary.libraries),
    }
    return {"source": binary.path, "defines": dict(binary.defines)} | {k: v for k, v in lists.items() if v}


def _path(folder: Path, value: Any) -> str:
    return _joined(folder, fields.path(value))


@lru_cache(maxsize=256)
def _joined(folder: Path, name: str) -> str:
    return os.path.normpath(folder / name)


def _file(folder: Path, value: Any) -> str:
    path = _joined(folder, name := fields.path(value))
    return sonames.resolve(path) if sonames.is_soname(name) else path


def _library(folder: Path, value: Any) -> str:
    name = fields.path(value)
    is_file = "/" in name or name.endswith((".a", ".o", ".so")) or sonames.is_soname(name)
    return _file(folder, name) if is_file else name.removeprefix("-l")


def _flags(folder: Path, value: Any) -> tuple[str, ...]:
    words = chain.from_iterable(fields.each(_words)(value))
    flags = []
    for word in words:
        if found := _PATH_FLAG.fullmatch(word):
            if not (name := found[2] or next(words, "")):
                raise Invalid(f"the flag {word} lacks its path")
            path = _joined(folder, name)
            flags += [found[1], path] if found[1].startswith("-i") else [found[1] + path]
        else:
            flags.append(word)
    return tuple(flags)


def _words(value: Any) -> list[str]:
    import shlex

    try:
        return shlex.split(fields.path(value))
    except ValueError as error:
        raise Invalid(f"{value!r} cannot be split as a shell would: {str(error).lower()}") from None


def _defines(value: Any) -> Definitions:
    try:
        return tuple(starmap(_shared_define, fields.mapping(value).items()))
    except TypeError:  # A list or a mapping cannot be looked up, and is refused here.
        return tuple(fields.named(_macro)(value).items())


@lru_cache(maxsize=4096, typed=True)
def _shared_define(name: Any, value: Any) -> tuple[str, str]:
    """One tuple for each distinct macro, since every instance of a large pack may have its own `defines`."""
    return fields.named(_macro)({name: value}).popitem()


def _macro(value: Any) -> str:
    return str(int(value)) if isinstance(value, bool) else fields.text(value)
