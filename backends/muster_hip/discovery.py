"""Finding HIP devices, and saying whether a failure leaves a GPU unused."""

from importlib.util import find_spec

import muster
from muster.backends import VendorGpus

#: The PCI ids are those of Vega 20, of Instinct and Radeon cards since, and of Strix Halo. They leave out the
#: graphics inside other Ryzen processors, which has a /dev/kfd too.
_GPUS = VendorGpus(
    0x1002,
    [range(0x66A0, 0x66B0), range(0x7300, 0x7600), [0x1586]],
    "kfd",
    ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"],
)


def find_devices(backend: str) -> list[muster.Device]:
    try:
        return _ask_runtime(backend)
    except muster.Unavailable as reason:
        if _GPUS.are_present():
            raise muster.Unusable(str(reason)) from None
        raise


def _ask_runtime(backend: str) -> list[muster.Device]:
    package = find_spec("hip")
    if not (package and package.origin):  # Any folder called hip has a spec, but no origin.
        raise muster.Unavailable("hip-python is not installed; install Muster's `hip` extra")
    from muster_hip import runtime

    return runtime.find_devices(backend)
