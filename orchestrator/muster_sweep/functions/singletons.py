"""Pickling a module's small objects so that they keep their identity, as a sentinel or a key must."""

import copy
from importlib import import_module
from typing import Any

from muster_sweep.functions.descriptions import content, is_plain, is_record
from muster_sweep.functions.places import Finder, Place, is_cached_property, namespace


def is_singleton(value: object) -> bool:
    return type(value) is object or (
        is_record(value) and not (is_plain(value) or hasattr(type(value), "__get__"))
    )


def reduced_by_place(value: object, place: Place) -> Any:
    """It goes by value too, in case the executor has another at that place."""
    if (duplicate := copy.copy(value)) is value:
        return NotImplemented
    return _found, (place, _description(value), duplicate)


def _description(value: object) -> str | None:
    """An executor makes cached properties for itself, since that may fill a table too."""
    return content(
        {name: own for name, own in namespace(value).items() if not is_cached_property(value, name)}
    )


def value_at(place: Place) -> object:
    return Finder(import_module, may_call=False).value(place)


def _found(place: Place, description: str, duplicate: object) -> object:
    own = value_at(place)
    return own if type(own) is type(duplicate) and _description(own) == description else duplicate
