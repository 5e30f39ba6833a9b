"""An instance as plain data, in a pack's own keys."""

from collections.abc import Callable
from typing import Any

import msgspec

from muster.model.instance import Instance, InstanceStep, Step
from muster.model.steps import Binary, CallStep, KernelStep, LibraryStep, Source


def _as_written(binary: Binary) -> Any:
    return {"source": binary.path, "defines": dict(binary.defines)} if isinstance(binary, Source) else binary


def pack_entry(instance: Instance, name_binary: Callable[[Binary], Any] = _as_written) -> dict[str, Any]:
    """The pack's keys with defaults filled in, in canonical spelling. It reads back as the instance."""
    signature, align = instance.signature, dict(instance.align)
    return {
        "name": instance.name,
        "op": instance.op,
        "target": instance.target,
        "a": str(signature.a),
        "b": signature.b and str(signature.b),
        "ds": list(map(str, signature.ds)),
        "out": str(signature.out),
        "acc": str(signature.acc),
        "epilogue": signature.epilogue,
        "tile": instance.tile and list(instance.tile),
        "stages": instance.stages,
        "requires": list(instance.requires),
        "align": align["out"] if len(set(align.values())) == 1 else align,
        "alias": {"out": instance.alias} if instance.alias else {},
        "scalars": str(instance.scalars),
        "split": instance.split,
        "workspace": _plain(instance.workspace),
        "zeroed": list(instance.zeroed),
        "deterministic": instance.deterministic,
        "numerics": msgspec.to_builtins(instance.numerics),
        "let": {name: _plain(text) for name, text in instance.let},
        "launch": [_step_entry(step, name_binary) for step in instance.launch],
    }


def record(instance: Instance) -> dict[str, Any]:
    """What `list --format json` prints for an instance."""
    return {"name": instance.name, "id": instance.id, "pack": instance.pack} | pack_entry(instance)


def _plain(expression: str) -> str | int:
    return int(expression) if expression.isdecimal() else expression


def _step_entry(step: Step, name_binary: Callable[[Binary], Any]) -> dict[str, Any]:
    entry: dict[str, Any]
    match step:
        case KernelStep():
            entry = {
                "module": name_binary(step.binary),
                "symbol": step.symbol,
                "grid": list(map(_plain, step.grid)),
                "block": list(map(_plain, step.block)),
                "shared": _plain(step.shared),
                "cluster": step.cluster and list(map(_plain, step.cluster)),
                "cooperative": step.cooperative,
                "args": list(map(str, step.args)),
            }
        case LibraryStep():
            entry = {
                "library": name_binary(step.binary),
                "symbol": step.symbol,
                "supports": step.supports,
                "workspace_size": step.workspace_size,
                "args": list(map(str, step.args)),
            }
        case InstanceStep():
            entry = {"instance": step.name, "with": {name: _plain(text) for name, text in step.bindings}}
        case CallStep():
            entry = {"call": step.name, "uses": list(step.uses)}
    return entry | {"when": step.when}
