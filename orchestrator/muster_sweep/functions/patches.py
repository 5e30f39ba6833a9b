"""Giving an executor the values that a function finds in its modules, which its caller may have patched.

An executor imports modules afresh, so it would otherwise check other code than the caller runs.
"""

import dis
import enum
import io
import logging
import pickle
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import islice, pairwise
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, ClassVar, NamedTuple

from muster import LoadError
from muster.model.steps import ARRAY_LIBRARIES
from muster_sweep.functions.descriptions import (
    CONTAINERS,
    MOST_ITEMS,
    content,
    identity,
    is_array,
    is_data,
    is_large_array,
    is_of_process,
    is_plain,
    open_file,
)

#: A module's name, and the attributes that lead from it to a value.
Place = tuple[str, ...]

_LIBRARIES = (*ARRAY_LIBRARIES, "triton", "muster", "muster_sweep", "_pytest")
#: A Python may have such folders on its path that are not its own.
_INSTALLED = frozenset(("site-packages", "dist-packages"))
_PARTS_OF_LAYER = ("_modules", "_parameters", "_buffers")
_DEFAULTS = ("__defaults__", "__kwdefaults__")
_FILLING_METHODS = ("add", "append", "extend", "setdefault", "update")


class Attribute(NamedTuple):
    place: Place
    #: Plain data have none.
    identity: tuple[str, ...] | None
    content: str | None
    is_of_process: bool
    #: What it has open, if it is a file descriptor.
    file: str | None
    #: None if it cannot be sent.
    pickled: bytes | None

    def differs_in_kind(self, own: object) -> bool:
        return self.identity is not None and self.identity != identity(own)

    def replaces(self, own: object) -> bool:
        """Whether it is a patch of the value that the executor's own import has made."""
        if isinstance(own, io.IOBase | logging.Logger):  # These compute nothing, and pytest captures them.
            return False
        if self.is_of_process and is_plain(own) and is_of_process(own):
            return False
        if self.file and self.file == open_file(self.place[-1], own):
            return False
        is_known = self.content is not None and (self.pickled is not None or is_array(own))
        return self.differs_in_kind(own) or (is_known and self.content != content(own))


def attributes_read(
    function: object, can_import: Callable[[str], bool], dump: Callable[[object], bytes]
) -> list[Attribute]:
    """The attributes that a function and its helpers name, apart from the state that they keep."""
    reach = _Reach(function, can_import)
    attributes = []
    for place, value in reach.values.items():
        # A choice, such as a backend that is detected unless it is set, stands for no other state.
        assigned = reach.assigned_together if isinstance(value, str | enum.Enum) else reach.assigned
        if assigned.intersection(place[1:]) or reach.assigned.intersection(place[1:-1]):
            continue
        if place[-1] in reach.filled and _is_state(value):
            continue
        described, pickled, is_constant = content(value), None, is_plain(value)
        if described is None and is_data(value):
            continue
        is_sent = described or isinstance(value, partial | ModuleType) or hasattr(value, "__name__")
        if is_sent and not is_large_array(value):
            with suppress(Exception):  # That matters only if the executor's own value differs.
                pickled = dump(value)
        kind = None if is_constant else identity(value)
        is_own, file = is_constant and is_of_process(value), open_file(place[-1], value)
        attributes.append(Attribute(place, kind, described, is_own, file, pickled))
    return attributes


def _is_state(filled: Any) -> bool:
    """Whether a container holds objects, or marks work as done. Tuned settings, by contrast, are sent."""
    if type(filled) not in CONTAINERS:
        return False
    items = filled.values() if type(filled) is dict else ()
    return type(filled) is not dict or not is_plain(filled) or any(item is True for item in items)


class Patches:
    #: Whether this process has taken a caller's value, which a later check must not find.
    are_applied: ClassVar[bool] = False

    @classmethod
    def apply(cls, attributes: Iterable[Attribute]) -> None:
        """This runs in an executor. Raises LoadError if a value differs here, and cannot be sent."""
        for attribute in attributes:
            place, pickled = attribute.place, attribute.pickled
            holder: object = None
            with suppress(Exception):  # If the function needs the module, calling it will say so.
                holder = import_module(place[0])
            for name in place[1:-1]:
                holder = _namespace(holder).get(name)
            if place[-1] not in _namespace(holder):
                continue
            own = _namespace(holder)[place[-1]]
            if not attribute.replaces(own):
                continue
            if pickled is None:
                raise LoadError(
                    f"{'.'.join(place)} was set after its module was imported, and its value cannot be sent "
                    "to an executor; set it inside the function"
                )
            cls.are_applied = True
            _assign(holder, place[-1], own, pickle.loads(pickled))


def _assign(holder: object, name: str, own: Any, value: Any) -> None:
    """Others may hold the same container, and native code may hold an array's address."""
    if is_array(own) and is_array(value) and (own.shape, own.dtype) == (value.shape, value.dtype):
        with suppress(TypeError, ValueError, RuntimeError):  # It cannot be written.
            own[...] = value
            return
    if isinstance(own, dict | set) and type(value) is type(own):
        own.clear()
        own.update(value)
    elif isinstance(own, list) and type(value) is list:
        own[:] = value
    elif isinstance(holder, type | FunctionType) or _is_layer(holder):
        setattr(holder, name, value)
    else:
        _namespace(holder)[name] = value


class _Reach:
    """Looks up every name in the functions that it has reached, in every object that it has reached."""

    def __init__(self, function: object, can_import: Callable[[str], bool]) -> None:
        self._can_import = can_import
        self._package = str(getattr(function, "__module__", "")).partition(".")[0]
        self._names = {"__call__", "forward"}
        #: By id, each object with its place if an executor can find it, and whether it is the user's own.
        self._holders: dict[int, tuple[object, Place | None, bool]] = {}
        self.assigned: set[str] = set()
        #: Those that a function assigns along with other state.
        self.assigned_together: set[str] = set()
        #: The names of what the functions store items in.
        self.filled: set[str] = set()
        self.values: dict[Place, object] = {}
        self._visit(function, None)
        size = None
        while size != (size := (len(self._names), len(self._holders))):
            for holder, place, is_own in list(self._holders.values()):
                self._look_in(holder, place, is_own)

    def _look_in(self, holder: object, place: Place | None, is_own: bool) -> None:
        namespace = _namespace(holder)
        is_all_read = type(holder) is dict or _is_layer(holder)
        names = set(namespace) if is_all_read else self._names.intersection(namespace)
        for name in sorted(names):
            value = namespace[name]
            if name.startswith("__") and not isinstance(value, FunctionType):
                continue
            if is_own or self._is_patch(value):
                if place:
                    self.values[*place, name] = value
                if place and type(value) is FunctionType:
                    self.values |= {(*place, name, own): getattr(value, own) for own in _DEFAULTS}
                self._visit(value, place and (*place, name))
            elif issubclass(type(value), ModuleType):
                self._visit(value, None)

    def _is_patch(self, value: object) -> bool:
        """Of a library's attributes, only the user's own functions and mocks are looked at."""
        if type(value) is FunctionType:
            return self._is_own(value.__globals__.get("__name__", ""))
        return type(value).__module__ == "unittest.mock"

    def _is_own(self, module: str) -> bool:
        if (top := module.partition(".")[0]) in _LIBRARIES or top in sys.stdlib_module_names:
            return False
        file = _namespace(sys.modules.get(module)).get("__file__")
        if not isinstance(file, str):
            return module == "__main__"
        return top == self._package or _INSTALLED.isdisjoint(Path(file).parts)

    def _visit(self, value: object, place: Place | None) -> None:
        kind = type(value)
        if id(value) in self._holders or (is_data(value) and kind not in CONTAINERS):
            return
        if _is_registry(value) or kind in (SimpleNamespace, Namespace):
            self._holders[id(value)] = value, place, True
        elif isinstance(value, tuple | list | set | dict) and kind in CONTAINERS:
            for item in islice(value.values() if isinstance(value, dict) else value, MOST_ITEMS):
                if callable(item):
                    self._visit(item, None)
        elif issubclass(kind, ModuleType):
            name = _namespace(value).get("__name__", "")
            is_found = sys.modules.get(name) is value and self._can_import(name)
            self._holders[id(value)] = value, (name,) if is_found else None, self._is_own(name)
        elif isinstance(value, type) and self._is_own(value.__module__):
            is_found = self._can_import(value.__module__) and "<" not in value.__qualname__
            own_place = (value.__module__, *value.__qualname__.split(".")) if is_found else None
            self._holders[id(value)] = value, own_place, True
            for base in value.__bases__:
                self._visit(base, None)
        elif self._is_own(kind.__module__) or _is_layer(value):
            self._holders[id(value)] = value, place, True
            self._visit(kind, None)
        else:
            self._holders[id(value)] = value, None, False
            if isinstance(value, FunctionType) and self._is_patch(value):
                self._read(value)
            for inner in _wrapped(value):
                self._visit(inner, None)

    def _read(self, function: FunctionType) -> None:
        for code in _codes(function.__code__):
            self._names.update(code.co_names)
            assigned, filled = set(_assigned(code)), set(_filled(code))
            for instruction in dis.get_instructions(code):
                if instruction.opname == "IMPORT_NAME":
                    self._visit(sys.modules.get(instruction.argval), None)
            self.assigned |= assigned
            self.assigned_together |= assigned if len(assigned | filled) > 1 else set()
            self.filled |= filled
        self._visit(sys.modules.get(function.__globals__.get("__name__", "")), None)
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It is empty.
                self._visit(cell.cell_contents, None)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _assigned(code: CodeType) -> Iterator[str]:
    """The globals and attributes that it sets, apart from those of an object that it is just making."""
    made = set(code.co_varnames[0 if code.co_name == "__init__" else code.co_argcount :])
    for before, instruction in pairwise(dis.get_instructions(code)):
        loaded = before.argval[-1] if isinstance(before.argval, tuple) and before.argval else before.argval
        is_new = "LOAD_FAST" in before.opname and loaded in made
        if instruction.opname == "STORE_GLOBAL" or (instruction.opname == "STORE_ATTR" and not is_new):
            yield instruction.argval


def _filled(code: CodeType) -> Iterator[str]:
    """The last names of `table` or `self.table` in `table[key] = …` and `table.add(…)`, which start alike."""
    names: dict[tuple[int | None, int | None], str] = {}
    for instruction in dis.get_instructions(code):
        at = instruction.positions or dis.Positions()
        start = at.lineno, at.col_offset
        is_name = instruction.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD")
        is_filling = is_name and instruction.argval in _FILLING_METHODS
        if (is_filling or instruction.opname == "STORE_SUBSCR") and start in names:
            yield names[start]
        elif is_name:
            names[start] = instruction.argval


def _wrapped(value: object) -> list[object]:
    """What a decorator, a method, a partial function, a custom operator or a Triton kernel calls."""
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    return list(map(_namespace(value).get, ("__wrapped__", "fn", "_init_fn")))


def _namespace(holder: object) -> Any:
    """Unlike `getattr`, this runs none of a lazy object's code."""
    try:
        own = holder if type(holder) is dict else object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return {}
    if type(holder) is FunctionType:
        return own | {name: getattr(holder, name) for name in _DEFAULTS}
    if not _is_layer(holder):
        return own
    parts = (item for part in _PARTS_OF_LAYER for item in own.get(part, {}).items())
    return {name: own[name] for name in own.keys() - _PARTS_OF_LAYER} | dict(parts)


def _is_layer(value: object) -> bool:
    """Whether it is a `torch.nn.Module`, any of whose attributes PyTorch's own code may read."""
    return issubclass(type(value), getattr(sys.modules.get("torch.nn"), "Module", ()))


def _is_registry(value: object) -> bool:
    """Whether it has functions under names. Each entry then counts as an attribute."""
    if type(value) is not dict or len(value) > MOST_ITEMS:
        return False
    return all(type(name) is str for name in value) and any(map(callable, value.values()))
