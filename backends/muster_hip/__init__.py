"""The HIP backend: code objects and offload bundles on AMD GPUs, through hip-python."""

from pathlib import Path

import muster
from muster import backends


class HipBackend(muster.Backend):
    name = "hip"
    dlpack_type = 10

    def owns(self, target: str) -> bool:
        return backends.vendor_of(target) == "amd"

    def devices(self) -> list[muster.Device]:
        from muster_hip.discovery import find_devices

        return find_devices(self.name)

    def is_compatible(self, code_target: str, device_target: str) -> bool:
        return backends.is_compatible(code_target, device_target)

    def open(self, device: muster.Device) -> muster.Context:
        from muster_hip.context import HipContext

        return HipContext(device)

    def interop(self, device: muster.Device) -> "backends.Interop":
        from muster_hip.interop import HipInterop

        return HipInterop(device)

    def read_module(self, path: Path) -> "list[backends.Member]":
        return backends.read_members(path)

    def compiler(self, target: str) -> muster.Compiler:
        from muster_hip.compiler import ClangCompiler

        return ClangCompiler(target)


@muster.hookimpl
def muster_backends() -> list[muster.Backend]:
    return [HipBackend()]
