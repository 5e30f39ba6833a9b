"""Giving an executor the values that a function finds in its modules, which its caller may have patched.

An executor imports modules afresh, so it would otherwise check other code than the caller runs.
"""

import enum
import inspect
import io
import logging
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cached_property, partial
from importlib import import_module
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, ClassVar, NamedTuple

from muster import LoadError
from muster_sweep.functions.descriptions import (
    CONTAINERS,
    content,
    identity,
    is_array,
    is_data,
    is_large_array,
    is_of_process,
    is_plain,
    is_record,
    open_file,
)
from muster_sweep.functions.places import Place, follow, is_layer, namespace
from muster_sweep.functions.reach import Reach

_ABSENT = object()


class Attribute(NamedTuple):
    place: Place
    #: Plain data have none.
    identity: tuple[str, ...] | None
    content: str | None
    is_of_process: bool
    #: Where it leads, if it is a file descriptor.
    file: str | None
    #: None if it cannot be sent.
    pickled: bytes | None

    def is_patch_of(self, holder: object) -> bool:
        """Whether it differs from what the executor's own import has put in the object at its place."""
        name = self.place[-1]
        if name in namespace(holder):
            return self._replaces(namespace(holder)[name])
        if holder is None or type(holder) is dict:
            return False
        inherited = inspect.getattr_static(holder, name, _ABSENT)
        if inherited is not _ABSENT and not isinstance(inherited, cached_property):
            return self._replaces(inherited) and not inspect.ismemberdescriptor(inherited)
        if self.is_of_process or self.file:
            return False
        if inherited is _ABSENT:  # Without it the function fails, but a layer just skips a part.
            return is_layer(holder) or (self.content is not None and self.pickled is not None)
        return self.identity is None

    def _replaces(self, own: object) -> bool:
        if isinstance(own, io.IOBase | logging.Logger):  # These compute nothing, and pytest captures them.
            return False
        if self.is_of_process and is_plain(own) and is_of_process(own):
            return False
        if self.file and self.file == open_file(self.place[-1], own):
            return False
        differs_in_kind = self.identity is not None and self.identity != identity(own)
        return differs_in_kind or (self.content is not None and self.content != content(own))


def attributes_read(
    function: object, can_import: Callable[[str], bool], dump: Callable[[object], bytes]
) -> list[Attribute]:
    """The attributes that a function and its helpers name, apart from the state that they keep."""
    attributes = []
    for place, value, is_whole in _settings(Reach(function, can_import)):
        described, pickled, is_constant = content(value) if is_whole else None, None, is_plain(value)
        if described is None and is_data(value):
            continue
        is_sent = described or is_record(value) or isinstance(value, partial | ModuleType)
        if (is_sent or hasattr(value, "__name__")) and not is_large_array(value):
            with suppress(Exception):  # That matters only if the executor's own value differs.
                pickled = dump(value)
        kind = None if is_constant else identity(value)
        is_own, file = is_constant and is_of_process(value), open_file(place[-1], value)
        attributes.append(Attribute(place, kind, described, is_own, file, pickled))
    return attributes


def _settings(reach: Reach) -> Iterator[tuple[Place, object, bool]]:
    """The values that are no state, each with whether to compare it whole, and not by its attributes."""
    state = {p for p, value in reach.values.items() if p[-1] in reach.filled and _is_state(value)}
    for place, value in reach.values.items():
        name = place[-1]
        within = [end for end in range(2, len(place) + 1) if place[:end] in state]
        is_registered = within == [len(place) - 1] and callable(value)
        if reach.assigned.intersection(place[1:-1]) or (within and not is_registered):
            continue
        if name not in reach.assigned:
            has_state = reach.has_looked_in(value) or reach.assigned.intersection(namespace(value))
            yield place, value, is_plain(value) or not (is_record(value) and has_state)
        elif name not in reach.assigned_together and _is_choice(name, value, name in reach.optional):
            yield place, value, True


def _is_state(filled: Any) -> bool:
    """Whether a container holds objects, or marks work as done. Tuned settings, by contrast, are sent."""
    if not isinstance(filled, dict):
        return isinstance(filled, CONTAINERS)
    return not is_plain(filled) or any(item is True for item in filled.values())


def _is_choice(name: str, value: object, is_optional: bool) -> bool:
    """Whether it is a setting that the function detects unless it is set, and no flag or handle."""
    if value is None or is_of_process(value) or open_file(name, value):
        return False
    if is_dataclass(value) or type(value) is SimpleNamespace:
        return is_record(value)
    is_number = type(value) in (int, float) and value not in (0, 1)
    return is_plain(value) and (is_optional or is_number or isinstance(value, str | enum.Enum))


class Patches:
    """These run in an executor."""

    #: Whether this process has taken a caller's value, which a later check must not find.
    are_applied: ClassVar[bool] = False

    @staticmethod
    def are_needed(attributes: Iterable[Attribute]) -> bool:
        """Whether any would change a module that is loaded. Caches may hold what follows from its values."""
        return any(
            own.is_patch_of(follow(sys.modules.get(own.place[0]), own.place[1:-1], may_call=False))
            for own in attributes
        )

    @classmethod
    def apply(cls, attributes: Iterable[Attribute]) -> None:
        """Raises LoadError if a value differs here, and cannot be sent."""
        for attribute in attributes:
            place, holder = attribute.place, None
            with suppress(Exception):  # If the function needs the module, calling it will say so.
                holder = follow(import_module(place[0]), place[1:-1], may_call=True)
            if not attribute.is_patch_of(holder):
                continue
            if attribute.pickled is None:
                raise LoadError(
                    f"{'.'.join(map(str, place))} was set after its module was imported, and its value "
                    "cannot be sent to an executor; set it inside the function"
                )
            cls.are_applied = True
            _assign(holder, place[-1], pickle.loads(attribute.pickled))


def _assign(holder: Any, name: str, value: Any) -> None:
    """Others may hold the same container, and native code may hold an array's address."""
    own = namespace(holder).get(name)
    if is_array(own) and is_array(value) and (own.shape, own.dtype) == (value.shape, value.dtype):
        with suppress(TypeError, ValueError, RuntimeError):  # It cannot be written.
            own[...] = value
            return
    if isinstance(own, dict | set) and type(value) is type(own):
        own.clear()
        own.update(value)
    elif isinstance(own, list) and type(value) is list:
        own[:] = value
    elif type(holder) is dict:
        holder[name] = value
    elif isinstance(holder, type | FunctionType | ModuleType) or is_layer(holder):
        setattr(holder, name, value)
    else:
        object.__setattr__(holder, name, value)  # It may be frozen.
