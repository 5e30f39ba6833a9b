"""Descriptions of a module's values, by which a caller and its executor find those in which they differ."""

import enum
import hashlib
import os
import re
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from muster_sweep.functions.arrays import address, digest, is_array
from muster_sweep.functions.ctypes_values import data_without_addresses, is_ctypes_data
from muster_sweep.functions.mappings import mappings_at
from muster_sweep.functions.places import members, namespace, parts

#: An integer among these may be an address, which means nothing in another process.
_ADDRESSES = range(1 << 32, 1 << 48)
#: No heap starts lower, and no process has a higher id.
_LEAST_ADDRESS = 1 << 22
_NAMES_OF_SCRATCH = frozenset(("scratch", "workspace"))
_NAMES_OF_DESCRIPTORS = frozenset(("fd", "fileno"))
MOST_DEPTH = 6
#: A native object is larger, since it has fields that Python cannot see.
_SIZE_WITHOUT_FIELDS = type("Empty", (), {}).__basicsize__
CONTAINERS = (tuple, list, deque, set, frozenset, dict, OrderedDict, defaultdict, Counter)


def is_data(value: object) -> bool:
    return value is None or type(value) in (bool, int, float, complex, str, bytes, *CONTAINERS)


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether it means the same in another process."""
    kind = type(value)
    if kind in CONTAINERS:
        if depth == MOST_DEPTH:
            return False
        return all(is_plain(item, depth + 1) for item in _items(value))
    if kind is int:
        return value not in _ADDRESSES or not mappings_at(value)
    is_constant = any(base.__name__ in ("dtype", "device", "constexpr") for base in kind.__mro__)
    return is_data(value) or is_constant or issubclass(kind, enum.Enum | np.generic | PurePath | range)


def is_record(value: object, depth: int = 0) -> bool:
    """Whether it is an object with only plain data, functions and records, such as a `triton.Config`."""
    if callable(value) or issubclass(type(value), (ModuleType, *CONTAINERS)) or is_array(value):
        return False
    if not (fields := namespace(value).values()):
        return type(value).__module__ != "builtins" and type(value).__basicsize__ <= _SIZE_WITHOUT_FIELDS
    return depth < MOST_DEPTH and all(
        type(own) is FunctionType or is_plain(own) or is_record(own, depth + 1) for own in fields
    )


def _items(container: Any) -> Any:
    """A subclass's own `items` may be lazy, and import what it names."""
    return dict.items(container) if issubclass(type(container), dict) else container


def is_of_process(value: Any) -> bool:
    """Whether plain data hold this process's id, or an address in its heap, which may lie low."""
    if type(value) in CONTAINERS:
        return any(map(is_of_process, _items(value)))
    if type(value) is not int or value < _LEAST_ADDRESS:
        return type(value) is int and value == os.getpid()
    return any(own.name == "[heap]" for own in mappings_at(value))


def _words(name: object) -> list[str]:
    return str(name).lower().strip("_<>").split("_")


def is_named_scratch(name: object) -> bool:
    return not _NAMES_OF_SCRATCH.isdisjoint(_words(name))


def is_id(name: object) -> bool:
    return _words(name) == ["id"]


def is_named_handle(name: object) -> bool:
    return is_id(name) or _words(name)[-1] in ("handle", "handles")


def is_handle(name: object, value: object) -> bool:
    """Whether its name suggests that it holds numbers which a library has given to this process."""
    numbers = list(value.values()) if isinstance(value, dict) else [value]
    return is_named_handle(name) and bool(numbers) and all(type(own) is int for own in numbers)


def open_file(name: object, value: object) -> str | None:
    """Where a file descriptor leads: to a folder, a pipe or a socket. Each process may have its own file.

    Any small integer may be a descriptor, so its name must say so. A handle may be a library's number
    instead, so it must lead to a file that has a name and is not a standard stream's.
    """
    is_descriptor = not _NAMES_OF_DESCRIPTORS.isdisjoint(_words(name))
    if type(value) is not int or not (is_descriptor or _words(name)[-1] == "handle"):
        return None
    if not (link := Path(f"/proc/self/fd/{value}")).exists():
        return None
    if is_descriptor:
        return re.sub(r"/[^/]*$|:.*", "/", str(link.readlink()))
    streams = {Path(f"/proc/self/fd/{own}").resolve() for own in range(3)}
    return str(file) if (file := link.resolve()).is_file() and file not in streams else None


def is_in_file(array: Any) -> bool:
    """Whether writing to it would change a file."""
    return any(
        own.permissions.endswith("s") and Path(own.name).is_file() for own in mappings_at(address(array))
    )


def identity(value: object) -> tuple[str, ...]:
    """What tells it from a value of another kind, or from another function."""
    if type(value) is FunctionType:
        return Path(value.__code__.co_filename).name, value.__code__.co_qualname
    name = getattr(value, "__name__", "") if callable(value) or isinstance(value, ModuleType) else ""
    return type(value).__name__, name if isinstance(name, str) else ""


def content(value: Any, depth: int = 0) -> str | None:
    """What tells it from others of its identity, or None if that is not known."""
    kind = type(value)
    if issubclass(kind, CONTAINERS) or kind is partial:
        items: Any = (value.func, value.args, value.keywords) if kind is partial else _items(value)
        if depth == MOST_DEPTH:
            return None
        found = [content(item, depth + 1) for item in items]
        return None if None in found else f"{kind.__name__}({', '.join(_ordered(kind, found))})"
    if kind in (property, cached_property, staticmethod, classmethod, MethodType):
        return content(next(iter(parts(value).values())), depth)
    if is_plain(value):
        return repr(value)
    if kind is object:
        return "object"
    if is_ctypes_data(value):
        return f"{kind.__name__}({hashlib.sha256(data_without_addresses(value)).hexdigest()})"
    if kind.__name__ == "ScriptObject":  # PyTorch keeps packed weights in one.
        with suppress(Exception):
            return content(value.__getstate__())
    if is_record(value):
        return f"{kind.__name__}({content(dict(namespace(value)))})"
    if kind is FunctionType:
        return repr((identity(value), value.__code__.co_firstlineno, _closed_constants(value)))
    if is_array(value):
        with suppress(Exception):  # It is sparse, or wraps other tensors.
            return digest(value)
        return None
    return repr(identity(value)) if callable(value) and identity(value)[1] else None


def is_librarys_table(value: object) -> bool:
    """Whether it is a kind of dict whose entries are not its items, such as OmegaConf's."""
    is_table = all(hasattr(type(value), name) for name in ("keys", "__getitem__"))
    return is_table and not issubclass(type(value), dict) and not is_record(value) and value is not os.environ


def table_content(table: object) -> str | None:
    """None unless all that it leads to is data and functions. Its entries may lead back to it."""
    found, numbers, waiting = hashlib.sha256(), {id(table): 0}, deque([table])
    while waiting:
        holder = waiting.popleft()
        is_container = issubclass(type(holder), CONTAINERS)
        if not (is_container or namespace(holder)) or issubclass(type(holder), ModuleType):
            return None
        for name, own in members(holder).items():
            if (described := content(own)) is None:
                if id(own) not in numbers:
                    waiting.append(own)
                described = str(numbers.setdefault(id(own), len(numbers)))
            found.update(repr((type(holder).__name__, name, described)).encode())
    return found.hexdigest()


def _ordered(kind: type, contents: list[Any]) -> list[str]:
    return sorted(contents) if issubclass(kind, set | frozenset) else contents


def _closed_constants(function: FunctionType) -> list[object]:
    """They tell the functions of one factory apart. A flag is left out, since calls may set it."""
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is empty.
            values.append(cell.cell_contents)
    return [own for own in values if type(own) in (int, float, str) and is_plain(own)]
