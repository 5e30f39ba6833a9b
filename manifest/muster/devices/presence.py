"""Whether this process has a vendor's GPU, found out without the vendor's software, which may be at fault."""

import errno
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec import Struct

_ROOT = Path("/")
#: PCI's base classes for display controllers and for processing accelerators.
_CLASSES = (0x03, 0x12)
#: These drivers keep a device for a virtual machine.
_PASSTHROUGH_DRIVERS = ("vfio-pci", "pci-stub")


class VendorGpus(Struct, frozen=True):
    """How to recognise one vendor's GPUs, so that a backend can choose between Unavailable and Unusable."""

    pci_vendor: int
    #: The PCI ids of those that compute, unlike those that only drive a screen.
    pci_devices: Sequence[Collection[int]]
    #: A pattern for the device nodes, under /dev.
    nodes: str
    #: The environment variables that choose among them, such as CUDA_VISIBLE_DEVICES.
    variables: Sequence[str]

    def are_hidden(self) -> bool:
        """Whether a variable hides them all. A runtime stops at the first entry that names no GPU."""
        for variable in os.environ.keys() & self.variables:
            first = os.environ[variable].partition(",")[0].strip()
            if index := re.match(r"\d+", first):
                if 0 < max(len(self._nodes()), len(self._cards())) <= int(index[0]):
                    return True
            elif not first.startswith(("GPU-", "MIG-")):
                return True
        return False

    def are_present(self) -> bool:
        """Whether there is one that this process is meant to use."""
        cards = self._cards()
        computing = [c for c in cards if any(_number(c / "device") in ids for ids in self.pci_devices)]
        if self.are_hidden() or (cards and not computing):
            return False
        if nodes := self._nodes():
            return not all(map(_is_withheld, nodes))
        return _sees_every_device() and any(
            (c / "driver").resolve().name not in _PASSTHROUGH_DRIVERS for c in computing
        )

    def closed_node(self) -> Path | None:
        """One of the device nodes, if this user may open none of them."""
        nodes = self._nodes()
        return None if not nodes or any(os.access(node, os.R_OK | os.W_OK) for node in nodes) else nodes[0]

    def _nodes(self) -> list[Path]:
        return sorted((_ROOT / "dev").glob(self.nodes))

    def _cards(self) -> list[Path]:
        return [
            card
            for card in (_ROOT / "sys/bus/pci/devices").glob("*")
            if _number(card / "vendor") == self.pci_vendor and _number(card / "class") >> 16 in _CLASSES
        ]


def _number(path: Path) -> int:
    try:
        return int(path.read_text(), 16)
    except OSError:
        return 0


def _is_withheld(node: Path) -> bool:
    """A cgroup, such as that of a Slurm job without GPUs, refuses with EPERM. A file's mode gives EACCES."""
    try:
        if not os.access(node, os.R_OK | os.W_OK):
            os.close(os.open(node, os.O_RDWR))
    except OSError as error:
        return error.errno == errno.EPERM
    return False


def _sees_every_device() -> bool:
    """A container sees its host's PCI bus, but has a /dev of its own with only what it was given."""
    kinds = re.findall(rb"^\S+ /dev (\S+)", (_ROOT / "proc/self/mounts").read_bytes(), re.MULTILINE)
    return kinds[-1:] == [b"devtmpfs"]
