"""An instance as plain data, in a pack's own keys."""

from typing import Any

from muster.model.instance import Instance
from muster.packs.forms import write_fields


def pack_entry(instance: Instance) -> dict[str, Any]:
    """The pack's keys with defaults filled in, in canonical spelling. It reads back as the instance."""
    heading = {"name": instance.name, "op": instance.op, "target": instance.target}
    return heading | write_fields(instance.signature) | write_fields(instance)


def record(instance: Instance) -> dict[str, Any]:
    """What `list --format json` prints for an instance."""
    return {"name": instance.name, "id": instance.id, "pack": instance.pack} | pack_entry(instance)
