"""An instance as plain data, in a pack's own keys."""

from functools import cache
from typing import Any, get_args

from muster.model.instance import Instance, Step
from muster.model.numerics import Numerics
from muster.model.signature import Signature
from muster.packs.forms import write_defaults, write_fields


def pack_entry(instance: Instance) -> dict[str, Any]:
    """The pack's keys with defaults filled in, in canonical spelling. It reads back as the instance."""
    heading = {"name": instance.name, "op": instance.op, "target": instance.target}
    return heading | write_fields(instance.signature) | write_fields(instance)


def record(instance: Instance) -> dict[str, Any]:
    """What `list --format json` prints for an instance."""
    return {"name": instance.name, "id": instance.id, "pack": instance.pack} | pack_entry(instance)


@cache
def fixed_defaults() -> dict[str, Any]:
    """Each key's default as a record has it, at any depth, unless it depends on other keys."""
    kinds: tuple[Any, ...] = (Signature, Instance, Numerics, *get_args(Step))
    return {name: value for kind in kinds for name, value in write_defaults(kind).items()}
