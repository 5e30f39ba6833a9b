"""The HIP backend: code objects and offload bundles on AMD GPUs, through hip-python."""

from importlib.util import find_spec

import muster
from muster.devices.interop import Guest, GuestBackend
from muster.devices.presence import Gpus
from muster_hip import targets

#: The PCI ids are those of Vega 20, of Instinct and Radeon cards since, and of Strix Halo. They leave out the
#: graphics inside other Ryzen processors, which has a /dev/kfd too.
_GPUS = Gpus(
    0x1002,
    [range(0x66A0, 0x66B0), range(0x7300, 0x7600), [0x1586]],
    "kfd",
    ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"],
)


def _find_devices(backend: str) -> list[muster.Device]:
    package = find_spec("hip")
    if not (package and package.origin):  # Any folder called hip has a spec, but no origin.
        raise muster.Unavailable("hip-python is not installed; install Muster's `hip` extra")
    from muster_hip.runtime import find_devices

    return find_devices(backend)


class HipBackend(GuestBackend):
    name = "hip"
    dlpack_type = 10

    def owns(self, target: str) -> bool:
        return targets.parse(target) is not None

    def devices(self) -> list[muster.Device]:
        try:
            return _find_devices(self.name)
        except muster.Unavailable as reason:
            if _GPUS.are_present():
                raise muster.Unusable(str(reason)) from None
            raise

    def runs(self, instance: muster.Instance, device: muster.Device) -> bool:
        return targets.runs(instance.target, device.target)

    def open(self, device: muster.Device) -> muster.Context:
        from muster_hip.context import HipContext

        return HipContext(device)

    def guest(self, device: muster.Device) -> Guest:
        from muster_hip.interop import HipGuest

        return HipGuest(device)

    def compiler(self, target: str) -> muster.Compiler:
        from muster_hip.compiler import ClangCompiler

        return ClangCompiler(target)


@muster.hookimpl
def muster_backends() -> list[muster.Backend]:
    return [HipBackend()]
