"""Giving an executor the values that a function finds in its modules, which its caller may have patched.

An executor imports modules afresh, so it would otherwise check other code than the caller runs.
"""

import enum
import inspect
import io
import logging
import pickle
import sys
import threading
from collections.abc import Iterable, MutableMapping, MutableSequence
from contextlib import suppress
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, ClassVar, NamedTuple

from muster import LoadError
from muster_sweep.functions.arrays import are_alike, form, is_array, is_poison, stored
from muster_sweep.functions.cached_calls import cached_calls
from muster_sweep.functions.descriptions import (
    content,
    identity,
    is_of_process,
    is_plain,
    open_file,
)
from muster_sweep.functions.places import (
    RESULT,
    Finder,
    Place,
    is_cached_property,
    is_layer,
    keys_by_step,
    namespace,
    parts,
)

_ABSENT = object()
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


class Attribute(NamedTuple):
    place: Place
    kind: Kind
    #: Plain data have none.
    identity: tuple[str, ...] | None
    content: str | None
    is_of_process: bool
    #: Where it leads, if it is a file descriptor.
    file: str | None
    #: Its name or key, and its value. None if it cannot be sent.
    pickled: bytes | Path | None
    is_array: bool
    is_scratch: bool

    def is_patch(self, finder: Finder) -> bool:
        """Whether it differs from what the executor's own import has put at its place."""
        holder, name = finder.value(self.place[:-1]), self.place[-1]
        if (own := _own(finder, self.place, self.kind)) is not _ABSENT:
            return self._replaces(own)
        if holder is None or self.is_of_process or self.file or self.kind in (Kind.registered, Kind.closed):
            return False
        if self.kind in (Kind.item, Kind.result) or is_cached_property(holder, name):
            return True
        if (inherited := inspect.getattr_static(holder, name, _ABSENT)) is not _ABSENT:
            return self._replaces(inherited) and not inspect.ismemberdescriptor(inherited)
        # Without it the function fails, but a layer just skips a part.
        return is_layer(holder) or (self.content is not None and self.pickled is not None)

    def differs_from_made(self, finder: Finder) -> bool:
        """Whether the function has put another value at its place. None may mean that it needed none."""
        own = _own(finder, self.place, self.kind)
        return own is not _ABSENT and (own is not None or self.pickled is not None) and self._replaces(own)

    def _replaces(self, own: object) -> bool:
        if isinstance(own, io.IOBase | logging.Logger):  # These compute nothing, and pytest captures them.
            return False
        if self.is_of_process and is_plain(own) and is_of_process(own):
            return False
        if self.file and self.file == open_file(self.place[-1], own):
            return False
        if (
            self.is_scratch
            and is_array(own)
            and (self.content or "").startswith(form(own))
            and is_poison(own)
        ):
            return False  # So a function fails if it relies on what its caller's happens to hold.
        differs_in_kind = self.identity is not None and self.identity != identity(own)
        return differs_in_kind or (self.content is not None and self.content != content(own))

    def apply(self, finder: Finder) -> None:
        if self.pickled is None:
            raise _refusal(self.place)
        pickled = stored(self.pickled) if isinstance(self.pickled, Path) else self.pickled
        key, value = pickle.loads(pickled)
        is_other = callable(value) and self.identity not in (None, identity(value))
        if is_other and value is finder.value(self.place):
            raise LoadError(
                f"{dotted(self.place)} was replaced by a wrapper of the same name, and an executor finds "
                "only the original; give the wrapper its own name, without functools.wraps"
            )
        _put(finder, self.place, self.kind, key, value)


class Names(NamedTuple):
    """The items or attributes that an object has, so that an executor drops those that were deleted."""

    place: Place
    kept: frozenset[object]
    #: None if the function may read any.
    read: frozenset[str] | None

    def is_patch(self, finder: Finder) -> bool:
        return bool(self._deleted(finder))

    def _deleted(self, finder: Finder) -> list[Any]:
        holder = finder.value(self.place)
        names = finder.items(self.place) if isinstance(holder, dict | list | tuple) else namespace(holder)
        names = (name for name in names if name not in self.kept and (self.read is None or name in self.read))
        return [name for name in names if not is_cached_property(holder, name)]

    def apply(self, finder: Finder) -> None:
        holder = finder.value(self.place)
        keys = keys_by_step(holder)
        for name in reversed(self._deleted(finder)):
            if isinstance(holder, dict | list):
                del holder[keys.get(name, name)]
            elif isinstance(holder, tuple):
                raise _refusal(self.place)
            else:
                delattr(holder, name)


class Patches:
    """These run in an executor."""

    #: Where this process has taken a caller's value, which a later check must not find.
    applied: ClassVar[list[str]] = []
    #: What the places of state held before any function had run. None if that was absent or unknown.
    _imported: ClassVar[dict[Place, str | None]] = {}

    @classmethod
    def remember(cls, state: Iterable[Attribute]) -> None:
        finder = Finder(import_module, may_call=False)
        for own in state:
            cls._imported.setdefault(own.place, content(finder.value(own.place)))

    @classmethod
    def among(cls, state: Iterable[Attribute], has_failed: bool) -> set[Place]:
        """After a function has run: where its caller has neither the import's value nor one that it makes.

        A caller's array excuses no failure, since that may come of reading what the function never stored.
        """
        state = (own for own in state if not (has_failed and own.is_array))
        finder = Finder(sys.modules.get, may_call=True)
        changed = (own for own in state if not own.content or own.content != cls._imported.get(own.place))
        return {own.place for own in changed if own.differs_from_made(finder)}

    @staticmethod
    def are_needed(attributes: Iterable[Attribute | Names]) -> bool:
        """Whether any would change a module that is loaded. Caches may hold what follows from its values."""
        finder = Finder(sys.modules.get, may_call=False)
        return any(own.is_patch(finder) for own in attributes)

    @classmethod
    def apply(cls, attributes: Iterable[Attribute | Names]) -> None:
        """Raises LoadError if a value differs here, and cannot be sent."""
        finder = Finder(import_module, may_call=True)
        for own in attributes:
            finder.value(own.place)  # Making a cached property may start something.
            if own.is_patch(finder):
                cls.applied.append(dotted(own.place))
                own.apply(finder)
                finder = Finder(import_module, may_call=True)


def dotted(place: Place) -> str:
    return ".".join(map(str, place))


def _refusal(place: Place) -> LoadError:
    return LoadError(
        f"{dotted(place)} was set after its module was imported, and its value cannot be sent to an "
        "executor; set it inside the function"
    )


def _own(finder: Finder, place: Place, kind: Kind) -> Any:
    at, name = place[:-1], place[-1]
    if kind is Kind.result:
        if name == RESULT:
            return parts(finder.value(at)).get(name, _ABSENT)
        call = finder.read(cached_calls, at).get(name)
        return finder.value(at)(*call[0], **call[1]) if call else _ABSENT
    if kind is Kind.closed:
        return parts(finder.value(at)).get(name, _ABSENT)
    own = namespace(finder.value(at)) if kind is Kind.attribute else finder.items(at)
    return own.get(name, _ABSENT)


def _put(finder: Finder, place: Place, kind: Kind, key: Any, value: Any) -> None:
    holder = finder.value(place[:-1])
    own = holder(*key[0], **key[1]) if kind is Kind.result else _own(finder, place, kind)
    if _overwrite(own, value):
        return
    if kind is Kind.result and type(own) is type(value):
        for name, field in namespace(value).items():
            object.__setattr__(own, name, field)
    elif kind is Kind.closed and own is not _ABSENT:
        holder.__closure__[holder.__code__.co_freevars.index(key.strip("<>"))].cell_contents = value
    elif type(holder) is ContextVar:
        holder.set(value)
    elif kind is Kind.attribute:
        is_special = isinstance(holder, _WITH_OWN_SETTER) or is_layer(holder)
        (setattr if is_special else object.__setattr__)(holder, key, value)  # It may be frozen.
    elif isinstance(holder, MutableSequence) and own is _ABSENT:
        holder.append(value)
    elif isinstance(holder, MutableSequence | MutableMapping):
        holder[key] = value
    else:
        raise _refusal(place)


def _overwrite(own: Any, value: Any) -> bool:
    """Others may hold the same container, and native code may hold an array's address."""
    if are_alike(own, value):
        with suppress(TypeError, ValueError, RuntimeError):  # It cannot be written.
            own[...] = value
            return True
    if isinstance(own, dict | set) and type(value) is type(own):
        own.clear()
        own.update(value)
        return True
    if isinstance(own, list) and type(value) is list:
        own[:] = value
        return True
    return False
