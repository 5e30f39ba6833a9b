"""Making the same places share an object in an executor as in its caller.

Otherwise a patch of `CONFIG` would change `DEFAULT` too, wherever the import has given both one object.
"""

import copy
import io
import logging
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from types import MethodType, ModuleType
from typing import Any, NamedTuple

from muster_sweep.functions.arrays import address, form, is_array
from muster_sweep.functions.assignment import Kind, put, refusal
from muster_sweep.functions.descriptions import content, identity, is_plain
from muster_sweep.functions.memory import Extent, extent, overlapping
from muster_sweep.functions.places import Finder, Place, is_layer, keys_by_step, namespace

#: These cannot be changed, are told apart by their names, or compute nothing.
_UNSHARED = (
    *(tuple, frozenset, MethodType, ModuleType, type),
    *(io.IOBase, logging.Logger, type(threading.Lock()), type(threading.RLock())),
)


def may_be_shared(value: object) -> bool:
    """Whether it matters which places hold this very object."""
    return not (issubclass(type(value), _UNSHARED) or is_plain(value))


class Shared(NamedTuple):
    """One of the caller's objects."""

    identity: tuple[str, ...]
    content: str | None
    #: The kind is None where nothing can be assigned, as in a tuple.
    places: dict[Place, Kind | None]


class View(NamedTuple):
    form: str
    #: None if it fills its block. Where the others begin in that may depend on the block's address.
    offset: int | None


class Views(NamedTuple):
    """The caller's arrays in one block of memory."""

    places: dict[Place, View]
    are_one_object: bool

    def lie_alike(self, found: dict[Place, Any], blocks: set[Extent | None]) -> bool:
        pairs = [(view, found[place]) for place, view in self.places.items()]
        if self.are_one_object or all(own is None for _, own in pairs):
            return True
        if len(blocks) > 1 or None in blocks or any(form(own) != view.form for view, own in pairs):
            return False
        return len({address(own) - view.offset for view, own in pairs if view.offset is not None}) <= 1


def _by_block(values: dict[Place, Any]) -> dict[Extent, dict[Place, Any]]:
    """The arrays in each block of memory. Blocks that overlap count as one."""
    arrays: dict[Extent, dict[Place, Any]] = {}
    for place, value in values.items():
        if (block := extent(value)) and block.size:
            arrays.setdefault(block, {})[place] = value
    return {
        group[0]._replace(size=max(own.end for own in group) - group[0].start): {
            place: value for own in group for place, value in arrays[own].items()
        }
        for group in overlapping(arrays)
    }


def views_by_block(values: dict[Place, Any]) -> list[Views]:
    """The largest block comes first."""
    return [
        Views(
            {
                place: View(form(own), address(own) - block.start if own.nbytes < block.size else None)
                for place, own in arrays.items()
            },
            len(set(map(id, arrays.values()))) == 1,
        )
        for block, arrays in sorted(_by_block(values).items(), key=lambda pair: -pair[0].size)
    ]


class _Move(NamedTuple):
    places: dict[Place, Kind | None]
    value: object
    #: Whether another of the caller's objects stands for this one, so that these places need a copy.
    is_taken: bool

    @property
    def depth(self) -> int:
        return min(map(len, self.places))


class Sharing(NamedTuple):
    objects: list[Shared]
    views: list[Views]

    def is_patch(self) -> bool:
        return any(self._moves()) or bool(self.misplaced_views())

    def misplaced_views(self) -> set[Place]:
        """Those that must all be replaced by the caller's, since they lie otherwise in an executor."""
        finder = Finder(sys.modules.get, may_call=False)
        found = {place: finder.value(place) for views in self.views for place in views.places}
        homes = {place: block for block, arrays in _by_block(found).items() for place in arrays}
        misplaced: set[Place] = set()
        taken: set[Extent | None] = set()
        for views in self.views:
            blocks = set(map(homes.get, views.places))
            if blocks.isdisjoint(taken) and views.lie_alike(found, blocks):
                taken |= blocks - {None}
            else:
                misplaced.update(views.places)
        return misplaced

    def apply(self) -> list[Place]:
        """Returns the places that it assigns. The shallowest go first, since others lead through them."""
        moved: dict[Place, Kind | None] = {}
        while moves := [move for move in self._moves() if any(own not in moved for own in move.places)]:
            depth = min(move.depth for move in moves)
            for places, value, is_taken in (move for move in moves if move.depth == depth):
                value = _copied(value, next(iter(places))) if is_taken else value
                for place in sorted(places, key=len):
                    _assign(place, places[place], value)
                moved |= places
        return list(moved)

    def _moves(self) -> Iterator[_Move]:
        """Each of the caller's objects gets one of the executor's. Those with the least choice go first."""
        finder = Finder(sys.modules.get, may_call=False)
        found = [(shared, _choices(shared, finder)) for shared in self.objects]
        claims = Counter(id(own) for _, choices in found for own in choices)

        def order(pair: tuple[Shared, list[object]]) -> tuple[bool, int, bool]:
            shared, choices = pair
            is_changed = any(claims[id(own)] > 1 and content(own) != shared.content for own in choices)
            return None not in shared.places.values(), len(choices), is_changed

        taken: set[int] = set()
        for shared, choices in sorted((pair for pair in found if pair[1]), key=order):
            value = next((own for own in choices if id(own) not in taken), choices[0])
            is_taken = id(value) in taken
            taken.add(id(value))
            places = [place for place, own in _held(shared, finder) if is_taken or own is not value]
            if places and not (is_taken and _is_code(value)):
                yield _Move({place: shared.places[place] for place in places}, value, is_taken)


def _held(shared: Shared, finder: Finder) -> Iterator[tuple[Place, object]]:
    """What the executor has at its places. An object of another kind in a closure may be a placeholder."""
    for place, kind in shared.places.items():
        own = finder.value(place)
        if own is not None and (kind in (Kind.attribute, Kind.item) or identity(own) == shared.identity):
            yield place, own


def _choices(shared: Shared, finder: Finder) -> list[object]:
    """The executor's objects of its kind. Those that cannot be replaced come first."""
    held = sorted(_held(shared, finder), key=lambda pair: shared.places[pair[0]] is not None)
    return list({id(own): own for _, own in held if identity(own) == shared.identity}.values())


def _is_code(value: object) -> bool:
    """A caller has two of one function once it has reloaded a module. Any other is sent as a patch."""
    return callable(value) and (bool(identity(value)[1]) or "__wrapped__" in namespace(value))


def _copied(value: Any, place: Place) -> object:
    """Its members are patched afterwards. A shallow copy of a tensor or a layer would share its storage."""
    try:
        return copy.deepcopy(value) if is_array(value) or is_layer(value) else copy.copy(value)
    except Exception:
        raise refusal(place) from None


def _assign(place: Place, kind: Kind | None, value: object) -> None:
    finder = Finder(sys.modules.get, may_call=False)
    if finder.value(place) is value:  # An earlier place leads to the same holder.
        return
    if kind is None:
        raise refusal(place)
    key = keys_by_step(finder.value(place[:-1])).get(place[-1], place[-1])
    put(finder, place, kind, key, value, may_overwrite=False)
