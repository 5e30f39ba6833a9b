"""Plain data as YAML for people. Importing PyYAML would take a fifth of the time of `muster show`."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

_WIDTH = 110
_PLAIN = re.compile(r"[A-Za-z_/]([\w./*+%<>=!()|&^~-]|:(?=\w)| (?=[^ #])|,(?= ))*", re.ASCII)
_WORDS = {"true", "false", "null", "yes", "no", "on", "off"}


def lines(data: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in data.items():
        head = f"{indent}{_scalar(key, False)}:"
        if not isinstance(value, list | dict):
            yield f"{head} {_scalar(value, False)}"
        elif isinstance(value, dict) and any(isinstance(item, list | dict) for item in value.values()):
            yield head
            yield from lines(value, indent + "  ")
        elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
            yield head
            for item in value:
                first, *rest = lines(item, indent + "  ")
                yield from (f"{indent}- {first.lstrip()}", *rest)
        else:
            yield from _in_brackets(head, value, indent)


def _in_brackets(head: str, value: list[Any] | dict[str, Any], indent: str) -> Iterator[str]:
    if isinstance(value, list):
        items, brackets = [_scalar(item, True) for item in value], "[]"
    else:
        items, brackets = [f"{_scalar(k, True)}: {_scalar(v, True)}" for k, v in value.items()], "{}"
    line = f"{head} {brackets[0]}{''.join(items[:1])}"
    for item in items[1:]:
        if len(line) + len(item) + 3 > _WIDTH:
            yield line + ","
            line = f"{indent}  {item}"
        else:
            line += f", {item}"
    yield line + brackets[1]


def _scalar(value: Any, is_in_brackets: bool) -> str:
    if not isinstance(value, str):
        return re.sub(r"^(\d+)e", r"\1.0e", json.dumps(value))  # To YAML 1.1, 1e-05 is text.
    if _PLAIN.fullmatch(value) and value.lower() not in _WORDS and not (is_in_brackets and "," in value):
        return value
    if value.isprintable():
        return (
            f'"{value}"'
            if "'" in value and not {'"', "\\"} & set(value)
            else "'" + value.replace("'", "''") + "'"
        )
    return '"' + value.encode("unicode_escape").decode().replace('"', '\\"') + '"'
