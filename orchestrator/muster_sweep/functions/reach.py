"""Finding the values that a function and its helpers may read, and which of those they write."""

import dis
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from muster.model.steps import ARRAY_LIBRARIES
from muster_sweep.functions.descriptions import content, is_plain
from muster_sweep.functions.places import (
    DEFAULTS,
    MOST_ITEMS,
    RESULT,
    Place,
    follow,
    is_layer,
    namespace,
    parts,
)

_LIBRARIES = (*ARRAY_LIBRARIES, "triton", "muster", "muster_sweep", "_pytest")
#: A Python may have such folders on its path that are not its own.
_INSTALLED = frozenset(("site-packages", "dist-packages"))
_FILLING_METHODS = ("add", "append", "extend", "setdefault", "update")


class _Holder(NamedTuple):
    value: object
    #: None if an executor cannot find it.
    place: Place | None
    is_own: bool


class Reach:
    """Looks up every name in the functions that it has reached, in every object that it has reached."""

    def __init__(self, function: object, can_import: Callable[[str], bool]) -> None:
        self._can_import = can_import
        self._package = str(getattr(function, "__module__", "")).partition(".")[0]
        self._names = {"__call__", "forward"}
        self._holders: dict[int, _Holder] = {}
        self._visits = 0
        self.assigned: set[str] = set()
        #: Those that a function assigns along with other state.
        self.assigned_together: set[str] = set()
        #: The names that the functions compare with None.
        self.optional: set[str] = set()
        #: The names of what the functions store items in.
        self.filled: set[str] = set()
        self.values: dict[Place, object] = {}
        self._visit(function, self._home(function))
        progress = None
        while progress != (progress := (len(self._names), self._visits)):
            for holder in list(self._holders.values()):
                self._look_in(*holder)

    def has_looked_in(self, value: object) -> bool:
        return id(value) in self._holders and self._holders[id(value)].is_own

    def _look_in(self, holder: object, place: Place | None, is_own: bool) -> None:
        own = namespace(holder)
        is_all_read = (type(holder) is dict and is_own) or is_layer(holder)
        names = set(own) if is_all_read else self._names.intersection(own)
        if place and is_own and type(holder) is FunctionType:
            self.values |= {(*place, name): own[name] for name in DEFAULTS if own[name]}
        if place and type(holder).__module__ == "triton.runtime.autotuner" and "configs" in own:
            self.values[*place, "configs"] = own["configs"]
        for name in sorted(names):
            value = own[name]
            if name.startswith("__") and not isinstance(value, FunctionType):
                continue
            if is_own or self._is_patch(value):
                if place:
                    self.values[*place, name] = value
                self._visit(value, place and (*place, name))
            elif issubclass(type(value), ModuleType | type):
                self._visit(value, None)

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
        return top == self._package or _INSTALLED.isdisjoint(Path(file).parts)

    def _home(self, value: object) -> Place | None:
        """Where a function or a class was defined, if it is still there."""
        module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
        if not (isinstance(module, str) and isinstance(name, str) and self._can_import(module)):
            return None
        steps = tuple(name.split("."))
        return (module, *steps) if follow(sys.modules[module], steps, may_call=False) is value else None

    def _visit(self, value: object, place: Place | None) -> None:
        """A value is visited again by a shorter way, since the longer one may lead through state."""
        kind, known = type(value), self._holders.get(id(value))
        if issubclass(kind, ModuleType):
            name = namespace(value).get("__name__", "")
            place = (name,) if sys.modules.get(name) is value and self._can_import(name) else None
        elif isinstance(value, type) or (kind is FunctionType and not place):
            place = self._home(value)
        step = place[-1] if place else None
        is_shorter = place and known and (not known.place or len(place) < len(known.place))
        if (known and not is_shorter) or (is_plain(value) and step != RESULT):
            return
        self._visits += 1
        if issubclass(kind, ModuleType):
            self._holders[id(value)] = _Holder(value, place, self._is_own(name))
            return
        if isinstance(value, type):
            self._holders[id(value)] = _Holder(value, place, self._is_own(value.__module__))
            for base in value.__bases__:
                self._visit(base, None)
            return
        is_function = kind is FunctionType and self._is_patch(value)
        is_object = self._is_own(kind.__module__) or is_layer(value)
        is_own = is_function or is_object or _is_table(value, step) or kind in (SimpleNamespace, Namespace)
        self._holders[id(value)] = _Holder(value, place, is_own)
        if is_function and not known:
            self._read(value)
        if is_object:
            self._visit(kind, None)
        for step, part in parts(value).items():
            if kind is not FunctionType or is_function or step == "__wrapped__":
                is_found = place and type(step) in (str, int) and not isinstance(value, set | frozenset)
                self._visit(part, (*place, step) if place and is_found else None)

    def _read(self, function: Any) -> None:
        for code in _codes(function.__code__):
            self._names.update(code.co_names)
            assigned, filled = set(_assigned(code)), set(_filled(code))
            for before, instruction in pairwise(dis.get_instructions(code)):
                if instruction.opname == "IMPORT_NAME":
                    self._visit(sys.modules.get(instruction.argval), None)
                elif instruction.opname.endswith("_NONE") and before.opname in ("LOAD_GLOBAL", "LOAD_ATTR"):
                    self.optional.add(before.argval)
            self.assigned |= assigned
            self.assigned_together |= assigned if len(assigned | filled) > 1 else set()
            self.filled |= filled
        self._visit(sys.modules.get(function.__globals__.get("__name__", "")), None)


def _is_table(value: object, step: object) -> bool:
    """Whether each entry counts as an attribute, since it cannot be sent whole. A closure's is a cache."""
    if type(value) is not dict or len(value) > MOST_ITEMS or any(type(name) is not str for name in value):
        return False
    if str(step).startswith("<"):
        return False
    return step == RESULT or any(map(callable, value.values())) or content(value) is None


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
