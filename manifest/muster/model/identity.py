"""The lines of JSON whose hash is an instance's id.

Users store ids, so what is hashed here may never change for a contract that exists. A key that has
its default value is left out, so a new optional key changes no earlier id.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from msgspec import Struct

from muster.digests import Version, file_digest, file_version
from muster.model import expressions
from muster.model.expressions import Definitions
from muster.model.keys import Form, Key, keys_of
from muster.model.numerics import default_function_error, default_scalars
from muster.model.signature import DEFAULT_ALIGN, DETAILS, Signature
from muster.model.steps import Argument, Binary, CallStep, FunctionStep, KernelStep, LibraryStep, Source

_LOCAL_INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"\n]+)"', re.MULTILINE)
_ANY_INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">\n\0]+)[">]', re.MULTILINE)
_PATH_IN_FLAG = re.compile(r"^(-[IL]|@|)/.*", re.DOTALL)

_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


@lru_cache(maxsize=16384)
def signature_line(signature: Signature) -> str:
    operands = {name: str(operand) for name, operand in signature.operands.items()}
    others = _fields_but(Signature, "operation", "a", "b", "ds", "out", *DETAILS)
    changed = _changed(Signature, {field: getattr(signature, field) for field in others}, signature)
    return _json({"op": signature.operation.formula, **operands, **changed, **signature.details})


def step_lines(
    step: KernelStep | LibraryStep | CallStep | FunctionStep, digests: dict[Binary, str]
) -> list[str]:
    def digest(binary: Binary) -> str:
        return digests.get(binary) or digests.setdefault(binary, binary_digest(binary))

    if isinstance(step, FunctionStep):
        return [f"function {digest(str(step.file))}", line(step, _fields_but(FunctionStep))]
    if isinstance(step, CallStep):
        heading = f"call {digest(step.file)} {_json(step.name)}"
        return [heading, line(step, _fields_but(CallStep, "function"))]
    kind = "library" if isinstance(step, LibraryStep) else "module"
    heading = f"{kind} {digest(step.binary)} {_json(step.symbol)}"
    others = _fields_but(type(step), "binary", "symbol", "args")
    return [heading, _arguments(step.args), line(step, others)]


def callee_lines(step: Struct, name: str, callee_id: str | None) -> list[str]:
    return [f"instance {callee_id or _json(name)}", line(step, _fields_but(type(step), "name"))]


def hashed(lines: list[str], let: Definitions, texts: Iterable[str]) -> str:
    """The id, given the other lines. Of `let`, only the definitions that some expressions read count."""
    used = sorted(expressions.used(dict(let), tuple(texts)))
    lines = [*lines, _json({"let": used} if used else {})]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:24]


def line(record: Struct, fields: tuple[str, ...], signature: Signature | None = None) -> str:
    """Those of some fields of an instance or a step that do not have their default values."""
    return _line(type(record), fields, tuple([getattr(record, field) for field in fields]), signature)


@lru_cache(maxsize=16384)
def _line(
    record: type[Struct], fields: tuple[str, ...], values: tuple[Any, ...], signature: Signature | None
) -> str:
    return _json(_changed(record, dict(zip(fields, values, strict=True)), signature))


@cache
def _fields_but(record: type[Struct], *excepted: str) -> tuple[str, ...]:
    return tuple(key.field for key in keys_of(record) if key.field not in excepted)


def _changed(record: type[Struct], values: dict[str, Any], signature: Signature | None) -> dict[str, Any]:
    """Those of a record's values that are not the defaults, as they are hashed."""
    given = SimpleNamespace(**values, signature=signature)
    changed = {}
    for key in keys_of(record):
        if key.field in values and values[key.field] != _default(key, given):
            changed[key.field] = _as_hashed(key, values[key.field], signature)
    return changed


def _default(key: Key, given: SimpleNamespace) -> Any:
    if key.field == "function_error":  # Stored ids compare it with the default of the default epilogue dtype.
        return default_function_error(default_scalars(given.signature.acc))
    return key.default_given(given)


def _as_hashed(key: Key, value: Any, signature: Signature | None) -> Any:
    if key.form is Form.alignments:
        return [pair for pair in value if pair[1] != DEFAULT_ALIGN]
    if key.form is Form.mapping:
        values = {inner.field: getattr(value, inner.field) for inner in keys_of(key.type)}
        return sorted((field, str(own)) for field, own in _changed(key.type, values, signature).items())
    return value


@lru_cache(maxsize=16384)
def _arguments(args: tuple[Argument, ...]) -> str:
    return _json(list(map(str, args)))


@lru_cache(maxsize=4096)
def _includes(path: str, version: Version) -> tuple[str, ...]:
    names = _LOCAL_INCLUDE.findall(Path(path).read_bytes())
    return tuple(os.path.normpath(Path(path).parent / os.fsdecode(name)) for name in names)


@lru_cache(maxsize=4096)
def _header_names(path: str, version: Version | None) -> list[str]:
    return list(map(os.fsdecode, _ANY_INCLUDE.findall(Path(path).read_bytes()))) if version else []


def _options(source: Source, files: list[str]) -> list[list[str]]:
    """A source's options without their paths. `includes` count by the headers that `files` find there."""
    names = [name for path in files for name in _header_names(path, file_version(path))]
    headers = [f"{folder}/{name}" for folder in source.includes for name in names]
    return [
        [file_digest(header) for header in headers if file_version(header)],
        [_PATH_IN_FLAG.sub(r"\1/", flag) for flag in source.flags],
        [Path(library).name for library in source.libraries],
    ]


def source_digest(source: Source) -> str:
    """A hash of the macros, the options, the file, and every file that it includes in quotes.

    This is a source's part in an id, which needs no compiler and may never change. What a build really
    depends on is told by its compiler.
    """
    files = [source.path]
    for path in files:
        if version := file_version(path):
            files += [included for included in _includes(path, version) if included not in files]
    options = _options(source, files) if source.options else []
    parts = (sorted(source.defines), [*map(file_digest, files)], *options)
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def binary_digest(binary: Binary) -> str:
    return source_digest(binary) if isinstance(binary, Source) else file_digest(binary)
