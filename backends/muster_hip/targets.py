"""AMD's target ids, such as `gfx942:sramecc+:xnack-`, and which device runs code for which."""

import re
from collections.abc import Iterable
from functools import cache

from msgspec import Struct

#: The processors that run each generic target's code, from LLVM's AMDGPUUsage.
_GENERIC = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx942|gfx950",
    "gfx10-1-generic": "gfx101[0-3]",
    "gfx10-3-generic": "gfx103[0-6]",
    "gfx11-generic": "gfx11[05][0-3]",
    "gfx12-generic": "gfx120[01]",
}


class Target(Struct, frozen=True):
    processor: str
    #: Such as "xnack-". Code that names neither setting of a feature runs with both.
    features: frozenset[str]


@cache
def parse(target: str) -> Target | None:
    processor, *features = target.split(":")
    is_processor = processor in _GENERIC or re.fullmatch(r"gfx\d{1,2}[0-9a-f]{2}", processor)
    if not is_processor or not all(re.fullmatch(r"(sramecc|xnack)[+-]", feature) for feature in features):
        return None
    is_consistent = len({feature[:-1] for feature in features}) == len(features)
    return Target(processor, frozenset(features)) if is_consistent else None


def runs(code_target: str, device_target: str) -> bool:
    """Unless it is generic, code runs on its own processor alone. It needs the features that it names."""
    code, device = parse(code_target), parse(device_target)
    if not code or not device or not code.features <= device.features:
        return False
    return bool(re.fullmatch(_GENERIC.get(code.processor, code.processor), device.processor))


def best(code_targets: Iterable[str], device_target: str) -> str | None:
    """The most specific of the targets that a device runs."""
    able = [target for target in code_targets if runs(target, device_target)]
    return max(able, key=lambda target: ("generic" not in target, target.count(":")), default=None)
