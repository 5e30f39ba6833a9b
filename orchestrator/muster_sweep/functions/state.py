"""Telling a function's state, which an executor makes for itself, from the settings that it must be given."""

import enum
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

from muster_sweep.functions.arrays import is_array, is_large_array
from muster_sweep.functions.ctypes_values import has_addresses, is_ctypes_data
from muster_sweep.functions.descriptions import (
    CONTAINERS,
    MOST_DEPTH,
    is_data,
    is_handle,
    is_id,
    is_named_scratch,
    is_of_process,
    is_plain,
    is_record,
    open_file,
)
from muster_sweep.functions.places import is_cached_property, items, members
from muster_sweep.functions.writes import Write, Writes


class State:
    def __init__(self, writes: Writes) -> None:
        self._writes = writes

    def is_written(self, holder: object, name: object) -> bool:
        return bool(self._writes.of(holder, name))

    def is_filled(self, container: object) -> bool:
        return isinstance(container, CONTAINERS) and self.is_written(container, None)

    def is_scratch(self, name: object, value: object) -> bool:
        return is_array(value) and (is_named_scratch(name) or self.is_written(value, None))

    def is_context(self, holder: object, name: object, value: object) -> bool:
        """Whether it is ctypes data with pointers that a call may have made, as for a native library."""
        is_made = self.is_written(holder, name) or self.is_filled(holder)
        return is_ctypes_data(value) and is_made and has_addresses(value)

    def includes(self, holder: object, name: Any, value: object) -> bool:
        """Whether the function may have put this value there, and an executor must do without it."""
        if is_handle(name, value) or is_ctypes_data(value):  # Native code may write to that.
            return True
        if is_cached_property(holder, name):
            return not (is_plain(value) or is_record(value) or callable(value))
        writes = self._writes.of(holder, name)
        return bool(writes) and (self._is_made(writes, value) or self._is_flag(holder, name))

    def may_be_patch(self, holder: object, name: Any, value: object) -> bool:
        """Whether state would be the same in every process, unless its caller had chosen another."""
        if is_ctypes_data(value):
            return True
        if type(value) is bool or is_array(value):
            return not self._is_flag(holder, name)
        if is_handle(name, value):  # A library numbers those that calls ask for in the order of the calls.
            is_asked_for = self.is_filled(value) or (self.is_written(holder, name) and not is_id(name))
            return is_plain(value) and not is_of_process(value) and not is_asked_for
        is_entry = isinstance(holder, dict) and isinstance(value, dict) and is_plain(value)
        if is_entry or is_record(value) or (isinstance(value, tuple) and not is_data(value)):
            return not self.holds_any(value)
        return not (is_data(value) or is_plain(value))

    def holds_any(self, value: object) -> bool:
        """Whether a container or a record holds state or an address."""
        return self.is_in(value) or any(map(is_of_process, members(value).values()))

    def is_cache(self, container: Any) -> bool:
        """Whether it holds objects, or marks work as done. Tuned settings, by contrast, are sent."""
        if not self.is_filled(container):
            return False
        return self._is_made(self._writes.of(container, None), container) or self._is_flag(container, None)

    def is_in(self, value: object, depth: int = 0) -> bool:
        """Whether a container or a record holds any state, or an array that is sent by itself."""
        if depth == MOST_DEPTH or not (isinstance(value, CONTAINERS) or is_record(value)):
            return False
        return self.is_cache(value) or any(
            self.includes(value, name, own)
            or self.is_scratch(name, own)
            or is_large_array(own)
            or self.is_in(own, depth + 1)
            for name, own in members(value).items()
        )

    def _is_made(self, writes: list[Write], value: Any) -> bool:
        """Whether it is a flag or a handle, and no setting that the function detects unless it is set."""
        name, is_mark = writes[0].name, any(write.is_mark for write in writes)
        if name is None:
            is_table = isinstance(value, dict) and is_plain(value) and not is_of_process(value)
            return not is_table or (is_mark and any(own is True for own in items(value).values()))
        if value is None or is_of_process(value) or open_file(name, value):
            return True
        if is_dataclass(value) or type(value) is SimpleNamespace:
            return not is_record(value)
        if writes[0].is_item:
            return not is_plain(value) or (is_mark and value is True)
        is_number = type(value) in (int, float) and value not in (0, 1)
        is_choice = is_number or name in self._writes.optional or isinstance(value, str | enum.Enum)
        return not (is_plain(value) and is_choice)

    def _is_flag(self, holder: object, name: str | None) -> bool:
        """Whether it was set along with state, which the function would not make again if it found it set."""
        for other in self._writes.beside(holder, name):
            if other.holder is holder and other.name == name:
                continue
            if other.name is None:
                value = other.holder if isinstance(other.holder, CONTAINERS) and other.holder else None
            else:
                value = members(other.holder).get(other.name)
            if value is not None and self._is_made([other], value):
                return True
        return False
