"""NVIDIA's compatibility rules: which device runs code for which target."""

import re
import struct
from functools import cache
from pathlib import Path

from msgspec import Struct

import muster

_FATBIN_MAGIC = 0xBA55ED50
_FATBIN_PTX = 1


class Target(Struct, frozen=True):
    major: int
    minor: int
    #: "a" is for one architecture alone, and "f" for one family.
    suffix: str


@cache
def parse(target: str) -> Target | None:
    found = re.fullmatch(r"(?:sm|compute)_(\d{1,2})(\d)([af]?)", target)
    return Target(int(found[1]), int(found[2]), found[3]) if found else None


def runs(instance: muster.Instance, device_target: str) -> bool:
    """Machine code runs on its own major version, from its minor version up. PTX runs on anything later."""
    code, device = parse(instance.target), parse(device_target)
    if not code or not device or (device.major, device.minor) < (code.major, code.minor):
        return False
    if code.suffix == "a":
        return (device.major, device.minor) == (code.major, code.minor)
    if device.major == code.major:
        return True
    if code.suffix:
        return False
    return instance.target.startswith("compute_") or all(
        isinstance(binary, str) and _travels(Path(binary), device) for binary in instance.binaries()
    )


def _travels(path: Path, device: Target) -> bool:
    """Whether a file holds more than its target's machine code: PTX, or machine code for this device."""
    if path.suffix.lower() == ".ptx":
        return True
    try:
        with path.open("rb") as file:
            magic, _, position, size = struct.unpack("<IHHQ", file.read(16))
            end = position + size
            while magic == _FATBIN_MAGIC and position < end:
                file.seek(position)
                kind, header, payload, architecture = struct.unpack("<H2xIQ12xI", file.read(32))
                major, minor = divmod(architecture, 10)
                if (major, minor) <= (device.major, device.minor) and (
                    kind == _FATBIN_PTX or major == device.major
                ):
                    return True
                position += max(header + payload, 32)
    except (OSError, ValueError, struct.error):
        pass  # A file that cannot be read offers nothing beyond its target.
    return False
