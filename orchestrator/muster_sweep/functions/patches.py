"""Giving an executor the values that a function finds in its modules, which its caller may have patched.

An executor imports modules afresh, so it would otherwise check other code than the caller runs.
"""

import inspect
import io
import logging
import pickle
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

from muster import LoadError
from muster_sweep.functions.arrays import form, is_dense, is_poison
from muster_sweep.functions.assignment import ABSENT, Kind, dotted, found_at, put, refusal
from muster_sweep.functions.ctypes_values import LoadedLibrary
from muster_sweep.functions.descriptions import (
    content,
    identity,
    is_of_process,
    is_plain,
    open_file,
    table_content,
)
from muster_sweep.functions.native_contexts import NativeContexts
from muster_sweep.functions.places import (
    Finder,
    Place,
    is_cached_property,
    is_layer,
    keys_by_step,
    namespace,
)
from muster_sweep.functions.sharing import Sharing


class Attribute(NamedTuple):
    place: Place
    kind: Kind
    #: Plain data have none.
    identity: tuple[str, ...] | None
    content: str | None
    is_of_process: bool
    #: Where it leads, if it is a file descriptor.
    file: str | None
    library: LoadedLibrary | None
    #: Its name or key, and its value. None if it cannot be sent.
    pickled: bytes | None
    is_array: bool
    is_scratch: bool
    #: Whether its content is that of a library's table.
    is_table: bool
    #: Its fields, if it is a native library's context.
    context: Any

    @property
    def is_opaque(self) -> bool:
        """Whether it is an array whose values cannot be compared, so that it is always sent."""
        return self.is_array and self.content is None

    def is_patch(self, finder: Finder) -> bool:
        """Whether it differs from what the executor's own import has put at its place."""
        holder, name = finder.value(self.place[:-1]), self.place[-1]
        if (own := found_at(finder, self.place, self.kind)) is not ABSENT:
            return self._replaces(own)
        if holder is None or self.is_of_process or self.file or self.kind in (Kind.registered, Kind.closed):
            return False
        if self.kind in (Kind.item, Kind.result) or is_cached_property(holder, name):
            return True
        if (inherited := inspect.getattr_static(holder, name, ABSENT)) is not ABSENT:
            return self._replaces(inherited) and not inspect.ismemberdescriptor(inherited)
        # Without it the function fails, but a layer just skips a part.
        return is_layer(holder) or (self.pickled is not None and (self.is_array or self.content is not None))

    def differs_from_made(self, finder: Finder) -> bool:
        """Whether the function has put another value at its place. None may mean that it needed none."""
        own = found_at(finder, self.place, self.kind)
        if self.context is not None and own is not ABSENT and self.identity == identity(own):
            return NativeContexts.differs(self.place, own, self.context)
        return own is not ABSENT and (own is not None or self.pickled is not None) and self._replaces(own)

    def _replaces(self, own: object) -> bool:
        if isinstance(own, io.IOBase | logging.Logger):  # These compute nothing, and pytest captures them.
            return False
        if self.is_of_process and is_plain(own) and is_of_process(own):
            return False
        if self.is_opaque or (self.library and self.library.replaces(own)):
            return True
        if self.file and self.file == open_file(self.place[-1], own):
            return False
        differs_in_kind = self.identity is not None and self.identity != identity(own)
        if self.content is None or self.content == (table_content if self.is_table else content)(own):
            return differs_in_kind
        # Unwritten scratch stays so, and a function fails if it relies on what its caller's happens to hold.
        is_scratch = self.is_scratch and is_dense(own)
        return not (is_scratch and self.content.startswith(form(own)) and is_poison(own))

    def apply(self, finder: Finder, may_overwrite: bool) -> None:
        if self.pickled is None and self.is_opaque:
            raise LoadError(
                f"{dotted(self.place)} can be neither compared nor sent to an executor; "
                "make it inside the function"
            )
        is_descriptor = self.file and open_file(self.place[-1], finder.value(self.place))
        if self.pickled is None or is_descriptor:
            raise refusal(self.place)
        key, value = pickle.loads(self.pickled)
        is_other = callable(value) and self.identity not in (None, identity(value))
        if is_other and value is finder.value(self.place):
            raise LoadError(
                f"{dotted(self.place)} was replaced by a wrapper of the same name, and an executor finds "
                "only the original; give the wrapper its own name, without functools.wraps"
            )
        put(finder, self.place, self.kind, key, value, may_overwrite or self.kind is Kind.result)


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

    def apply(self, finder: Finder, may_overwrite: bool) -> None:
        holder = finder.value(self.place)
        keys = keys_by_step(holder)
        for name in reversed(self._deleted(finder)):
            if isinstance(holder, dict | list):
                del holder[keys.get(name, name)]
            elif isinstance(holder, tuple):
                raise refusal(self.place)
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

    @staticmethod
    def watching(function: Callable[..., Any], state: Iterable[Attribute]) -> Callable[..., Any]:
        """The function, which also notes what each call does to its contexts."""
        contexts = [own for own in state if own.context is not None]

        def find() -> dict[Place, object]:
            finder = Finder(sys.modules.get, may_call=False)
            return {own.place: found_at(finder, own.place, own.kind) for own in contexts}

        return NativeContexts.watching(function, find) if contexts else function

    @classmethod
    def among(cls, state: Iterable[Attribute]) -> list[Attribute]:
        """After a function has run: where its caller has neither the import's value nor one that it makes."""
        finder = Finder(sys.modules.get, may_call=True)
        changed = (own for own in state if not own.content or own.content != cls._imported.get(own.place))
        return [own for own in changed if own.differs_from_made(finder)]

    @staticmethod
    def are_needed(attributes: Iterable[Attribute | Names], sharing: Sharing) -> bool:
        """Whether any would change a module that is loaded. Caches may hold what follows from its values."""
        finder = Finder(sys.modules.get, may_call=False)
        return sharing.is_patch() or any(own.is_patch(finder) for own in attributes)

    @classmethod
    def apply(cls, attributes: list[Attribute | Names], sharing: Sharing) -> bool:
        """Returns whether any was needed. Raises LoadError if a value differs here, and cannot be sent."""
        before, finder = len(cls.applied), Finder(import_module, may_call=False)
        for own in attributes:
            finder.value(own.place[:1])
        cls.applied += map(dotted, sharing.apply())
        matched = cls._match(attributes, may_overwrite=True)
        misplaced = sharing.misplaced_views()
        for view in (own for own in attributes if isinstance(own, Attribute) and own.place in misplaced):
            cls.applied.append(dotted(view.place))
            view.apply(Finder(import_module, may_call=True), may_overwrite=False)
        cls.applied += map(dotted, sharing.apply())  # Each place has got its own copy of what was sent.
        if len(cls.applied) == before:
            return False
        # Writing to an array or a table has also changed what shares it here alone, such as a view.
        before = len(cls.applied)
        cls._match(matched, may_overwrite=False)
        finder = Finder(import_module, may_call=True)
        for own in matched if len(cls.applied) > before else ():
            if own.is_patch(finder):
                raise refusal(own.place)
        return True

    @classmethod
    def _match(cls, attributes: list[Attribute | Names], may_overwrite: bool) -> list[Attribute | Names]:
        """Returns those that were the caller's once it had come to them."""
        finder, matched = Finder(import_module, may_call=True), []
        for own in attributes:
            finder.value(own.place)  # Making a cached property may start something.
            if own.is_patch(finder):
                cls.applied.append(dotted(own.place))
                own.apply(finder, may_overwrite)
                if own.is_patch(finder := Finder(import_module, may_call=True)):
                    continue
            matched.append(own)
        return matched
