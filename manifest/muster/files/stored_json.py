"""JSON that Muster writes and reads back.

It may hold paths that are not UTF-8. Python's own json spells their bytes as lone surrogates and reads them
back, where msgspec's refuses them.
"""

import json
from types import UnionType
from typing import NoReturn, TypeVar

import msgspec

T = TypeVar("T")

#: What `from_json` raises.
JSON_ERRORS = (ValueError, RecursionError, msgspec.DecodeError)


def to_json(value: object, indent: int | None = None) -> str:
    return json.dumps(msgspec.to_builtins(value), indent=indent, separators=None if indent else (",", ":"))


def from_json(text: str | bytes, kind: type[T] | UnionType) -> T:
    value: T = msgspec.convert(json.loads(text, parse_constant=_refuse), kind)
    return value


def _refuse(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON")
