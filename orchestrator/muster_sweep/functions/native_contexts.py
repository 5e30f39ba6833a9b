"""Finding a patch in a context: ctypes data with pointers, which a function makes for a native library.

Its counters and sizes differ between processes, so only what no call has changed is compared.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar

import numpy as np

from muster_sweep.functions.ctypes_values import are_addresses, is_ctypes_data
from muster_sweep.functions.places import Place


def _fields(value: Any) -> Any:
    """Its bytes, in pairs of 32-bit numbers."""
    data = bytes(value)
    return np.frombuffer(data + bytes(-len(data) % 8), np.uint32).reshape(-1, 2)


def fields_without_addresses(value: Any) -> Any:
    """Its fields, with the addresses masked."""
    fields = _fields(value)
    return np.ma.array(fields, mask=are_addresses(fields.view(np.uint64)).repeat(2, axis=1))


class NativeContexts:
    """These run in an executor."""

    #: The fields after the first call, masked where a later call has changed them.
    _seen: ClassVar[dict[Place, Any]] = {}

    @classmethod
    def watching(
        cls, function: Callable[..., Any], find: Callable[[], dict[Place, object]]
    ) -> Callable[..., Any]:
        @wraps(function, updated=())
        def watched(*positional: Any, **keywords: Any) -> Any:
            result = function(*positional, **keywords)
            for place, value in find().items():
                if is_ctypes_data(value):
                    cls._see(place, _fields(value))
            return result

        return watched

    @classmethod
    def _see(cls, place: Place, fields: Any) -> None:
        if place not in cls._seen or cls._seen[place].shape != fields.shape:
            cls._seen[place] = np.ma.array(fields, mask=False)
        cls._seen[place].mask |= cls._seen[place].data != fields

    @classmethod
    def differs(cls, place: Place, own: object, callers: Any) -> bool:
        """Whether the caller's fields differ from steady ones of this process, other than in addresses."""
        cls._see(place, _fields(own))
        fields = np.ma.masked_where(cls._seen[place].mask, fields_without_addresses(own))
        return fields.shape != callers.shape or bool((fields != callers).filled(False).any())
