"""Recognising the parts of a JSON pack's entries by their bytes, which spares decoding them again."""

from collections.abc import Callable
from itertools import count
from operator import attrgetter
from typing import Any

from msgspec import MsgspecError, Raw, defstruct, json

from muster.packs.collect import PARTS, Batch
from muster.packs.steps import _KEYS

#: Neither is JSON, so neither can be in a file.
_ABSENT, _TAKEN = Raw(b"?"), Raw(b"!")
_OPTIONS: dict[str, Any] = {"forbid_unknown_fields": True, "omit_defaults": True, "gc": False}
_SYMBOLS = ("symbol", "supports", "workspace_size")
_Step: Any = defstruct(
    "_Step",
    [
        (k, str | None, None) if k in _SYMBOLS else (k, Raw, _ABSENT)
        for k in sorted(set().union(*_KEYS.values()))
    ],
    **_OPTIONS,
)
_SHARED = PARTS | {"let": ("let",)}
_Entry: Any = defstruct(
    "_Entry",
    [("name", str), ("launch", list[_Step] | _Step)]
    + [(key, Raw, _ABSENT) for keys in _SHARED.values() for key in keys],
    **_OPTIONS,
)
_decode, _encode = json.Decoder(list[_Entry]).decode, json.Encoder().encode


class Recogniser:
    """It knows nothing of what a part means. An entry with a part that it has not seen is read in full."""

    def __init__(self) -> None:
        self._seen: dict[str, dict[bytes, Any]] = {n: {} for n in (*_SHARED, "steps", "taken", "binaries")}

    def batch(self, text: bytes, read: Callable[[list[int]], Batch]) -> Batch | None:
        """What `read` would give for all the entries in a JSON list. None if any is at all unusual."""
        try:
            entries = _decode(text)
        except (MsgspecError, ValueError, RecursionError):
            return None
        # A key that is given twice is dropped, and with it a colon.
        if (b"\\" in text and b"\\u003" in text) or _encode(entries).count(b":") != text.count(b":"):
            return None
        symbols, binaries, taken = zip(*map(_take, entries), strict=True)
        names = [entry.name for entry in entries]
        parts = {name: map(attrgetter(*keys), entries) for name, keys in _SHARED.items()}
        launches = {"steps": map(attrgetter("launch"), entries), "taken": taken, "binaries": binaries}
        keys = {name: list(map(_encode, values)) for name, values in (*parts.items(), *launches.items())}
        try:
            return Batch(self._numbers(keys), names, symbols)
        except KeyError:
            new = [(self._seen[name], dict(zip(own, count()))) for name, own in keys.items()]
        rows = sorted({row for seen, own in new for key, row in own.items() if key not in seen})
        if list((learnt := read(rows)).symbols) != [symbols[row] for row in rows]:
            return None
        for name, numbers in learnt.numbers.items():
            self._seen[name].update(zip(map(keys[name].__getitem__, rows), numbers, strict=True))
        return Batch(self._numbers(keys), names, symbols)

    def _numbers(self, keys: dict[str, list[bytes]]) -> dict[str, list[Any]]:
        return {name: list(map(self._seen[name].__getitem__, own)) for name, own in keys.items()}


def _take(entry: Any) -> tuple[list[str], list[Raw], list[object]]:
    """Take the symbols, the binaries and the arguments out of an entry's steps."""
    symbols, binaries = [], []
    taken: list[object] = []
    launch = entry.launch
    for place, step in enumerate(launch) if type(launch) is list else [(None, launch)]:
        if step.symbol:
            symbols.append(step.symbol)
            if is_kernel := step.module is not _ABSENT:
                binaries.append(step.module)
                step.module = _TAKEN
            else:
                binaries.append(step.library)
                step.library = _TAKEN
            if step.supports:
                symbols.append(step.supports)
                step.supports = "!"
            if step.workspace_size:
                symbols.append(step.workspace_size)
                step.workspace_size = "!"
            taken += place, is_kernel, step.supports, step.workspace_size, step.args
            step.symbol, step.args = "!", _TAKEN
    return symbols, binaries, taken
