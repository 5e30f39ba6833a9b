"""Sorting the values that a function reaches into its settings and its state."""

from collections.abc import Iterator
from contextvars import ContextVar
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from muster_sweep.functions.arrays import is_array
from muster_sweep.functions.assignment import Kind
from muster_sweep.functions.cached_calls import cached_calls
from muster_sweep.functions.ctypes_values import is_ctypes_data
from muster_sweep.functions.descriptions import (
    CONTAINERS,
    MOST_DEPTH,
    content,
    identity,
    is_librarys_table,
    is_named_handle,
    is_of_process,
    is_plain,
    is_record,
)
from muster_sweep.functions.patches import Attribute, Names
from muster_sweep.functions.places import (
    REGISTRY,
    RESULT,
    Place,
    is_counted,
    is_layer,
    items,
    keys_by_step,
    members,
    namespace,
)
from muster_sweep.functions.reach import Reach
from muster_sweep.functions.referents import Referents
from muster_sweep.functions.sharing import Shared, may_be_shared
from muster_sweep.functions.singletons import is_singleton
from muster_sweep.functions.state import State
from muster_sweep.functions.writes import Writes


class Setting(NamedTuple):
    key: object
    value: object
    kind: Kind
    #: Otherwise it is compared by its type here, and its members are settings too.
    is_whole: bool
    is_scratch: bool = False
    is_table: bool = False
    #: Whether it is sent whole where an executor has no object of its class.
    is_object: bool = False
    is_context: bool = False


def _referents(reach: Reach) -> Referents:
    """It widens the reach to what is looked up by a computed name."""
    referents = Referents()
    while True:
        referents.add(reach.functions, [holder.value for holder in reach.holders.values()])
        if not reach.open(referents.open_objects()):
            return referents


class Settings:
    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self._referents = _referents(reach)
        self._writes = Writes(self._referents)
        self._state = State(self._writes)
        self._withheld: set[Place] = set()
        self._doubtful: dict[Place, Setting] = {}
        self._caches: dict[Place, object] = {}
        self.found: dict[Place, Setting] = {}
        self.names: list[Names] = []
        for place, (holder, value) in reach.values.items():
            if place[-1] not in (RESULT, REGISTRY):
                self._add(place, holder, place[-1], value, Kind.attribute, 0)
            elif isinstance(value, dict | list):
                self._add_items(place, value, 0)
            elif place[-1] == RESULT and _is_buffer(value):
                self._doubtful[place] = Setting(((), {}), value, Kind.result, is_whole=True)
        for place, (holder, value) in reach.closed.items():
            self._add(place, holder, place[-1], value, Kind.closed, 0)
        read = frozenset(name for name in reach.names if not name.startswith("__"))
        for value, home, is_own in reach.holders.values():
            if home and reach.has_looked_in(namespace(value).get("__wrapped__")):
                self._add_results(home, value)
            if home and is_own and not isinstance(value, (ModuleType, ContextVar, *CONTAINERS)):
                self.names.append(Names(home, self._kept(value), None if is_layer(value) else read))

    def is_in_state(self, place: Place) -> bool:
        if place in self.found and self.found[place].kind is Kind.registered:
            place = place[:-2]
        return any(place[:end] in self._withheld for end in range(2, len(place) + 1))

    def state(self) -> dict[Place, Setting]:
        """An object that cannot be sent may be patched in its fields, if an executor can ask for it."""
        found = {
            place: own
            for place, own in self._doubtful.items()
            if not self.is_in_state(place[: -2 if own.kind is Kind.item else -1])
        }
        by_result = self._getters()
        getters = {at: by_result.get(id(own.value)) for at, own in found.items() if not is_record(own.value)}
        for place, own in self.found.items():
            if (getter := getters.get(place[:-1])) and own.kind is Kind.attribute and is_plain(own.value):
                found[*getter, RESULT, place[-1]] = own
        return found

    @cached_property
    def _ways(self) -> dict[Place, object]:
        return {place: own for place, own in self._reach.ways.items() if not self.is_in_state(place)}

    @cached_property
    def _unread_singletons(self) -> dict[Place, object]:
        """Those of modules and classes. The function may still hold one, or find it as a key."""
        return {
            (*home, name): own
            for holder, home, is_own in self._reach.holders.values()
            if home and is_own and issubclass(type(holder), ModuleType | type)
            for name, own in list(namespace(holder).items())
            if name not in self._reach.names and not name.startswith("__") and is_singleton(own)
        }

    def singletons(self) -> dict[int, Place]:
        read = [(place, own) for place, own in self._ways.items() if is_singleton(own)]
        found = [*sorted(read, key=lambda pair: len(pair[0])), *self._unread_singletons.items()]
        return {id(own): place for place, own in reversed(found)}

    def compared(self) -> dict[int, Place]:
        """Where the objects are, by their ids, from which the function may tell a copy."""
        return {
            id(own): place
            for place, own in self._ways.items()
            if place[-1] in self._reach.compared and may_be_shared(own)
            if is_array(own) or (self._reach.has_looked_in(own) and type(own) is not FunctionType)
        }

    def shared(self, attributes: dict[Place, Attribute]) -> list[Shared]:
        """An unread singleton tells which of an executor's objects of its class is which."""
        objects: dict[int, Shared] = {}

        def add(place: Place, value: object, kind: Kind | None) -> None:
            if id(value) not in objects:
                own = attributes.get(place)
                described = content(value) if is_singleton(value) else own and own.content
                objects[id(value)] = Shared(identity(value), described, {})
            objects[id(value)].places[place] = kind

        for place, value in self._ways.items():
            if id(value) in objects or may_be_shared(value):
                add(
                    place, value, _kind_of_place(self._ways.get(place[:-1]), place[-1], attributes.get(place))
                )
        classes = {type(value) for value in self._ways.values()}
        for place, value in self._unread_singletons.items():
            if type(value) in classes:
                add(place, value, Kind.attribute)
        return list(objects.values())

    def sent_with(self, place: Place) -> list[Place]:
        """An entry takes its table, and the flags that say it is filled, lest the function fill it again."""
        if (table := self._caches.get(place[:-1])) is None:
            return [place]
        flags = {(id(write.holder), write.name) for write in self._writes.beside(table, None)}
        found = (at for at, (holder, _) in self._reach.values.items() if (id(holder), at[-1]) in flags)
        return [*found, *((*place[:-1], step) for step in items(table))]

    def _getters(self) -> dict[int, Place]:
        """Where the functions without parameters are that return one object, by its id."""
        found: dict[int, Place] = {}
        for body in self._referents.bodies.values():
            results, place = body.variables[RESULT], self._reach.holders[id(body.function)].place
            if place and not body.parameters and len(results) == 1:
                found.setdefault(next(iter(results)), place)
        return found

    def _kept(self, holder: object) -> frozenset[object]:
        return frozenset((*members(holder), *self._writes.to.get(id(holder), ())))

    def _add(self, place: Place, holder: object, key: object, value: Any, kind: Kind, depth: int) -> None:
        state = self._state
        if state.includes(holder, place[-1], value):
            self._withheld.add(place)
            if state.may_be_patch(holder, place[-1], value):
                is_context = state.is_context(holder, place[-1], value)
                self._doubtful[place] = Setting(key, value, kind, is_whole=True, is_context=is_context)
        elif is_array(value):
            is_scratch = kind is Kind.closed or state.is_scratch(place[-1], value)
            self.found[place] = Setting(key, value, kind, is_whole=True, is_scratch=is_scratch)
        elif isinstance(value, CONTAINERS) and (content(value) is None or state.is_in(value)):
            is_object = self._is_object(place, holder, value)
            self.found[place] = Setting(key, value, kind, is_whole=False, is_object=is_object)
            self._add_items(place, value, depth)
        else:
            has_members = is_record(value) and (self._reach.has_looked_in(value) or state.is_in(value))
            is_whole = is_plain(value) or not has_members or state.is_written(holder, place[-1])
            is_table = is_librarys_table(value) and not self._reach.has_looked_in(value)
            is_table = is_table and not state.is_written(value, None)  # Then it is a cache.
            is_object = self._is_object(place, holder, value)
            self.found[place] = Setting(key, value, kind, is_whole, is_table=is_table, is_object=is_object)

    def _is_object(self, place: Place, holder: object, value: object) -> bool:
        """Only outermost ones are pickled, since each of the others may lead to all the rest."""
        is_own = self._reach.has_looked_in(value) or type(value) in CONTAINERS
        if not is_own or issubclass(type(value), ModuleType | type):
            return False
        if is_layer(value):
            return not is_layer(holder)
        if len(place) > 2 or any(map(is_named_handle, fields := members(value))):
            return False
        return all(is_plain(own) and not is_of_process(own) for own in fields.values() if type(own) is int)

    def _add_results(self, place: Place, function: Any) -> None:
        for step, call in cached_calls(function).items():
            result = function(*call[0], **call[1])
            is_mutable = is_record(result) or (isinstance(result, dict | list) and is_plain(result))
            if _is_buffer(result) or (is_mutable and not self._state.holds_any(result)):
                self._doubtful[*place, step] = Setting(call, result, Kind.result, is_whole=True)

    def _add_items(self, place: Place, container: Any, depth: int) -> None:
        if self._state.is_cache(container):
            self._withheld.add(place)
            self._caches[place] = container
            for step, key, item in _entries(container) if isinstance(container, dict) else ():
                if is_counted(step):
                    continue
                if callable(item):
                    self.found[*place, step] = Setting(key, item, Kind.registered, is_whole=True)
                if type(item) is not bool and self._state.may_be_patch(container, step, item):
                    is_context = self._state.is_context(container, step, item)
                    self._doubtful[*place, step] = Setting(key, item, Kind.item, True, is_context=is_context)
        elif depth < MOST_DEPTH:
            self.names.append(Names(place, self._kept(container), None))
            for step, key, item in _entries(container):
                self._add((*place, step), container, key, item, Kind.item, depth + 1)


def _is_buffer(result: object) -> bool:
    """Whether a caller may have written to the memory of what a cached function returns."""
    return is_array(result) or is_ctypes_data(result)


def _kind_of_place(holder: object, step: object, described: Attribute | None) -> Kind | None:
    """None if nothing can be assigned there."""
    if described:
        return None if issubclass(type(holder), tuple) else described.kind
    if type(holder) is FunctionType and str(step).startswith("<"):
        return Kind.closed
    return Kind.item if issubclass(type(holder), dict | list) else None


def _entries(container: Any) -> Iterator[tuple[str | int, object, object]]:
    keys = keys_by_step(container)
    return ((step, keys.get(step, step), item) for step, item in items(container).items())
