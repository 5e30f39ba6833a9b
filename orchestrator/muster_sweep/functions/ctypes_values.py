"""Comparing a caller's ctypes libraries and data with an executor's, though their addresses differ."""

import ctypes
import os
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np

from muster_sweep.functions.mappings import mapped_code, mappings

_DATA = (ctypes.Structure, ctypes.Union, ctypes.Array, ctypes._SimpleCData)
_POINTERS = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_wchar_p, ctypes.py_object)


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


def _name(value: Any) -> str | None:
    if issubclass(type(value), ctypes._CFuncPtr):  # type: ignore[attr-defined]
        value = (value._objects or {}).get("0")
    if not issubclass(type(value), ctypes.CDLL):
        return None
    return os.path.realpath(value._name) if "/" in str(value._name) else str(value._name)


def is_ctypes_data(value: object) -> bool:
    return issubclass(type(value), _DATA) and not issubclass(type(value), _POINTERS)


def _words(data: Any) -> Any:
    return np.frombuffer(data, np.uint64, len(data) // 8)


def are_addresses(words: Any) -> Any:
    bounds = np.array([bound for own in mappings() for bound in (own.start, own.end)], np.uint64)
    return np.searchsorted(bounds, words, "right") % 2 == 1


def data_without_addresses(value: Any) -> bytearray:
    words = _words(data := bytearray(bytes(value)))
    words[are_addresses(words)] = 0
    return data


def has_addresses(value: Any) -> bool:
    return bool(are_addresses(_words(bytes(value))).any())


class SentData(NamedTuple):
    """The bytes of a caller's ctypes value."""

    data: bytearray
    #: The name of its elements' class, which pickle cannot give for an array. None if it holds addresses.
    element: str | None
    shape: list[int]

    def rebuilt(self) -> Any:
        """None unless an executor can make it without a value of its own."""
        try:
            kind = resolve_name(self.element or "")
        except (ValueError, ImportError, AttributeError):
            return None
        for length in reversed(self.shape):
            kind *= length
        return kind.from_buffer_copy(self.data)


def sent_data(value: Any) -> SentData:
    kind: Any = type(value)
    shape = []
    while hasattr(kind, "_length_"):
        shape.append(kind._length_)
        kind = kind._type_
    data = data_without_addresses(value)
    return SentData(data, f"{kind.__module__}:{kind.__qualname__}" if data == bytes(value) else None, shape)


def overwrite_data(own: Any, sent: object) -> bool:
    """The executor keeps its own addresses."""
    if not (isinstance(sent, SentData) and is_ctypes_data(own) and ctypes.sizeof(own) == len(sent.data)):
        return False
    are_kept = are_addresses(words := _words(bytes(own)))
    _words(sent.data)[are_kept] = words[are_kept]
    ctypes.memmove(ctypes.byref(own), bytes(sent.data), len(sent.data))
    return True
