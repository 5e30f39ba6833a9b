"""Telling whether a caller has put another build of a ctypes library where its import loaded one."""

import ctypes
import os
import re
from pathlib import Path
from typing import Any, NamedTuple


class LoadedLibrary(NamedTuple):
    name: str
    #: The files of all code that the caller has loaded. ctypes never unloads one.
    files: frozenset[str]

    def replaces(self, own: object) -> bool:
        """An import that builds its library may give each process another file, which is no patch."""
        if (name := _name(own)) in (None, self.name):
            return False
        return "/" not in str(name) or name in self.files


def loaded_library(value: object) -> LoadedLibrary | None:
    """None unless it is a library, or one of a library's functions."""
    return LoadedLibrary(name, frozenset(mapped_code())) if (name := _name(value)) else None


def mapped_code() -> set[str]:
    """The files from which this process runs native code."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    return set(re.findall(r" r-xp [^/\n]*(/.*)", maps))


def _name(value: Any) -> str | None:
    if issubclass(type(value), ctypes._CFuncPtr):  # type: ignore[attr-defined]
        value = (value._objects or {}).get("0")
    if not issubclass(type(value), ctypes.CDLL):
        return None
    return os.path.realpath(value._name) if "/" in str(value._name) else str(value._name)
