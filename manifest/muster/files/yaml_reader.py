"""YAML, read so that repeated keys are refused and nesting and aliases are bounded."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from muster.errors import SPLIT_ADVICE, Key, MusterError
from muster.files.syntax import MAX_ALIASED_VALUES, MAX_DEPTH, normal_key

_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,40})")
_HEXADECIMAL = re.compile(r"0x[0-9a-fA-F]{1,32}")
_FLOAT = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")
#: Through an alias, this many characters of text count as one more value.
_CHARACTERS_PER_VALUE = 64
_TOO_DEEP = f"nesting is past the limit of {MAX_DEPTH} levels"
_GLOB_ADVICE = "a glob that starts with * needs quotes"


class YamlLines:
    """The line on which each of a file's values stands."""

    def __init__(self, path: Path, text: str) -> None:
        self._lines: dict[tuple[int, Key], int] = {}
        self._root = YamlReader(path, self._lines).read(text)

    def __call__(self, keys: Sequence[Key]) -> int:
        node, line = self._root, 1
        for key in keys:
            if isinstance(node, dict):
                key = next((own for own in node if own == key or normal_key(own) == key), key)
            if (id(node), key) not in self._lines:
                break
            node, line = node[key], self._lines[id(node), key]
        return line


def _scalar(text: str) -> Any:
    """A plain scalar by YAML 1.2's rules, under which `no`, `8:52:32` and `64_128` are text."""
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _HEXADECIMAL.fullmatch(text):
        return int(text, 16)
    return float(text) if _FLOAT.fullmatch(text) else text


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _advice(line: str, text: str) -> str:
    if "\t" in line:
        return "; indent with spaces, not tabs"
    if "\xa0" in text:
        return "; the file has no-break spaces, which YAML does not take for spaces"
    if line.startswith("```"):
        return "; remove Markdown's ``` lines"
    if re.search(r"{\w+}", line):
        return "; a value that starts with {name} needs quotes"
    if re.search(r"[:,\[-] ?\*", line):
        return f"; {_GLOB_ADVICE}"
    if line.count(": ") > 1 and "{" not in line:
        return "; a value that holds `: ` needs quotes"
    return f", in {line.strip()[:80]!r}" if line.strip() else ""


class YamlReader:
    """Builds data from PyYAML's events, to refuse repeated keys and to bound nesting and aliases."""

    def __init__(self, path: Path, lines: dict[tuple[int, Key], int] | None = None) -> None:
        self._path = path
        self._lines = lines
        #: Lines are looked up by a mapping's `id`. Merged mappings are kept here, so that no id is reused.
        self._kept: list[Any] = []
        #: For each anchor: its value, how many values that holds, and its depth.
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = 0
        self._aliased = 0
        self._deepest = 0

    def read(self, text: str) -> Any:
        try:
            self._events = yaml.parse(text, Loader=yaml.CSafeLoader)
            starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
            documents = [(start, self._node(next(self._events), 0)) for start in starts]
        except yaml.MarkedYAMLError as error:
            number = error.problem_mark.line if error.problem_mark else 0
            if "nesting" in str(error.problem):  # The scanner reads ahead, and has a limit of its own.
                raise MusterError(f"{self._path}:{number + 1}: {_TOO_DEEP}") from None
            advice = _advice("".join(text.split("\n")[number:][:1]), text)
            raise MusterError(f"{self._path}:{number + 1}: not valid YAML: {error.problem}{advice}") from None
        except yaml.YAMLError as error:
            raise MusterError(f"{self._path}: not valid YAML: {str(error).splitlines()[0]}") from None
        documents = [(start, data) for start, data in documents if data is not None]
        if len(documents) > 1:
            raise self._error(documents[1][0], "a second YAML document starts here; a file holds one")
        return documents[0][1] if documents else None

    def _error(self, event: Any, message: str) -> MusterError:
        return MusterError(f"{self._path}:{_line(event)}: {message}")

    def _node(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        before, deepest = self._values, self._deepest
        self._values += 1
        self._deepest = self._allowed(event, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event.value) if event.implicit[0] else event.value
            self._values += len(event.value) // _CHARACTERS_PER_VALUE
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(depth)
        else:
            value = self._mapping(depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _allowed(self, event: Any, depth: int) -> int:
        if depth > MAX_DEPTH:
            raise self._error(event, _TOO_DEEP)
        return depth

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(
                event, f"*{event.anchor} has no finished anchor &{event.anchor} above it; {_GLOB_ADVICE}"
            )
        value, size, height = self._anchors[event.anchor]
        self._deepest = max(self._deepest, self._allowed(event, depth + height))
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise self._error(event, f"aliases expand past the limit of {MAX_ALIASED_VALUES:,} values")
        return value

    def _sequence(self, depth: int) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            if self._lines is not None:
                self._lines[id(items), len(items)] = _line(event)
            items.append(self._node(event, depth + 1))
        return items

    def _mapping(self, depth: int) -> dict[Any, Any]:
        mapping: dict[Any, Any] = {}
        merged: list[Any] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key, value = self._node(event, depth + 1), self._node(next(self._events), depth + 1)
            if isinstance(key, list | dict):
                raise self._error(event, "a key must be a word; a value that starts with {name} needs quotes")
            if value is None and isinstance(key, str) and key.count(")") > key.count("("):
                raise self._error(event, f"{key!r} was cut off from its expression. {SPLIT_ADVICE}")
            if key in mapping:
                raise self._error(event, f"the key {key!r} is given twice")
            if key == "<<":
                sources = value if isinstance(value, list) else [value]
                if not all(isinstance(source, dict) for source in sources):
                    raise self._error(event, "<< takes a mapping, or a list of them")
                merged += sources
                continue
            mapping[key] = value
            if self._lines is not None:
                self._lines[id(mapping), key] = _line(event)
        if self._lines is not None:
            self._kept += merged
        for source in merged:
            for key in source:
                if key not in mapping:
                    mapping[key] = source[key]
                    if self._lines is not None and (id(source), key) in self._lines:
                        self._lines[id(mapping), key] = self._lines[id(source), key]
        return mapping
