"""What a controller asks of another host before it plans. These functions run there."""

import os
import platform
from importlib.metadata import version
from typing import Any

import msgspec

from muster import Device, Manifest
from muster.digests import file_digest
from muster.launch.environment import hash_of, hashed_environment
from muster.launch.linkage import files_of
from muster_sweep.planning import specs
from muster_sweep.planning.settings import checker_version


def build() -> dict[str, str]:
    """What must be the same on a host as on the controller, which sends it instances and CPU binaries."""
    return {
        "Muster's version": version("kernel-muster"),
        "checker version": checker_version(),
        "CPU": platform.machine(),
    }


def describe() -> dict[str, Any]:
    devices = Manifest().devices
    return {
        "build": build(),
        "cores": len(os.sched_getaffinity(0)),
        "devices": msgspec.json.encode(list(devices)),
        "environment": hashed_environment(),
        "unavailable": devices.unavailable,
        "unusable": devices.unusable,
    }


def own_copies(libraries: list[tuple[bytes, bytes]]) -> str:
    """A binary finds each library by its name, or through an RPATH at the path that the controller has."""
    found = files_of([os.fsdecode(name) for name, _ in libraries])
    return hash_of(list(map(file_digest, [*found, *(os.fsdecode(file) for _, file in libraries)])))


def find_checker(described: bytes, checker: str | None) -> tuple[str | None, str]:
    device = msgspec.json.decode(described, type=Device)
    return specs.find_checker(Manifest().plugins.backends[device.backend], device, checker)
