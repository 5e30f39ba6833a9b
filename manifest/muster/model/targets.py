"""NVIDIA's and AMD's compatibility rules: which device runs code for which target.

The backends and the filter `--target` share them.
"""

import re
from collections.abc import Sequence
from functools import cache

from msgspec import Struct

#: The processors that run each generic target's code, from LLVM's AMDGPUUsage.
AMD_GENERIC = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx942|gfx950",
    "gfx10-1-generic": "gfx101[0-3]",
    "gfx10-3-generic": "gfx103[0-6]",
    "gfx11-generic": "gfx11[05][0-3]",
    "gfx11-7-generic": "gfx117[0-2]",
    "gfx12-generic": "gfx120[01]",
    "gfx12-5-generic": "gfx125[01]",
}


class NvidiaTarget(Struct, frozen=True):
    major: int
    minor: int
    #: "a" is for one architecture alone, and "f" for one family.
    suffix: str


class AmdTarget(Struct, frozen=True):
    processor: str
    #: Such as "xnack-". Code that names neither setting of a feature runs with both.
    features: frozenset[str]


@cache
def parse_nvidia(target: str) -> NvidiaTarget | None:
    found = re.fullmatch(r"(?:sm|compute)_(\d{1,2})(\d)([af]?)", target)
    return NvidiaTarget(int(found[1]), int(found[2]), found[3]) if found else None


@cache
def parse_amd(target: str) -> AmdTarget | None:
    processor, *features = target.split(":")
    is_processor = processor in AMD_GENERIC or re.fullmatch(r"gfx\d{1,2}[0-9a-f]{2}", processor)
    if not is_processor or not all(re.fullmatch(r"(sramecc|xnack)[+-]", feature) for feature in features):
        return None
    is_consistent = len({feature[:-1] for feature in features}) == len(features)
    return AmdTarget(processor, frozenset(features)) if is_consistent else None


def _runs_on_nvidia(code_target: str, device_target: str) -> bool:
    """Machine code runs on its own major version, from its minor version up. PTX runs on anything later."""
    code, device = parse_nvidia(code_target), parse_nvidia(device_target)
    if not code or not device or (device.major, device.minor) < (code.major, code.minor):
        return False
    if code.suffix == "a":
        return (device.major, device.minor) == (code.major, code.minor)
    return device.major == code.major or (code_target.startswith("compute_") and not code.suffix)


def _runs_on_amd(code_target: str, device_target: str) -> bool:
    """Unless it is generic, code runs on its own processor alone. It needs the features that it names."""
    code, device = parse_amd(code_target), parse_amd(device_target)
    if not code or not device or not code.features <= device.features:
        return False
    return code.processor == device.processor or bool(
        re.fullmatch(AMD_GENERIC.get(code.processor, code.processor), device.processor)
    )


def vendor_of(target: str) -> str | None:
    """Whose target this is, by its spelling: "nvidia", "amd", or None for any other."""
    if parse_nvidia(target):
        return "nvidia"
    return "amd" if parse_amd(target) else None


#: The most blocks along each axis of a grid.
_GRID_LIMITS = {"nvidia": (2**31 - 1, 65_535, 65_535), "amd": (2**31 - 1, 65_536, 65_536)}


def grid_limits(target: str, block: Sequence[int]) -> Sequence[int] | None:
    """The largest grid that a target launches, if any. AMD also counts an axis's threads in 32 bits."""
    vendor = vendor_of(target)
    if vendor == "amd":
        pairs = zip(_GRID_LIMITS[vendor], block, strict=True)
        return [min(blocks, (2**32 - 1) // max(threads, 1)) for blocks, threads in pairs]
    return _GRID_LIMITS.get(vendor or "")


def is_compatible(code_target: str, device_target: str) -> bool:
    """Whether NVIDIA's or AMD's rules let a device run code for a target."""
    return _runs_on_nvidia(code_target, device_target) or _runs_on_amd(code_target, device_target)


#: The architectures that the vendors' compilers have a name for.
_KNOWN_NVIDIA = re.compile(r"2[01]|3[0257]|5[023]|6[012]|7[025]|8[06789]|90a?|(10[0137]|110|12[01])[af]?")

_KNOWN_AMD = re.compile(
    r"gfx(60[0-2]|70[0-5]|80[1235]|810|90[024689ac]|94[0-2]|950|101[0-3]|103[0-6]|110[0-3]|115[0-4]|117[0-2]"
    r"|120[01]|125[01]|1310)"
)


def is_made_up(target: str) -> bool:
    """Whether a target is spelt as one of those vendors' are, though no such architecture is known."""
    if parse_nvidia(target):
        return not _KNOWN_NVIDIA.fullmatch(target.partition("_")[2])
    amd = parse_amd(target)
    return bool(amd and amd.processor not in AMD_GENERIC and not _KNOWN_AMD.fullmatch(amd.processor))
