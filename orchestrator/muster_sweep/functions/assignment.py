"""Reading and assigning the value at a place, in an executor."""

import enum
import threading
from collections.abc import Iterable, MutableMapping, MutableSequence
from contextlib import suppress
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import Any

from muster import LoadError
from muster_sweep.functions.arrays import are_alike, is_array, writable
from muster_sweep.functions.cached_calls import cached_calls
from muster_sweep.functions.ctypes_values import SentData, overwrite_data
from muster_sweep.functions.descriptions import is_in_file
from muster_sweep.functions.places import (
    RESULT,
    Finder,
    Place,
    is_counted,
    is_layer,
    keys_by_step,
    namespace,
    parts,
)

ABSENT = object()
_PLACES_SHOWN = 5
_WITH_OWN_SETTER = (type, FunctionType, ModuleType, threading.local)


class Kind(enum.Enum):
    attribute = enum.auto()
    item = enum.auto()
    #: A function in a table that calls add to. It is a patch only of one that the import has put there.
    registered = enum.auto()
    #: What a cached function has returned for some arguments, and its caller may have changed since.
    result = enum.auto()
    #: A closure's variable.
    closed = enum.auto()


def dotted(place: Place) -> str:
    return ".".join(map(str, place))


def listed(places: Iterable[Place]) -> str:
    return ", ".join(sorted(map(dotted, places))[:_PLACES_SHOWN])


def refusal(place: Place) -> LoadError:
    return LoadError(
        f"{dotted(place)} was set after its module was imported, and its value cannot be sent to an "
        "executor; set it inside the function"
    )


def found_at(finder: Finder, place: Place, kind: Kind) -> Any:
    at, name = place[:-1], place[-1]
    if kind is Kind.result:
        if name == RESULT:
            return parts(finder.value(at)).get(name, ABSENT)
        call = finder.read(cached_calls, at).get(name)
        return finder.value(at)(*call[0], **call[1]) if call else ABSENT
    if kind is Kind.closed:
        return parts(finder.value(at)).get(name, ABSENT)
    own = namespace(finder.value(at)) if kind is Kind.attribute else finder.items(at)
    return own.get(name, ABSENT)


def put(finder: Finder, place: Place, kind: Kind, key: Any, value: Any, may_overwrite: bool) -> None:
    holder = finder.value(place[:-1])
    own = holder(*key[0], **key[1]) if kind is Kind.result else found_at(finder, place, kind)
    if overwrite_data(own, value) or (may_overwrite and _overwrite(own, value)):
        return
    if isinstance(value, SentData) and (value := value.rebuilt()) is None:
        raise LoadError(
            f"{dotted(place)} differs from the ctypes data that the function makes in an executor, and "
            "cannot be sent; patch it inside the function, or reset it to its value at import"
        )
    if kind is Kind.result and type(own) is type(value) and not is_array(own):
        for name, field in namespace(value).items():
            object.__setattr__(own, name, field)
    elif kind is Kind.closed and own is not ABSENT:
        holder.__closure__[holder.__code__.co_freevars.index(key.strip("<>"))].cell_contents = value
    elif type(holder) is ContextVar:
        holder.set(value)
    elif kind is Kind.attribute:
        if is_layer(holder) and is_array(own) and is_array(value) and type(own) is not type(value):
            delattr(holder, key)  # PyTorch would not put a tensor in the place of a parameter.
        is_special = isinstance(holder, _WITH_OWN_SETTER) or is_layer(holder)
        (setattr if is_special else object.__setattr__)(holder, key, value)  # It may be frozen.
    elif isinstance(holder, MutableSequence) and own is ABSENT:
        holder.append(value)
    elif isinstance(holder, MutableSequence | MutableMapping):
        holder[keys_by_step(holder).get(place[-1], key) if is_counted(place[-1]) else key] = value
    else:
        raise refusal(place)


def _overwrite(own: Any, value: Any) -> bool:
    """Others may hold the same container, and native code may hold an array's address."""
    with suppress(AttributeError, TypeError, ValueError, RuntimeError):  # It cannot be written.
        if are_alike(own, value) and not is_in_file(own):
            writable(own)[...] = value
            return True
    if isinstance(own, dict | set) and type(value) is type(own):
        own.clear()
        own.update(value)
        return True
    if isinstance(own, list) and type(value) is list:
        own[:] = value
        return True
    return False
