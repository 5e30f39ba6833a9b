"""The GPU architectures that NVIDIA's and AMD's compilers have a name for."""

import re

from muster.targets import AMD_GENERIC, parse_amd, parse_nvidia

_NVIDIA = re.compile(r"2[01]|3[0257]|5[023]|6[012]|7[025]|8[06789]|90a?|(10[0137]|110|12[01])[af]?")
_AMD = re.compile(
    r"gfx(60[0-2]|70[0-5]|80[1235]|810|90[024689ac]|94[0-2]|950|101[0-3]|103[0-6]|110[0-3]|115[0-4]|117[0-2]"
    r"|120[01]|125[01]|1310)"
)


def is_made_up(target: str) -> bool:
    """Whether a target is spelt as one of those vendors' are, though no such architecture is known."""
    if parse_nvidia(target):
        return not _NVIDIA.fullmatch(target.partition("_")[2])
    amd = parse_amd(target)
    return bool(amd and amd.processor not in AMD_GENERIC and not _AMD.fullmatch(amd.processor))
