"""Giving an executor the values that a function finds in its modules, which its caller may have patched.

An executor imports modules afresh, so it would otherwise check other code than the caller runs.
"""

import dis
import enum
import pickle
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, ClassVar, NamedTuple

from muster import LoadError
from muster.model.steps import ARRAY_LIBRARIES

#: A module's name, and the attributes that lead from it to a value.
Place = tuple[str, ...]

_LIBRARIES = (*ARRAY_LIBRARIES, "triton", "muster", "muster_sweep")
#: A larger integer may be an address, which means nothing in another process.
_LARGEST_INTEGER = 1 << 32
_MOST_ITEMS, _MOST_DEPTH = 4096, 6


class Attribute(NamedTuple):
    place: Place
    #: What tells it from a value of another kind, or from another function. Plain data have none.
    identity: tuple[str, ...] | None
    #: None if it cannot be sent.
    pickled: bytes | None


def attributes_read(
    function: object, can_import: Callable[[str], bool], dump: Callable[[object], bytes]
) -> list[Attribute]:
    """The attributes that a function and its helpers name, apart from those that they assign."""
    reach = _Reach(function, can_import)
    attributes = []
    for place, value in reach.values.items():
        if not reach.assigned.intersection(place[1:]) and (_is_plain(value) or not _is_data(value)):
            pickled = None
            if _is_plain(value) or isinstance(value, partial | ModuleType) or hasattr(value, "__name__"):
                with suppress(Exception):  # That matters only if the executor's own value differs.
                    pickled = dump(value)
            attributes.append(Attribute(place, None if _is_plain(value) else _identity(value), pickled))
    return attributes


class Patches:
    #: Whether this process has taken a caller's value, which a later check must not find.
    are_applied: ClassVar[bool] = False

    @classmethod
    def apply(cls, attributes: Iterable[Attribute]) -> None:
        """This runs in an executor. Raises LoadError if a value differs here, and cannot be sent."""
        for place, identity, pickled in attributes:
            holder: object = None
            with suppress(Exception):  # If the function needs the module, calling it will say so.
                holder = import_module(place[0])
            for name in place[1:-1]:
                holder = _namespace(holder).get(name)
            if place[-1] not in _namespace(holder):
                continue
            own = _namespace(holder)[place[-1]]
            if identity and identity == _identity(own):
                continue
            if pickled is None:
                raise LoadError(
                    f"{'.'.join(place)} was set after its module was imported, and its value cannot be sent "
                    "to an executor; set it inside the function"
                )
            value = pickle.loads(pickled)
            if identity or repr(value) != repr(own):
                cls.are_applied = True
                _assign(holder, place[-1], own, value)


def _assign(holder: object, name: str, own: object, value: Any) -> None:
    """Others may hold the same container."""
    if isinstance(own, dict | set) and type(value) is type(own):
        own.clear()
        own.update(value)
    elif isinstance(own, list) and type(value) is list:
        own[:] = value
    elif isinstance(holder, type):
        setattr(holder, name, value)
    else:
        _namespace(holder)[name] = value


class _Reach:
    """Looks up every name in the functions that it has reached, in every object that it has reached."""

    def __init__(self, function: object, can_import: Callable[[str], bool]) -> None:
        self._can_import = can_import
        self._package = str(getattr(function, "__module__", "")).partition(".")[0]
        paths = sysconfig.get_paths()
        self._installed = (paths["stdlib"], *site.getsitepackages(), site.getusersitepackages())
        self._names: set[str] = set()
        #: By id, each object with its place if an executor can find it, and whether it is the user's own.
        self._holders: dict[int, tuple[object, Place | None, bool]] = {}
        self.assigned: set[str] = set()
        self.values: dict[Place, object] = {}
        self._visit(function, None)
        size = None
        while size != (size := (len(self._names), len(self._holders))):
            for holder, place, is_own in list(self._holders.values()):
                self._look_in(holder, place, is_own)

    def _look_in(self, holder: object, place: Place | None, is_own: bool) -> None:
        namespace = _namespace(holder)
        names = set(namespace) if type(holder) is dict else self._names.intersection(namespace)
        for name in sorted(names):
            value = namespace[name]
            if name.startswith("__") and not isinstance(value, FunctionType):
                continue
            if is_own or self._is_patch(value):
                if place:
                    self.values[*place, name] = value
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
        return top == self._package or not any(map(Path(file).is_relative_to, self._installed))

    def _visit(self, value: object, place: Place | None) -> None:
        kind = type(value)
        if id(value) in self._holders or (_is_data(value) and not _is_registry(value)):
            return
        if kind is dict:
            self._holders[id(value)] = value, place, True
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
        elif self._is_own(kind.__module__):
            self._holders[id(value)] = value, place, True
            self._names.update(("__call__", "forward"))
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
            for instruction in dis.get_instructions(code):
                if instruction.opname in ("STORE_GLOBAL", "STORE_ATTR"):
                    self.assigned.add(instruction.argval)
                elif instruction.opname == "IMPORT_NAME":
                    self._visit(sys.modules.get(instruction.argval), None)
        self._visit(sys.modules.get(function.__globals__.get("__name__", "")), None)
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It is empty.
                self._visit(cell.cell_contents, None)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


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
        return holder if type(holder) is dict else object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return {}


def _is_data(value: object) -> bool:
    return value is None or type(value) in (bool, int, float, complex, str, bytes, tuple, list, set, dict)


def _is_registry(value: object) -> bool:
    """Whether it has functions under names. Each entry then counts as an attribute."""
    if type(value) is not dict or len(value) > _MOST_ITEMS:
        return False
    return all(type(name) is str for name in value) and any(map(callable, value.values()))


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Whether it means the same in another process."""
    kind = type(value)
    if kind in (tuple, list, set, dict):
        if depth == _MOST_DEPTH or len(value) > _MOST_ITEMS:
            return False
        return all(_is_plain(item, depth + 1) for item in (value.items() if kind is dict else value))
    if kind is int:
        return bool(abs(value) < _LARGEST_INTEGER)
    is_constant = any(base.__name__ in ("dtype", "constexpr") for base in kind.__mro__)
    return _is_data(value) or is_constant or issubclass(kind, enum.Enum)


def _identity(value: object) -> tuple[str, ...]:
    if type(value) is FunctionType:
        return Path(value.__code__.co_filename).name, value.__code__.co_qualname
    name = getattr(value, "__name__", "") if callable(value) or isinstance(value, ModuleType) else ""
    return type(value).__name__, name if isinstance(name, str) else ""
