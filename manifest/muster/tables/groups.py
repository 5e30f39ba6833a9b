"""A record for each group of an instance's keys. A table stores each distinct record once."""

from typing import Any, get_args

from msgspec import defstruct

from muster.model.instance import Instance, keys_in
from muster.model.keys import Group

GROUPS: dict[Group, Any] = {
    group: defstruct(group.title(), [(key.field, key.type) for key in keys_in(group)], frozen=True)
    for group in get_args(Group)
}


def group_of(group: Group, instance: Instance) -> Any:
    return GROUPS[group](*[getattr(instance, key.field) for key in keys_in(group)])
