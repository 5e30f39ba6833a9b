"""The lines of JSON whose hash is an instance's id.

Users store ids, so what is hashed here may never change for a contract that exists. A key that has
its default value is left out, so a new optional key changes no earlier id.
"""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from muster.digests import Version, file_digest, file_version
from muster.model import expressions
from muster.model.expressions import Definitions
from muster.model.numerics import Numerics, default_numerics, default_scalars
from muster.model.signature import DEFAULT_ALIGN, Signature
from muster.model.steps import Argument, Binary, CallStep, KernelStep, LibraryStep, Source

_LOCAL_INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"\n]+)"', re.MULTILINE)
_ONES = ("1", "1", "1")
#: What a key's default is, where that is not None or empty.
_DEFAULTS = {"epilogue": "identity", "split": "none", "workspace": "0", "shared": "0", "cooperative": False}
_DEFAULTS |= {"grid": _ONES, "block": _ONES}


def step_lines(step: KernelStep | LibraryStep | CallStep, digests: dict[Binary, str]) -> list[str]:
    def digest(binary: Binary) -> str:
        return digests.get(binary) or digests.setdefault(binary, binary_digest(binary))

    if isinstance(step, CallStep):
        function = getattr(step.function, "func", step.function)
        file = getattr(sys.modules.get(getattr(function, "__module__", "")), "__file__", None)
        return [f"call {digest(file or '')} {_quoted(step.name)}", line(uses=step.uses, when=step.when)]
    if isinstance(step, LibraryStep):
        kind, keys = "library", ["supports", "workspace_size", "when"]
    else:
        kind, keys = "module", ["grid", "block", "shared", "cluster", "cooperative", "when"]
    heading = f"{kind} {digest(step.binary)} {_quoted(step.symbol)}"
    return [heading, _arguments(step.args), line(**{key: getattr(step, key) for key in keys})]


def callee_lines(callee_id: str | None, name: str, bindings: Definitions, when: str | None) -> list[str]:
    return [f"instance {callee_id or _quoted(name)}", line(bindings=tuple(sorted(bindings)), when=when)]


def hashed(lines: list[str], let: Definitions, read: Iterable[tuple[str, ...]]) -> str:
    """The id, given the other lines. Of `let`, only the definitions that some expressions read count."""
    lines = [*lines, line(let=_used(let, list(map(_names, read))))]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:24]


_quoted = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


@lru_cache(maxsize=16384)
def line(**keys: Any) -> str:
    return _quoted({key: value for key, value in keys.items() if value not in (None, (), _DEFAULTS.get(key))})


def _changed(value: Struct, default: Struct) -> Definitions:
    return tuple(
        sorted((key, str(own)) for key, own in asdict(value).items() if own != getattr(default, key))
    )


@lru_cache(maxsize=16384)
def signature_line(signature: Signature) -> str:
    operands = {name: str(operand) for name, operand in signature.operands.items()}
    return line(op=signature.operation.formula, **operands, acc=signature.acc, epilogue=signature.epilogue)


@lru_cache(maxsize=16384)
def traits_line(
    acc: Any,
    align: Any,
    alias: Any,
    scalars: Any,
    split: str,
    zeroed: Any,
    deterministic: bool,
    numerics: Numerics,
) -> str:
    return line(
        align=tuple(pair for pair in align if pair[1] != DEFAULT_ALIGN),
        alias=alias,
        scalars=None if scalars == default_scalars(acc) else scalars,
        split=split,
        zeroed=zeroed,
        deterministic=None if deterministic == (split != "atomic") else deterministic,
        numerics=_changed(numerics, default_numerics(acc)),
    )


@lru_cache(maxsize=16384)
def _arguments(args: tuple[Argument, ...]) -> str:
    return _quoted(list(map(str, args)))


@lru_cache(maxsize=16384)
def _names(texts: tuple[str, ...]) -> frozenset[str]:
    return frozenset[str]().union(*map(expressions.names, texts))


def _used(definitions: Definitions, names: list[frozenset[str]]) -> Definitions:
    unused, used = dict(definitions), []
    while names:
        for name in names.pop().intersection(unused):
            used.append((name, text := unused.pop(name)))
            if not text.isdecimal():
                names.append(expressions.names(text))
    return tuple(sorted(used))


@lru_cache(maxsize=4096)
def _includes(path: str, version: Version) -> tuple[str, ...]:
    names = _LOCAL_INCLUDE.findall(Path(path).read_bytes())
    return tuple(os.path.normpath(Path(path).parent / os.fsdecode(name)) for name in names)


def source_digest(source: Source) -> str:
    """A hash of the macros, the file, and every file that it includes in quotes.

    This is a source's part in an id, which needs no compiler and may never change. What a build really
    depends on is told by its compiler.
    """
    files = [source.path]
    for path in files:
        if version := file_version(path):
            files += [included for included in _includes(path, version) if included not in files]
    return hashlib.sha256(repr((sorted(source.defines), [*map(file_digest, files)])).encode()).hexdigest()


def binary_digest(binary: Binary) -> str:
    return source_digest(binary) if isinstance(binary, Source) else file_digest(binary)
