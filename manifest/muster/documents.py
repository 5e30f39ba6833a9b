"""Reading YAML and JSON files, so that an error can name its line."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from muster.errors import Invalid, Key, MusterError

MAX_BYTES = 1 << 30
MAX_DEPTH = 64
MAX_ALIASED_VALUES = 50_000_000

_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"[-+]?[0-9][0-9_]{0,40}")
_HEXADECIMAL = re.compile(r"0x[0-9a-fA-F]{1,32}")
_FLOAT = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    try:
        if path.stat().st_size > limit:
            raise MusterError(f"{path}: the file is past the limit of {limit >> 20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise MusterError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise MusterError(f"{path}: the file is not UTF-8 text") from None


@contextmanager
def parsed(path: Path, text: str) -> Iterator[Any]:
    """Yield a file's data. An `Invalid` that is raised inside becomes an error with the file and line."""
    is_json = path.suffix.lower() == ".json"
    try:
        yield _read_json(path, text) if is_json else _YamlReader(path).read(text)
    except Invalid as error:
        line = line_finder(path, text)(error.path)
        key = next((f"{key}: " for key in reversed(error.path) if isinstance(key, str)), "")
        raise MusterError(f"{path}:{line}: {key}{error}") from None


def line_finder(path: Path, text: str) -> Callable[[Sequence[Key]], int]:
    """A function from the keys that lead to a value to the line on which it stands."""
    lines: dict[tuple[int, Key], int] = {}
    root = _YamlReader(path, lines).read(text.replace("\t", " ") if path.suffix.lower() == ".json" else text)

    def line_of(keys: Sequence[Key]) -> int:
        node, line = root, 1
        for key in keys:
            if isinstance(node, dict):
                key = next((own for own in node if own == key or normal_key(own) == key), key)
            if (id(node), key) not in lines:
                break
            node, line = node[key], lines[id(node), key]
        return line

    return line_of


def normal_key(key: object) -> str:
    return str(key).strip().lower().replace("-", "_").replace(" ", "_")


def _read_json(path: Path, text: str) -> Any:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result = dict(pairs)
        if len(result) < len(pairs):
            raise Invalid("a key is given twice")  # Looking for the line finds the key, and names it.
        return result

    try:
        return json.loads(text, object_pairs_hook=mapping)
    except json.JSONDecodeError as error:
        raise MusterError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except ValueError as error:
        raise MusterError(f"{path}: {error}") from None
    except RecursionError:
        raise MusterError(f"{path}: nesting is past the limit of {MAX_DEPTH} levels") from None


def _scalar(text: str) -> Any:
    """A plain scalar by YAML 1.2's rules, under which `no` is text and `8:52:32` is not in base 60."""
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    if _HEXADECIMAL.fullmatch(text):
        return int(text, 16)
    return float(text) if _FLOAT.fullmatch(text) else text


def _advice(line: str, text: str) -> str:
    if "\t" in line:
        return "; indent with spaces, not tabs"
    if "\xa0" in text:
        return "; the file has no-break spaces, which YAML does not take for spaces"
    if re.search(r"{\w+}", line):
        return "; a value that starts with {name} needs quotes"
    return f", in {line.strip()[:80]!r}" if line.strip() else ""


class _YamlReader:
    """Builds data from PyYAML's events, to refuse repeated keys and to bound nesting and aliases."""

    def __init__(self, path: Path, lines: dict[tuple[int, Key], int] | None = None) -> None:
        import yaml

        self._yaml = yaml
        self._path = path
        self._lines = lines
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self._aliased = 0

    def read(self, text: str) -> Any:
        yaml = self._yaml
        try:
            self._events = yaml.parse(text, Loader=yaml.CSafeLoader)
            starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
            documents = [(start, self._node(next(self._events), 0)) for start in starts]
        except yaml.MarkedYAMLError as error:
            number = error.problem_mark.line if error.problem_mark else 0
            advice = _advice("".join(text.split("\n")[number:][:1]), text)
            raise MusterError(f"{self._path}:{number + 1}: not valid YAML: {error.problem}{advice}") from None
        except yaml.YAMLError as error:
            raise MusterError(f"{self._path}: not valid YAML: {str(error).splitlines()[0]}") from None
        documents = [(start, data) for start, data in documents if data is not None]
        if len(documents) > 1:
            raise self._error(documents[1][0], "a second YAML document starts here; a file holds one")
        return documents[0][1] if documents else None

    def _error(self, event: Any, message: str) -> MusterError:
        return MusterError(f"{self._path}:{event.start_mark.line + 1}: {message}")

    def _node(self, event: Any, depth: int) -> Any:
        yaml = self._yaml
        if depth > MAX_DEPTH:
            raise self._error(event, f"nesting is past the limit of {MAX_DEPTH} levels")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        before = self._values
        self._values += 1
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event.value) if event.implicit[0] else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(depth)
        else:
            value = self._mapping(depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"*{event.anchor} has no finished anchor &{event.anchor} above it")
        value, size = self._anchors[event.anchor]
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise self._error(event, f"aliases expand past the limit of {MAX_ALIASED_VALUES:,} values")
        return value

    def _sequence(self, depth: int) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), self._yaml.SequenceEndEvent):
            if self._lines is not None:
                self._lines[id(items), len(items)] = event.start_mark.line + 1
            items.append(self._node(event, depth + 1))
        return items

    def _mapping(self, depth: int) -> dict[Any, Any]:
        mapping: dict[Any, Any] = {}
        merged: list[Any] = []
        while not isinstance(event := next(self._events), self._yaml.MappingEndEvent):
            key, value = self._node(event, depth + 1), self._node(next(self._events), depth + 1)
            if isinstance(key, list | dict):
                raise self._error(event, "a key must be a word; a value that starts with {name} needs quotes")
            if key in mapping:
                raise self._error(event, f"the key {key!r} is given twice")
            if key == "<<":
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(source, dict) for source in merged):
                    raise self._error(event, "<< takes a mapping, or a list of them")
                continue
            mapping[key] = value
            if self._lines is not None:
                self._lines[id(mapping), key] = event.start_mark.line + 1
        for source in merged:
            for key in source:
                if key not in mapping:
                    mapping[key] = source[key]
                    if self._lines is not None and (id(source), key) in self._lines:
                        self._lines[id(mapping), key] = self._lines[id(source), key]
        return mapping
