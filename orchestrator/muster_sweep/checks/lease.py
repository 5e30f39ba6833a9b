"""How much memory there is, and lending all that is spare to one really large case at a time."""

import fcntl
import os
import re
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from muster import Device, OutOfMemory
from muster.cache import cache_folder

#: The share of the spare memory that a case may take.
_SHARE = 0.85


@cache
def host_memory(groups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The host's bytes, or the fewer that a container or a Slurm job is given."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in ("", "memory"):  # Version 2 names no controller.
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                file = (
                    groups / controller / folder / ("memory.limit_in_bytes" if controller else "memory.max")
                )
                if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdecimal():
                    limits.append(int(limit))
    return min(limits)


def _spare_host_memory() -> int:
    found = re.search(r"^MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text(), re.MULTILINE)
    assert found
    return min(int(found[1]) << 10, host_memory())


class MemoryLease:
    """The executors of all sweeps that share a cache take turns with it. It ends with its process."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._stack: ExitStack | None = None

    @property
    def is_held(self) -> bool:
        return self._stack is not None

    def take(self, size: int) -> None:
        """Wait for the turn. Raises OutOfMemory if there is not that much even then."""
        device = self._device
        self._require(size, min(device.memory, host_memory()) if device.target == "host" else device.memory)
        with ExitStack() as stack:
            path = cache_folder() / "locks" / f"memory-{os.uname().nodename}-{device.backend}-{device.index}"
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                fcntl.lockf(stack.enter_context(path.open("w")), fcntl.LOCK_EX)
            except OSError as error:
                raise OutOfMemory(f"other executors cannot be kept from taking its memory: {error}") from None
            # A GPU refuses what it does not have, but Linux promises it and then kills the process.
            if device.target == "host":
                self._require(size, _spare_host_memory())
            self._stack = stack.pop_all()

    def _require(self, size: int, spare: int) -> None:
        if size > spare * _SHARE:
            raise OutOfMemory(f"it takes {size / 2**30:,.0f} GiB, which {self._device} cannot spare")

    def release(self) -> None:
        if self._stack:
            self._stack.close()
            self._stack = None
