"""Making a device of this machine ready for executors."""

from collections.abc import Callable

from muster import Backend, BuildError, Device, Manifest, MusterError, Unavailable
from muster.model.targets import vendor_of
from muster_sweep.checks.device_checker import build_checker
from muster_sweep.execution.runner import ExecutorSpec

#: The share of a device's memory that the executors may use together.
_MEMORY_SHARE = 0.8


def checker_for_races(device: Device) -> str | None:
    """Only the device checker makes a GPU's surroundings, so no other may stand in for it unasked."""
    return "device" if vendor_of(device.target) else None


def find_checker(backend: Backend, device: Device, checker: str | None) -> tuple[str | None, str]:
    """The device checker's binary or None, and a note if the NumPy checker has to stand in for it."""
    if checker == "numpy":
        return None, ""
    try:
        return build_checker(backend, device), ""
    except (Unavailable, BuildError, OSError) as error:
        if checker == "device":
            other = "a sweep with `--checker numpy` needs no compiler, but is slower and provokes no races"
            raise MusterError(f"the device checker cannot be built for {device}: {error}; {other}") from None
        return None, f"{device} used the slower NumPy checker: {error}"


def shared_spec(backend: Backend, device: Device, binary: str | None, sharing: int) -> ExecutorSpec:
    """`sharing` is the number of executors that divide the device's memory."""
    return ExecutorSpec(backend, device, binary, int(device.memory * _MEMORY_SHARE / sharing))


def make_spec(
    manifest: Manifest, device: Device, checker: str | None, sharing: int, note: Callable[[str], None]
) -> ExecutorSpec:
    backend = manifest.plugins.backends[device.backend]
    binary, remark = find_checker(backend, device, checker)
    if remark:
        note(remark)
    return shared_spec(backend, device, binary, sharing)
