"""Packs: YAML or JSON files that describe instances. Reading one runs none of its code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from muster.errors import Invalid, MusterError, storable, unknown
from muster.files import fields
from muster.files.fields import Fields
from muster.model.instance import Instance
from muster.model.operations import BUILT_IN, Operation
from muster.packs import streaming
from muster.packs.entries import EntryReader, normalised
from muster.tables.table import PackTable

VERSION = 1


def define(**keys: Any) -> Instance:
    """Make one instance from a pack's keys. `op` is a built-in operation's name, or an `Operation`."""
    if isinstance(op := keys.get("op"), str) and op.strip().lower() not in BUILT_IN:
        raise MusterError(f"{unknown('op', op, BUILT_IN)}\nFor another, give `define` the Operation itself.")
    instances = read_keys(keys, BUILT_IN)
    if len(instances) != 1:
        raise MusterError(f"the keys describe {len(instances)} instances; give a matrix to Manifest.add")
    return instances[0]


def read_keys(keys: Mapping[str, Any], operations: Mapping[str, Operation]) -> list[Instance]:
    """The instances that a pack's entry describes, given from Python."""
    if isinstance(op := keys.get("op"), Operation):
        keys, operations = {**keys, "op": op.name}, {**operations, op.name: op}
    try:
        table = PackTable(EntryReader([keys], {}).read("", Path.cwd(), operations))
    except Invalid as error:
        place = "".join(f"{key}: " for key in error.path[1:] if isinstance(key, str))
        raise MusterError(f"instance {keys.get('name')!r}: {place}{error}") from None
    return list(map(table.instance, range(table.count)))


def parse_pack(path: Path, content: bytes, operations: Mapping[str, Operation]) -> dict[str, Any]:
    """The parts of a pack's table."""
    with streaming.parsed(path, content) as data:
        fields.check_version(data, "pack", VERSION)
        top = Fields(data, ("muster", "name", "defaults", "instances"))
        name = top.get("name", fields.text, storable(path.absolute().stem))
        defaults = top.get("defaults", normalised, {})
        entries = top.need("instances", lambda v: v if isinstance(v, list | streaming.Entries) else [v])
        return EntryReader(entries, defaults).read(name, path.absolute().parent, operations)
