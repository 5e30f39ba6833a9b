"""Describing the values that a function finds in its modules, for an executor to compare with its own."""

from collections.abc import Callable, Set
from contextlib import suppress
from functools import partial
from types import ModuleType

from muster_sweep.functions.arrays import is_array
from muster_sweep.functions.assignment import Kind
from muster_sweep.functions.ctypes_values import is_ctypes_data, loaded_library, sent_data
from muster_sweep.functions.descriptions import (
    content,
    identity,
    is_of_process,
    is_plain,
    is_record,
    open_file,
    table_content,
)
from muster_sweep.functions.native_contexts import fields_without_addresses
from muster_sweep.functions.patches import Attribute, Names
from muster_sweep.functions.places import Place, namespace
from muster_sweep.functions.reach import Reach
from muster_sweep.functions.settings import Setting, Settings
from muster_sweep.functions.sharing import Sharing, views_by_block


class Read:
    """What a function and its helpers name: their settings, and the state in which a patch may hide."""

    def __init__(self, function: object, can_import: Callable[[str], bool]) -> None:
        self._settings = Settings(Reach(function, can_import))
        #: Where an executor finds each singleton, by its id.
        self.singletons = self._settings.singletons()
        #: The same for what the function must not hold a copy of.
        self.compared = self._settings.compared()

    def described(
        self, patches: Set[Place], dump: Callable[[object], bytes]
    ) -> tuple[list[Attribute | Names], Sharing, list[Attribute]]:
        """The settings, how they share objects, and the state. State among `patches` counts as a setting."""
        settings = self._settings
        found = {place: own for place, own in settings.found.items() if not settings.is_in_state(place)}
        attributes = {place: _described(place, own, dump) for place, own in found.items()}
        sent: list[Attribute | Names] = [
            *attributes.values(),
            *(names for names in settings.names if not settings.is_in_state(names.place)),
        ]
        state: list[Attribute] = []
        patches = {own for place in patches for own in settings.sent_with(place)}
        for place, setting in settings.state().items():
            own = _described(place, setting, dump)
            if own.kind is not Kind.attribute and own.pickled is None:
                continue  # An autotuner may choose another native kernel in each process.
            (sent if place in patches else state).append(own)
        views = views_by_block({place: own.value for place, own in found.items()})
        return sent, Sharing(settings.shared(attributes), views), state


def _described(place: Place, setting: Setting, dump: Callable[[object], bytes]) -> Attribute:
    key, value, kind, is_whole, is_scratch, is_table, is_object, is_context = setting
    described = (table_content if is_table else content)(value) if is_whole else None
    pickled = None
    is_sent = described or is_array(value) or is_record(value) or isinstance(value, partial | ModuleType)
    if is_sent or is_object or _is_hook(place, value) or hasattr(value, "__name__"):
        with suppress(Exception):  # That matters only if the executor's own value differs.
            pickled = dump((key, sent_data(value) if is_ctypes_data(value) else value))
    is_constant = is_plain(value)
    return Attribute(
        place=place,
        kind=kind,
        identity=None if is_constant and is_whole else identity(value),
        content=described,
        is_of_process=is_constant and is_of_process(value),
        file=open_file(place[-1], value),
        library=loaded_library(value),
        pickled=pickled,
        is_array=is_array(value),
        is_scratch=is_scratch,
        is_table=is_table,
        context=fields_without_addresses(value) if is_context else None,
    )


def _is_hook(place: Place, value: object) -> bool:
    """A layer's hook may be an object, as that of pruning is."""
    return str(place[-2]).endswith("_hooks") and all(map(is_plain, namespace(value).values()))
