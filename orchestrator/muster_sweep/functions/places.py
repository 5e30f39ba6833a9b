"""The ways that lead from a module to its values, which are the same in a caller and in its executor."""

import inspect
import re
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, cached_property, partial
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any

#: A module's name, and then the attributes and parts that lead from it to a value.
Place = tuple[Any, ...]

DEFAULTS = ("__defaults__", "__kwdefaults__")
#: The part of a cached function without parameters that is its result, such as a program's settings.
RESULT = "()"
#: The part of a `functools.singledispatch` function's `register` that holds its implementations.
REGISTRY = "<registry>"
#: The attribute that stands for a context variable's value.
VALUE = "get"
CONSTRUCTORS = frozenset(("__init__", "__new__", "__post_init__"))
#: Where decorators, Triton's kernels, cached properties and PyTorch's custom operators keep their functions.
WRAPPED = ("__wrapped__", "fn", "func", "_init_fn")
_PARTS_OF_LAYER = ("_modules", "_parameters", "_buffers")


def namespace(holder: object) -> Any:
    """Its own attributes. Unlike `getattr`, this runs none of a lazy object's code."""
    if type(holder) is ContextVar:
        with suppress(LookupError):
            return {VALUE: holder.get()}
    if issubclass(type(holder), threading.local):
        return vars(holder)
    try:
        own = object.__getattribute__(holder, "__dict__")
    except AttributeError:
        own = {}
    if type(holder) is FunctionType:
        return own | {name: getattr(holder, name) for name in DEFAULTS}
    if is_layer(holder):
        items = (item for part in _PARTS_OF_LAYER for item in own.get(part, {}).items())
        return {name: own[name] for name in own.keys() - _PARTS_OF_LAYER} | dict(items)
    return own | slots if (slots := _slots(holder)) else own


def _slots(holder: object) -> dict[str, object]:
    values = {}
    for kind in (kind for kind in type(holder).__mro__ if "__slots__" in vars(kind)):
        for name, slot in vars(kind).items():
            if isinstance(slot, MemberDescriptorType):
                with suppress(AttributeError):  # It is empty.
                    values[name] = slot.__get__(holder)
    return values


def step_of(key: object) -> str | int:
    """An executor reads places before it can import the types of other keys."""
    return key if type(key) is str or type(key) is int else f"[{key!r}]"


def is_counted(step: object) -> bool:
    """Whether it finds its key by the order of a table, which holds only where an import has filled that."""
    return type(step) is str and step.startswith("[#")


def _steps(table: Any) -> list[str | int]:
    """A key that is shown by its address goes by its fields, and its number among those that look alike."""
    steps, counts = [], Counter[str]()
    for key in list(dict.keys(table)):
        if (step := step_of(key)) is not key and " at 0x" in str(step):
            fields = [own for own in namespace(key).values() if type(own) is str]
            counts[shown := f"{re.sub(r' at 0x[0-9a-f]+', '', repr(key))}{fields}"] += 1
            step = f"[#{counts[shown]} {shown}]"
        steps.append(step)
    return steps


def keys_by_step(container: object) -> dict[str | int, Any]:
    return (
        dict(zip(_steps(container), dict.keys(container), strict=False))
        if isinstance(container, dict)
        else {}
    )


def items(container: Any) -> dict[str | int, object]:
    """Those of a dict or a sequence."""
    if issubclass(type(container), dict):
        return dict(zip(_steps(container), dict.values(container), strict=False))
    return dict(enumerate(container)) if issubclass(type(container), tuple | list | deque) else {}


def members(holder: object) -> Any:
    """Its items and its own attributes."""
    return own | namespace(holder) if (own := items(holder)) else namespace(holder)


def parts(holder: Any) -> dict[Hashable, object]:
    """What code may reach in it without naming that: items, closed variables, and what a wrapper calls."""
    kind = type(holder)
    if issubclass(kind, dict):
        return dict(items(holder).items())
    if issubclass(kind, tuple | list | deque | set | frozenset):
        return dict(enumerate(holder))
    for wrapper, names in (
        (MethodType, ("__func__", "__self__")),
        (partial, ("func", "args", "keywords")),
        (staticmethod | classmethod, ("__func__",)),
        (property, ("fget",)),
    ):
        if issubclass(kind, wrapper):
            return {name: getattr(holder, name) for name in names}
    own = namespace(holder)
    found: dict[Hashable, object] = {name: own[name] for name in (*WRAPPED, *DEFAULTS) if name in own}
    if kind is FunctionType:
        for name, cell in zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True):
            with suppress(ValueError):  # It is empty.
                found[f"<{name}>"] = cell.cell_contents
    if kind.__name__ == "_lru_cache_wrapper" and holder.cache_info().currsize:
        with suppress(ValueError):  # A native function may have no signature.
            if not inspect.signature(holder).parameters:
                found[RESULT] = holder()
    return found


class Finder:
    """It remembers what it has found, so another is needed once that has changed."""

    def __init__(self, module: Callable[[str], object], *, may_call: bool) -> None:
        """Only if it `may_call` is a cached result made."""
        self._module, self._may_call = module, may_call
        self.value = cache(self._value)
        self.read = cache(lambda reader, place: reader(self.value(place)))
        self.items = partial(self.read, items)

    def _value(self, place: Place) -> Any:
        """None if there is none. If making it fails and a function needs it, calling that will say so."""
        holder, step = self.value(place[:-1]) if len(place) > 1 else None, place[-1]
        with suppress(Exception):
            if len(place) == 1:
                return self._module(step)
            if self._may_call and step == RESULT and callable(holder):
                return holder()
            if self._may_call and is_cached_property(holder, step):
                return getattr(holder, step)
        for own in (namespace(holder), self.items(place[:-1])):
            if step in own:
                return own[step]
        return parts(holder).get(step)


def is_cached_property(holder: object, name: object) -> bool:
    if type(name) is not str or isinstance(holder, type):
        return False
    definitions = (vars(kind)[name] for kind in type(holder).__mro__ if name in vars(kind))
    return isinstance(next(definitions, None), cached_property)


def is_layer(value: object) -> bool:
    """Whether it is a `torch.nn.Module`, any of whose attributes PyTorch's own code may read."""
    return issubclass(type(value), getattr(sys.modules.get("torch.nn"), "Module", ()))
