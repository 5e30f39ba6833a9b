"""A kind of device that Muster does not have, and kernels for it."""

from pathlib import Path

import muster
from muster import backends

#: kDLExtDev, which DLPack keeps for devices that it does not list.
DLPACK_TYPE = 12
#: Oldest first.
TARGETS = ("sim_1", "sim_2")
#: Sweeps give any device but the host problems of a GPU's size, and leave out those that it has no room for.
MEMORY = 4 << 20


class SimulatorBackend(muster.Backend):
    """Every command imports this module, so the rest is imported when it is needed."""

    name = "sim"
    dlpack_type = DLPACK_TYPE
    loads_shared_objects = True

    def owns(self, target: str) -> bool:
        return target in TARGETS

    def devices(self) -> list[muster.Device]:
        return [muster.Device(self.name, 0, "Simulator", "sim_2", sm_count=2, memory=MEMORY)]

    def is_compatible(self, code_target: str, device_target: str) -> bool:
        return TARGETS.index(code_target) <= TARGETS.index(device_target)

    def takes_tensor_maps(self, target: str) -> bool:
        return target == "sim_2"

    def open(self, device: muster.Device) -> muster.Context:
        from simulator.device import SimulatorContext

        return SimulatorContext()

    def interop(self, device: muster.Device) -> "backends.Interop":
        from simulator.device import SimulatorInterop

        return SimulatorInterop()

    def compiler(self, target: str) -> muster.Compiler:
        from simulator.compiler import SimulatorCompiler

        return SimulatorCompiler()


@muster.hookimpl
def muster_backends() -> list[muster.Backend]:
    return [SimulatorBackend()]


@muster.hookimpl
def muster_register(manifest: muster.Manifest) -> None:
    manifest.add_pack(Path(__file__).with_name("pack.yaml"))
