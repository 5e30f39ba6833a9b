"""Finding the values that a function and its helpers may read."""

import dis
import re
import sys
import threading
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, cast

from muster.model.steps import ARRAY_LIBRARIES
from muster_sweep.functions.arrays import is_array, is_tensor
from muster_sweep.functions.descriptions import CONTAINERS, is_plain
from muster_sweep.functions.operators import Operators
from muster_sweep.functions.places import (
    CONSTRUCTORS,
    DEFAULTS,
    REGISTRY,
    RESULT,
    Finder,
    Place,
    is_layer,
    namespace,
    parts,
)

_KERNEL_LIBRARIES = (*ARRAY_LIBRARIES, "triton")
_LIBRARIES = (*_KERNEL_LIBRARIES, "muster", "muster_sweep", "_pytest")
#: A library's objects that hold only what their user puts there.
_BOXES = (SimpleNamespace, Namespace, ContextVar, threading.local)
#: Python and PyTorch call these where no source names them.
_IMPLICIT = ("__call__", "__enter__", "__getattr__", "__getitem__", "forward")
_LOOK_UPS = frozenset(("attrgetter", "getattr", "hasattr", "methodcaller"))
#: A Python may have such folders on its path that are not its own.
_INSTALLED = frozenset(("site-packages", "dist-packages"))


class Holder(NamedTuple):
    value: object
    #: None if an executor cannot find it.
    place: Place | None
    is_own: bool


class Reach:
    """Looks up every name in the functions that it has reached, in every object that it has reached."""

    def __init__(self, function: object, can_import: Callable[[str], bool]) -> None:
        self._can_import = can_import
        self._package = str(getattr(function, "__module__", "")).partition(".")[0]
        self.names = set(_IMPLICIT)
        self.compared: set[str] = set()
        self.holders: dict[int, Holder] = {}
        self._visits = 0
        #: The ids of the classes that the functions may call, and of their bases.
        self._callable: set[int] = set()
        self._open: set[int] = set()
        self._finder = Finder(sys.modules.get, may_call=False)
        self.functions: list[FunctionType] = []
        #: Each with the object that holds it.
        self.values: dict[Place, tuple[object, object]] = {}
        #: The data that closures hold and never replace, each with its function.
        self.closed: dict[Place, tuple[object, object]] = {}
        #: Every way to an object, of which its holder has the shortest.
        self.ways: dict[Place, object] = {}
        self._operators = Operators(self._is_own)
        if home := self._home(function):
            self.values[home] = self._finder.value(home[:-1]), function
        self._visit(function, home)
        self._visit_patches_of_libraries()
        self._spread()

    def open(self, objects: Iterable[object]) -> bool:
        """Takes every attribute of these as read. Returns whether that is news."""
        new = {id(own) for own in objects if self.has_looked_in(own)} - self._open
        self._open |= new
        if new:
            self._spread()
        return bool(new)

    def _spread(self) -> None:
        progress = None
        while progress != (progress := (len(self.names), len(self._callable), self._visits)):
            for holder in list(self.holders.values()):
                self._look_in(*holder)
            for module, names in self._operators.registrations():
                self.names |= names
                self._visit(module, None)

    def _visit_patches_of_libraries(self) -> None:
        """A library's own code may call them, and that is not read."""
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in _KERNEL_LIBRARIES:
                for key, value in list(namespace(module).items()):
                    if type(value) is FunctionType and self._is_patch(value):
                        self.names.add(key)
                        self._visit(module, None)

    def has_looked_in(self, value: object) -> bool:
        return id(value) in self.holders and self.holders[id(value)].is_own

    def _look_in(self, holder: object, place: Place | None, is_own: bool) -> None:
        own = namespace(holder)
        is_open = is_layer(holder) or is_tensor(holder) or id(holder) in self._open
        names = set(own) if is_open else self.names.intersection(own) - CONSTRUCTORS
        if id(holder) in self._callable:
            names |= CONSTRUCTORS.intersection(own)
        if place and is_own and type(holder) is FunctionType:
            self.values |= {(*place, name): (holder, own[name]) for name in DEFAULTS if own[name]}
        if place and type(holder).__module__ == "triton.runtime.autotuner" and "configs" in own:
            self.values[*place, "configs"] = holder, own["configs"]
        if type(holder) is FunctionType and (registry := parts(own.get("register")).get(REGISTRY)):
            at = place and (*place, "register", REGISTRY)
            self.values |= {at: (own["register"], registry)} if at else {}
            self._visit(registry, at)
        for name in sorted(names):
            value = own[name]
            if name.startswith("__") and type(value) not in (FunctionType, staticmethod):
                continue
            if is_own or self._is_patch(value):
                if place:
                    self.values[*place, name] = holder, value
                self._visit(value, place and (*place, name))
                if is_tensor(holder):
                    self._open_scales(value)
            elif issubclass(type(value), ModuleType | type):
                self._visit(value, None)

    def _open_scales(self, value: object) -> None:
        """A library's object on a tensor may hold its scales, as in bitsandbytes."""
        is_closed = id(value) in self.holders and id(value) not in self._open
        if is_closed and not callable(value) and any(map(is_array, namespace(value).values())):
            self._open.add(id(value))
            self.holders[id(value)] = self.holders[id(value)]._replace(is_own=True)
            self._visits += 1

    def _is_patch(self, value: object) -> bool:
        """Of a library's attributes, only the user's own functions and mocks are looked at."""
        if type(value) is FunctionType:
            return self._is_own(value.__globals__.get("__name__", ""))
        return type(value).__module__ == "unittest.mock"

    def _is_own(self, module: str) -> bool:
        if (top := module.partition(".")[0]) in _LIBRARIES or top in sys.stdlib_module_names:
            return False
        file = namespace(sys.modules.get(module)).get("__file__")
        if not isinstance(file, str):
            return module == "__main__"
        return top == self._package or not _is_installed(top, file)

    def _home(self, value: object) -> Place | None:
        """Where a function or a class was defined, if it is still there."""
        module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
        if not (isinstance(module, str) and isinstance(name, str) and self._can_import(module)):
            return None
        place = module, *name.split(".")
        return place if self._finder.value(place) is value else None

    def _visit(self, value: object, place: Place | None) -> None:
        if issubclass(type(value), type):
            self._callable.update(map(id, cast(type, value).__mro__))
        self._enter(value, place)

    def _enter(self, value: object, place: Place | None) -> None:
        """A value is entered again by a shorter way, since the longer one may lead through state."""
        kind, known = type(value), self.holders.get(id(value))
        if issubclass(kind, ModuleType):
            name = namespace(value).get("__name__", "")
            place = (name,) if sys.modules.get(name) is value and self._can_import(name) else None
        elif isinstance(value, type) or (kind is FunctionType and not place):
            place = self._home(value)
        if place:
            self.ways[place] = value
        is_shorter = place and known and (not known.place or len(place) < len(known.place))
        if (known and not is_shorter) or is_plain(value):
            return
        self._visits += 1
        if issubclass(kind, ModuleType):
            self.holders[id(value)] = Holder(value, place, self._is_own(name))
            return
        if isinstance(value, type):
            self.holders[id(value)] = Holder(value, place, self._is_own(value.__module__))
            for base in (*value.__bases__, kind):
                self._enter(base, None)
            return
        is_function = kind is FunctionType and self._is_patch(value)
        is_object = self._is_own(kind.__module__) or is_layer(value)
        is_own = is_function or is_object or kind in _BOXES or is_tensor(value) or id(value) in self._open
        self.holders[id(value)] = Holder(value, place, is_own)
        self._operators.note_value(value)
        if is_function and not known:
            self._read(value)
        if is_function and place:
            self.closed |= {(*place, step): (value, own) for step, own in _closed(value)}
        if is_object:
            self._enter(kind, None)
        for step, part in parts(value).items():
            if kind is not FunctionType or is_function or step == "__wrapped__":
                is_found = not isinstance(value, set | frozenset)
                if place and step == RESULT:
                    self.values[*place, step] = value, part
                self._visit(part, (*place, step) if place and is_found else None)

    def _read(self, function: Any) -> None:
        self.functions.append(function)
        for code in _codes(function.__code__):
            self.names.update(code.co_names)
            if not _LOOK_UPS.isdisjoint(code.co_names):
                self.names.update(own for own in code.co_consts if type(own) is str)
            instructions = list(dis.get_instructions(code))
            self._operators.note_code(instructions)
            self.compared.update(_compared(instructions))
            is_importing = "import_module" in code.co_names
            for name in (own.argval for own in instructions if _names_module(own, is_importing)):
                self._visit(sys.modules.get(name), None)
        self._visit(sys.modules.get(function.__globals__.get("__name__", "")), None)


@cache
def _is_installed(package: str, file: str) -> bool:
    path = Path(file)
    if not _INSTALLED.isdisjoint(path.parts):
        return True
    tops = (own for own in (path, *path.parents) if own.name in (package, f"{package}.py"))
    return any(own.name in _recorded(own.parent) for own in tops)


@cache
def _recorded(folder: Path) -> set[str]:
    """What `pip install --target` has put there. The user's own modules may lie beside that."""
    lines = (
        line for record in folder.glob("*.dist-info/RECORD") for line in record.read_text("utf-8").split()
    )
    return {re.split("[/,]", line)[0] for line in lines}


def _compared(instructions: list[dis.Instruction]) -> Iterator[str]:
    """The names of what code may test with `is` or `==`. One side may take two instructions to load."""
    for index, instruction in enumerate(instructions):
        if instruction.opname in ("IS_OP", "COMPARE_OP"):
            before = instructions[max(index - 3, 0) : index]
            yield from (own.argval for own in before if own.opname in ("LOAD_GLOBAL", "LOAD_ATTR"))


def _closed(function: Any) -> Iterator[tuple[str, object]]:
    held = parts(function)
    for name in function.__code__.co_freevars:
        value = held.get(step := f"<{name}>")
        if is_array(value) or isinstance(value, CONTAINERS) or type(value) in (int, float, str):
            instructions = (own for code in _codes(function.__code__) for own in dis.get_instructions(code))
            if not any(own.opname == "STORE_DEREF" and own.argval == name for own in instructions):
                yield step, value


def _names_module(instruction: dis.Instruction, is_importing: bool) -> bool:
    is_text = instruction.opname == "LOAD_CONST" and type(instruction.argval) is str
    return instruction.opname == "IMPORT_NAME" or (is_importing and is_text)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
