"""Which NVIDIA device runs an instance, given its target and what else its files hold."""

from pathlib import Path

import muster
from muster.model.targets import parse_nvidia, runs_on_nvidia

parse = parse_nvidia


def runs(instance: muster.Instance, device_target: str) -> bool:
    """Whether a device runs an instance's target, or other code that each of its files holds."""
    if runs_on_nvidia(instance.target, device_target):
        return True
    code, device = parse(instance.target), parse(device_target)
    if not code or not device or code.suffix or device.major <= code.major:
        return False
    return all(
        isinstance(binary, str) and _travels(Path(binary), device_target) for binary in instance.binaries()
    )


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
        return any(runs_on_nvidia(entry.target, device_target) for entry in entries)
    except (OSError, muster.MusterError):
        return False  # A file that cannot be read offers nothing beyond its target.
