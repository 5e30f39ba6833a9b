"""The calls whose results a `functools.lru_cache` holds."""

import gc
from typing import Any

from muster_sweep.functions.descriptions import is_plain, is_record


def cached_calls(function: Any) -> dict[str, tuple[tuple[object, ...], dict[str, object]]]:
    """The arguments and keywords of those that another process can make too, by their text.

    The cache shows its table only to the garbage collector. In a key, a bare object precedes the keywords.
    A `typed` cache adds the type of each value.
    """
    if type(function).__name__ != "_lru_cache_wrapper":
        return {}
    tables = [own for own in gc.get_referents(function) if type(own) is dict and own is not vars(function)]
    calls = {}
    for key in list(tables[-1]):
        words = key if type(key) is tuple else (key,)
        end = next((index for index, own in enumerate(words) if type(own) is object), len(words))
        if function.cache_parameters()["typed"]:
            keywords = (len(words) - 2 * end) // 3
            words = words[: len(words) // 2] if end == len(words) else words[: end + 1 + 2 * keywords]
        if words and all(is_plain(own) or is_record(own) for own in (*words[:end], *words[end + 1 :])):
            call = words[:end], dict(zip(words[end + 1 :: 2], words[end + 2 :: 2], strict=True))
            calls[repr(call)] = call
    return calls
