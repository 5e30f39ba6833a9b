"""What the author of a backend may use besides the names in `muster`. docs/plugins.md describes them.

Every command imports every backend, so each name is imported only when it is first asked for.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_MODULES = {
    "GpuContext": "muster.devices.gpu",
    "Interop": "muster.devices.interop",
    "Member": "muster.binaries.metadata",
    "Metadata": "muster.binaries.metadata",
    "Module": "muster.devices.modules",
    "ModuleCache": "muster.devices.modules",
    "Resources": "muster.binaries.metadata",
    "SharedObject": "muster.launch.shared_objects",
    "TensorMap": "muster.model.tensor_maps",
    "VendorGpus": "muster.devices.presence",
    "is_compatible": "muster.model.targets",
    "parse_metadata": "muster.binaries",
    "read_bundle": "muster.binaries.bundle",
    "read_members": "muster.binaries",
    "vendor_of": "muster.model.targets",
}

if TYPE_CHECKING:
    from muster.binaries import parse_metadata, read_members
    from muster.binaries.bundle import read_bundle
    from muster.binaries.metadata import Member, Metadata, Resources
    from muster.builds import toolchains
    from muster.devices.gpu import GpuContext
    from muster.devices.interop import Interop
    from muster.devices.modules import Module, ModuleCache
    from muster.devices.presence import VendorGpus
    from muster.launch.shared_objects import SharedObject
    from muster.model.targets import is_compatible, vendor_of
    from muster.model.tensor_maps import TensorMap
else:

    def __getattr__(name: str) -> object:
        if name == "toolchains":
            globals()[name] = import_module("muster.builds.toolchains")
        elif name in _MODULES:
            globals()[name] = getattr(import_module(_MODULES[name]), name)
        else:
            raise AttributeError(f"module 'muster.backends' has no attribute {name!r}")
        return globals()[name]


__all__ = [
    "GpuContext",
    "Interop",
    "Member",
    "Metadata",
    "Module",
    "ModuleCache",
    "Resources",
    "SharedObject",
    "TensorMap",
    "VendorGpus",
    "is_compatible",
    "parse_metadata",
    "read_bundle",
    "read_members",
    "toolchains",
    "vendor_of",
]
