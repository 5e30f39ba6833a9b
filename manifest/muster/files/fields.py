"""Typed access to the values in a document, with errors that know their place."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from muster.errors import SPLIT_ADVICE, Invalid, unknown
from muster.files.syntax import normal_key

T = TypeVar("T")
D = TypeVar("D")
Reader = Callable[[Any], T]

#: What no path, symbol or UTF-8 file can hold.
_UNUSABLE = re.compile(r"[\0\ud800-\udfff]")
_BYTE_OF_A_NAME = re.compile(r"[\udc80-\udcff]")
#: The top-level keys that show which kind of file a document is.
_KEYS_OF_KINDS = {
    "suite": {"types", "tests", "sizes", "problems", "packs", "plugins"},
    "known-failure file": {"failures"},
    "pack": {"instances", "defaults"},
}


class Fields:
    """A mapping with known keys, in any letter case. A key without a value counts as left out."""

    def __init__(self, data: Any, known: Collection[str]) -> None:
        self.values: dict[str, Any] = {}
        for key, value in mapping(data).items():
            name = key if key in known else normal_key(key)
            if name == "$schema" and "muster" in known:
                continue
            if name not in known:
                advice = f". {SPLIT_ADVICE}" if value is None and self.values else ""
                raise Invalid(unknown("key", key, known) + advice, key)
            if name in self.values:
                raise Invalid(f"the key {name!r} is given twice", key)
            if value is not None:
                self.values[name] = value

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def get(self, key: str, read: Reader[T], default: D) -> T | D:
        return self.need(key, read) if key in self.values else default

    def need(self, key: str, read: Reader[T]) -> T:
        if key not in self.values:
            raise Invalid(f"the key {key!r} is missing")
        try:
            return read(self.values[key])
        except Invalid as error:
            error.path = (key, *error.path)
            raise


def described(value: Any) -> str:
    if isinstance(value, Mapping | list | tuple):
        return "a mapping" if isinstance(value, Mapping) else "a list"
    return "nothing" if value is None else repr(value)[:80]


def mapping(value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise Invalid(f"expected a mapping of keys to values, not {described(value)}")
    return value


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or not str(value).strip():
        raise Invalid(f"expected text, not {described(value)}")
    if not (word := str(value).strip()).isprintable() and (found := _UNUSABLE.search(word)):
        raise Invalid(f"text cannot hold the character {found[0]!r}")
    return word


def path(value: Any) -> str:
    """As `text`, but this allows the surrogates with which Python spells a file name that is not UTF-8."""
    name = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(name, str) and _BYTE_OF_A_NAME.search(name):
        text(_BYTE_OF_A_NAME.sub("?", name))
        return name
    return text(name)


def expression(value: Any) -> str:
    return str(value) if isinstance(value, bool) else text(value)


def boolean(value: Any) -> bool:
    word = str(value).strip().lower() if isinstance(value, str | int) else ""
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise Invalid(f"expected true or false, not {described(value)}")
    return word in ("true", "yes", "on", "1")


def one_of(kind: str, choices: Collection[str]) -> Reader[str]:
    def read(value: Any) -> str:
        if (word := normal_key(text(value))) not in choices:
            raise Invalid(unknown(kind, value, choices))
        return word

    return read


def each(read: Reader[T]) -> Reader[tuple[T, ...]]:
    """A reader of a list, or of one value that stands for a list of one. Empty items are skipped."""

    def read_all(value: Any) -> tuple[T, ...]:
        if not isinstance(value, list | tuple):
            return (read(value),)
        results = []
        for index, item in enumerate(value):
            try:
                if item is not None:
                    results.append(read(item))
            except Invalid as error:
                error.path = (index, *error.path)
                raise
        return tuple(results)

    return read_all


def several(given: object) -> list[Any]:
    """The items of a Python argument, in which one name, path or instance stands for a list of one."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def some(read: Reader[T]) -> Reader[tuple[T, ...]]:
    """As `each`, for a list that may not be empty."""

    def read_all(value: Any) -> tuple[T, ...]:
        if not (results := each(read)(value)):
            raise Invalid("the list is empty")
        return results

    return read_all


def named(read: Reader[T]) -> Reader[dict[str, T]]:
    """A reader of a mapping whose keys are names of the user's choice."""

    def read_all(value: Any) -> dict[str, T]:
        results = {}
        for key, item in mapping(value).items():
            try:
                if not (isinstance(key, str) and key.isascii() and key.isidentifier()):
                    raise Invalid(f"{key!r} is not a name: use letters, digits and underscores")
                results[key] = read(item)
            except Invalid as error:
                error.path = (key, *error.path)
                raise
        return results

    return read_all


def check_version(document: Any, kind: str, newest: int) -> None:
    """Every file that users keep holds `muster: VERSION`. Check it first: a newer file has unknown keys."""
    top = document if isinstance(document, Mapping) else {}
    versions = [value for key, value in top.items() if normal_key(key) == "muster"]
    if not versions:
        raise Invalid(f"this is not a {kind}: it lacks the line `muster: {newest}`")
    if versions[0] is True or versions[0] not in (newest, str(newest)):
        raise Invalid(
            f"this Muster reads {kind}s of version {newest}, not {described(versions[0])}", "muster"
        )
    if (kinds := kinds_of(top)) and kind not in kinds:
        raise Invalid(f"this is a {kinds[0]}, not a {kind}")


def kinds_of(document: Mapping[Any, Any]) -> list[str]:
    """The kinds of file whose keys a document has. A suite may have `instances` too, but they are globs."""
    top = {normal_key(key): value for key, value in document.items()}
    kinds = [kind for kind, own_keys in _KEYS_OF_KINDS.items() if own_keys & top.keys()]
    first = listed[0] if isinstance(listed := top.get("instances"), list) and listed else listed
    return ["suite", *kinds] if isinstance(first, str) else kinds


def parse_target(value: Any) -> str:
    """A target in canonical spelling. Which targets exist is for backends to say."""
    target = re.sub(r"^sm[-_ ]?(?=\d)", "sm_", text(value).lower())
    if not re.fullmatch(r"[a-z][a-z0-9_:+.-]*", target):
        raise Invalid(f"{value!r} is not a target; write host, sm_90, gfx942 or the like")
    return "host" if target == "cpu" else target
