"""What a controller asks of another host before it plans. These functions run there."""

import os
import platform
from importlib.metadata import version
from typing import Any

import msgspec

from muster import Device, Manifest
from muster.launch.environment import hashed_environment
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


def find_checker(described: bytes, checker: str | None) -> tuple[str | None, str]:
    device = msgspec.json.decode(described, type=Device)
    return specs.find_checker(Manifest().plugins.backends[device.backend], device, checker)
