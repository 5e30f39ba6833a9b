"""Choosing among code for AMD's target ids, such as `gfx942:sramecc+:xnack-`."""

from collections.abc import Iterable

from muster.backends import is_compatible


def best(code_targets: Iterable[str], device_target: str) -> str | None:
    """The most specific of the targets that a device runs."""
    able = [target for target in code_targets if is_compatible(target, device_target)]
    return max(able, key=lambda target: ("generic" not in target, target.count(":")), default=None)
