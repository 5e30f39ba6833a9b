"""JSON, read so that repeated keys are refused and a value's line can be found."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from muster.errors import Key, MusterError
from muster.files.syntax import normal_key

_BETWEEN = re.compile(r"[\s,:]*")
#: A backslash, a pair of surrogates, or one surrogate alone.
_ESCAPE = re.compile(r"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F]..))")


class _Repeated(Exception):
    pass


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        raise _Repeated
    return result


_STRICT = json.JSONDecoder(object_pairs_hook=_mapping)
#: This is used only to find where a value ends, so it does not build the mappings.
_SKIPPING = json.JSONDecoder(object_pairs_hook=len)


def read_json(path: Path, text: str) -> Any:
    if half := next((found for found in _ESCAPE.finditer(text) if found[1]), None):
        raise _error(path, text, half.start(), f"{half[0]} is only half of a character")
    try:
        try:
            return _STRICT.decode(text)
        except _Repeated:
            key, at = _repeated_key(text, _next(text, 0))
            raise _error(path, text, at, f"the key {key!r} is given twice") from None
    except json.JSONDecodeError as error:
        raise MusterError(f"{path}:{error.lineno}: not valid JSON: {_cause(error)}") from None
    except ValueError:
        raise MusterError(f"{path}: a number has too many digits") from None


def _error(path: Path, text: str, at: int, message: str) -> MusterError:
    line = text.count("\n", 0, at) + 1
    return MusterError(f"{path}:{line}: {message}")


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = (
        error.doc[max(error.pos - 200, 0) : error.pos].rstrip(),
        error.doc[error.pos : error.pos + 40],
    )
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if before.endswith(",") and rest.startswith(("]", "}")):
        return "a comma stands before the closing bracket"
    return error.msg + (f", at {rest.splitlines()[0]!r}" if rest.strip() else ", at the end of the file")


def _next(text: str, at: int) -> int:
    return found.end() if (found := _BETWEEN.match(text, at)) else at


def _members(text: str, start: int) -> Iterator[tuple[Key, int, int]]:
    """Each key or index of the value at `start`, with where the member and its value begin."""
    at, index = _next(text, start + 1), 0
    while text[start] in "[{" and text[at : at + 1] not in "]}":
        key, end = _SKIPPING.raw_decode(text, at) if text[start] == "{" else (index, at)
        yield key, at, (value := _next(text, end))
        at, index = _next(text, _SKIPPING.raw_decode(text, value)[1]), index + 1


def _repeated_key(text: str, start: int) -> tuple[Key, int]:
    seen = set()
    for key, at, value in _members(text, start):
        if key in seen:
            return key, at
        seen.add(key)
        try:
            _STRICT.raw_decode(text, value)
        except _Repeated:
            return _repeated_key(text, value)
    raise AssertionError("no key is repeated")


class JsonLines:
    """The line on which each of a file's values stands. Only what precedes a value is read."""

    def __init__(self, text: str) -> None:
        self._text = text
        #: For each list or mapping by its start: the members found so far, and the rest.
        self._visited: dict[int, tuple[dict[Key, tuple[int, int]], Iterator[tuple[Key, int, int]]]] = {}
        self._counted = 0, 1

    def __call__(self, keys: Sequence[Key]) -> int:
        at, value = 0, _next(self._text, 0)
        for key in keys:
            if not (member := self._member(value, key)):
                break
            at, value = member
        since, line = self._counted if self._counted[0] <= at else (0, 1)
        self._counted = at, line + self._text.count("\n", since, at)
        return self._counted[1]

    def _member(self, start: int, key: Key) -> tuple[int, int] | None:
        found, rest = self._visited.setdefault(start, ({}, _members(self._text, start)))
        while key not in found and (member := next(rest, None)):
            own, place = member[0], member[1:]
            found[own] = place
            if isinstance(own, str):
                found.setdefault(normal_key(own), place)
        return found.get(key)
