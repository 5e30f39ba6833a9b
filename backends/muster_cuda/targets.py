"""Which NVIDIA device runs an instance, given its target and what else its files hold."""

from pathlib import Path

import muster
from muster import backends
from muster_cuda.fatbins import MAGIC


def major(target: str) -> int:
    """The major version of the compute capability in one of NVIDIA's targets."""
    return int(target.partition("_")[2].rstrip("af")) // 10


def runs(instance: muster.Instance, device_target: str) -> bool:
    """Whether a device runs an instance's target, or other code that each of its files holds."""
    if backends.vendor_of(instance.target) != "nvidia" or backends.vendor_of(device_target) != "nvidia":
        return False
    if backends.is_compatible(instance.target, device_target):
        return True
    if instance.target.endswith(("a", "f")) or major(device_target) <= major(instance.target):
        return False
    return all(
        isinstance(binary, str) and _has_code_for(Path(binary), device_target)
        for binary in instance.binaries()
    )


def _has_code_for(path: Path, device_target: str) -> bool:
    """Whether a file holds more than its target's machine code: PTX, or machine code for this device."""
    if path.suffix.lower() == ".ptx":
        return True
    try:
        with path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                return False
        members = [member for member in backends.read_members(path) if member.kind in ("cubin", "PTX")]
    except (OSError, muster.MusterError):
        return False  # A file that cannot be read offers nothing beyond its target.
    return any(backends.is_compatible(member.target, device_target) for member in members)
