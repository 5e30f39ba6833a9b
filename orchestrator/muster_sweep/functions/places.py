"""The ways that lead from a module to its values, which are the same in a caller and in its executor."""

import inspect
import sys
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any

#: A module's name, and then the attributes and parts that lead from it to a value.
Place = tuple[Any, ...]

MOST_ITEMS = 4096
DEFAULTS = ("__defaults__", "__kwdefaults__")
#: The part of a cached function without parameters that is its result, such as a program's settings.
RESULT = "()"
#: Where decorators, Triton's kernels, cached properties and PyTorch's custom operators keep their functions.
_WRAPPED = ("__wrapped__", "fn", "func", "_init_fn")
_PARTS_OF_LAYER = ("_modules", "_parameters", "_buffers")


def namespace(holder: object) -> Any:
    """Its own attributes. Unlike `getattr`, this runs none of a lazy object's code."""
    if type(holder) is dict:
        return holder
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


def parts(holder: Any) -> dict[Hashable, object]:
    """What code may reach in it without naming that: items, closed variables, and what a wrapper calls."""
    kind = type(holder)
    if issubclass(kind, dict):
        return dict(islice(dict.items(holder), MOST_ITEMS))
    if issubclass(kind, tuple | list | deque | set | frozenset):
        return dict(enumerate(islice(holder, MOST_ITEMS)))
    for wrapper, names in (
        (MethodType, ("__func__", "__self__")),
        (partial, ("func", "args", "keywords")),
        (staticmethod | classmethod, ("__func__",)),
        (property, ("fget",)),
    ):
        if issubclass(kind, wrapper):
            return {name: getattr(holder, name) for name in names}
    own = namespace(holder)
    found: dict[Hashable, object] = {name: own[name] for name in (*_WRAPPED, *DEFAULTS) if name in own}
    if kind is FunctionType:
        for name, cell in zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True):
            with suppress(ValueError):  # It is empty.
                found[f"<{name}>"] = cell.cell_contents
    if kind.__name__ == "_lru_cache_wrapper" and holder.cache_info().currsize:
        with suppress(ValueError):  # A native function may have no signature.
            if not inspect.signature(holder).parameters:
                found[RESULT] = holder()
    return found


def follow(module: object, steps: Place, *, may_call: bool) -> object:
    """What the steps lead to, or None. Only if it `may_call` does a cached function make its result."""
    value: Any = module
    for step in steps:
        if step == RESULT and may_call and callable(value):
            value = value()
        else:
            own = namespace(value)
            value = own[step] if step in own else parts(value).get(step)
    return value


def is_layer(value: object) -> bool:
    """Whether it is a `torch.nn.Module`, any of whose attributes PyTorch's own code may read."""
    return issubclass(type(value), getattr(sys.modules.get("torch.nn"), "Module", ()))
