"""NVIDIA's compatibility rules: which device runs code for which target."""

import re
from functools import cache
from pathlib import Path

from msgspec import Struct

import muster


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
    """Whether a device runs an instance's target, or other code that each of its files holds."""
    if _code_runs(instance.target, device_target):
        return True
    code, device = parse(instance.target), parse(device_target)
    if not code or not device or code.suffix or device.major <= code.major:
        return False
    return all(
        isinstance(binary, str) and _travels(Path(binary), device_target) for binary in instance.binaries()
    )


def _code_runs(code_target: str, device_target: str) -> bool:
    """Machine code runs on its own major version, from its minor version up. PTX runs on anything later."""
    code, device = parse(code_target), parse(device_target)
    if not code or not device or (device.major, device.minor) < (code.major, code.minor):
        return False
    if code.suffix == "a":
        return (device.major, device.minor) == (code.major, code.minor)
    return device.major == code.major or (code_target.startswith("compute_") and not code.suffix)


def _travels(path: Path, device_target: str) -> bool:
    """Whether a file holds more than its target's machine code: PTX, or machine code for this device."""
    from muster.binaries import fatbin
    from muster.binaries.metadata import reading

    if path.suffix.lower() == ".ptx":
        return True
    try:
        with path.open("rb") as file:
            if file.read(len(fatbin.MAGIC)) != fatbin.MAGIC:
                return False
        with reading(path):
            entries = [entry for entry in fatbin.entries(path.read_bytes()) if entry.kind in ("cubin", "PTX")]
        return any(_code_runs(entry.target, device_target) for entry in entries)
    except (OSError, muster.MusterError):
        return False  # A file that cannot be read offers nothing beyond its target.
