"""An instance's id. Users store ids, so what is hashed here may never change for a contract that exists.

A key that has its default value is left out. A new optional key therefore changes no earlier id.
"""

import hashlib
import json
import sys
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from muster import expressions
from muster.digests import binary_digest
from muster.expressions import Definitions
from muster.instance import Instance, Numerics, Signature
from muster.instance_reader import DEFAULT_ALIGN, default_numerics, default_scalars
from muster.steps import Argument, Binary, CallStep, InstanceStep, KernelStep, LibraryStep

_ONES = ("1", "1", "1")
#: What a key's default is, where that is not None or empty.
_DEFAULTS = {"epilogue": "identity", "split": "none", "workspace": "0", "shared": "0", "cooperative": False}
_DEFAULTS |= {"grid": _ONES, "block": _ONES}


def identify(instance: Instance) -> str:
    """A hash of lines of JSON: the contract's parts, each step's, and the definitions that those use."""
    digests: dict[Binary, str] = vars(instance).get("_digests", {})

    def digest(binary: Binary) -> str:
        return digests.get(binary) or digests.setdefault(binary, binary_digest(binary))

    i = instance
    lines = [
        _signature(i.signature),
        _traits(i.signature.acc, i.align, i.alias, i.scalars, i.split, i.zeroed, i.deterministic, i.numerics),
        _stated(target=i.target, tile=i.tile, stages=i.stages),
        _stated(requires=i.requires, workspace=i.workspace),
    ]
    names = [_names((*i.requires, i.workspace))] if i.let else []
    for step in instance.launch:
        match step:
            case KernelStep():
                lines += [f"module {digest(step.binary)} {_quoted(step.symbol)}", _arguments(step.args)]
                launch = {
                    "grid": step.grid,
                    "block": step.block,
                    "shared": step.shared,
                    "cluster": step.cluster,
                }
                lines.append(_stated(**launch, cooperative=step.cooperative, when=step.when))
            case LibraryStep():
                lines += [f"library {digest(step.binary)} {_quoted(step.symbol)}", _arguments(step.args)]
                lines.append(
                    _stated(supports=step.supports, workspace_size=step.workspace_size, when=step.when)
                )
            case InstanceStep():
                lines.append(f"instance {step.callee.id if step.callee else _quoted(step.name)}")
                lines.append(_stated(bindings=tuple(sorted(step.bindings)), when=step.when))
            case CallStep():
                function = getattr(step.function, "func", step.function)
                file = getattr(sys.modules.get(getattr(function, "__module__", "")), "__file__", None)
                lines += [
                    f"call {digest(file or '')} {_quoted(step.name)}",
                    _stated(uses=step.uses, when=step.when),
                ]
        if i.let:
            names.append(_names((step.when or "0", *step.expressions())))
    lines.append(_stated(let=_used(i.let, names)))
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:24]


class Renewer:
    """Gives instances whose ids are of their files as they are now, not as they were when first asked for.

    It looks at each file once, so make a new one for each operation.
    """

    def __init__(self) -> None:
        self._digests: dict[Binary, str] = {}

    def __call__(self, instance: Instance) -> Instance:
        launch = tuple(
            replace(step, callee=self(step.callee))
            if isinstance(step, InstanceStep) and step.callee
            else step
            for step in instance.launch
        )
        renewed = replace(instance, launch=launch)
        vars(renewed)["_digests"] = self._digests
        return renewed


_quoted = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


@lru_cache(maxsize=16384)
def _stated(**keys: Any) -> str:
    return _quoted({key: value for key, value in keys.items() if value not in (None, (), _DEFAULTS.get(key))})


def _changed(value: Struct, default: Struct) -> Definitions:
    return tuple(
        sorted((key, str(own)) for key, own in asdict(value).items() if own != getattr(default, key))
    )


@lru_cache(maxsize=16384)
def _signature(signature: Signature) -> str:
    operands = {name: str(operand) for name, operand in signature.operands.items()}
    return _stated(op=signature.operation.formula, **operands, acc=signature.acc, epilogue=signature.epilogue)


@lru_cache(maxsize=16384)
def _traits(
    acc: Any,
    align: Any,
    alias: Any,
    scalars: Any,
    split: str,
    zeroed: Any,
    deterministic: bool,
    numerics: Numerics,
) -> str:
    return _stated(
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
