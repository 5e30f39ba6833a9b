"""Packs: YAML or JSON files that describe instances. Reading one runs none of its code."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from muster import documents, fields, matrices
from muster.cache import PackEntry
from muster.documents import normal_key
from muster.errors import Invalid, MusterError, under
from muster.fields import Fields
from muster.instance import Instance
from muster.instance_reader import KEYS, read_instance
from muster.operations import BUILT_IN, Operation

VERSION = 1
MAX_INSTANCES = 2_000_000


def define(*, operation: Operation | None = None, **keys: Any) -> Instance:
    """Make one instance from a pack's keys. Pass `operation` if `op` is not a built-in one."""
    operations = BUILT_IN | ({operation.name: operation} if operation else {})
    instances = read_keys({"op": operation and operation.name, **keys}, operations)
    if len(instances) != 1:
        raise MusterError(f"the keys describe {len(instances)} instances; give a matrix to Manifest.add")
    return instances[0]


def read_keys(keys: Mapping[str, Any], operations: Mapping[str, Operation]) -> list[Instance]:
    """The instances that a pack's entry describes, given from Python."""
    try:
        return list(_read_entry(_normalised(keys), Path.cwd(), operations))
    except Invalid as error:
        place = "".join(f"{key}: " for key in error.path if isinstance(key, str))
        raise MusterError(f"instance {keys.get('name')!r}: {place}{error}") from None


def read_pack(path: Path, operations: Mapping[str, Operation], plugin: str = "") -> list[Instance]:
    text = documents.read_text(path)
    entry = PackEntry(text, path.absolute(), plugin, list(operations.values()))
    if (instances := entry.load()) is None:
        entry.store(instances := _parse_pack(path, text, operations, plugin))
    return instances


def _parse_pack(path: Path, text: str, operations: Mapping[str, Operation], plugin: str) -> list[Instance]:
    file = path.absolute()
    with documents.parsed(path, text) as data:
        fields.check_version(data, "pack", VERSION)
        top = Fields(data, ("muster", "name", "defaults", "instances"))
        name = top.get("name", fields.text, file.stem)
        defaults = top.get("defaults", _normalised, {})
        found: dict[str, Instance] = {}

        def add(entry: dict[str, Any]) -> None:
            for instance in _read_entry(entry, file.parent, operations):
                if instance.name in found:
                    advice = (
                        "; put every matrix variable in the name, as {var}" if entry.get("matrix") else ""
                    )
                    raise Invalid(f"duplicate instance name {instance.name!r}{advice}", "name")
                if len(found) == MAX_INSTANCES:
                    raise Invalid(f"the pack is past the limit of {MAX_INSTANCES:,} instances")
                found[instance.name] = replace(instance, pack=name, plugin=plugin, file=str(file))

        for index, own in enumerate(top.need("instances", lambda v: v if isinstance(v, list) else [v])):
            if own is None:
                continue
            with under("instances", index):
                own = _normalised(own)
                entry = _inherit(defaults, own)
            try:
                add(entry)
            except Invalid as error:
                place = ("defaults",) if _is_inherited(error, defaults, own) else ("instances", index)
                error.path = (*place, *error.path)
                raise
        return list(found.values())


def _normalised(entry: Any) -> dict[str, Any]:
    Fields(entry, KEYS)
    return {normal_key(key): value for key, value in entry.items()}


def _inherit(defaults: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """An instance's key replaces the default, except that `let` adds to it."""
    entry = defaults | own
    if isinstance(defaults.get("let"), Mapping) and own.get("let"):
        with under("let"):
            entry["let"] = {**defaults["let"], **fields.mapping(own["let"])}
    return entry


def _is_inherited(error: Invalid, defaults: dict[str, Any], own: dict[str, Any]) -> bool:
    match error.path:
        case ["let", name, *_] if isinstance(own.get("let"), Mapping):
            return name not in own["let"]
        case [key, *_]:
            return key in defaults and key not in own
    return False


def _read_entry(
    entry: Mapping[str, Any], folder: Path, operations: Mapping[str, Operation]
) -> Iterator[Instance]:
    for filled, definitions in matrices.expand(entry):
        yield read_instance(filled, definitions, folder, operations)
