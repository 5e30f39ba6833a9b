"""The plugins and packs that must be loaded to run an instance."""

from typing import Literal

from muster import Instance
from muster.model.instance import InstanceStep

#: A plugin's name or a pack's file, after the name of the option that loads it.
Origin = tuple[Literal["plugin", "pack"], str]


def origins(instance: Instance) -> list[Origin]:
    """Where an instance, and each one that it launches, comes from. None is listed twice."""
    callees = [step.callee for step in instance.all_steps() if isinstance(step, InstanceStep) and step.callee]
    found: list[Origin] = []
    for each in (instance, *callees):
        if each.plugin:
            found.append(("plugin", each.plugin))
        elif each.file:
            found.append(("pack", each.file))
    return list(dict.fromkeys(found))
