"""The host backend: kernels are functions in shared objects, and run on the CPU."""

import os
import platform

import muster

#: What `sm_count` is on the host. It is fixed, so that every machine derives the same cases.
SM_COUNT = 4


class HostBackend(muster.Backend):
    name = "host"

    def owns(self, target: str) -> bool:
        return target == "host"

    def devices(self) -> list[muster.Device]:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return [muster.Device(self.name, 0, f"{platform.machine()} CPU", "host", SM_COUNT, memory)]

    def open(self, device: muster.Device) -> muster.Context:
        from muster_host.context import HostContext

        return HostContext()

    def compiler(self, target: str) -> muster.Compiler:
        from muster_host.compiler import HostCompiler

        return HostCompiler()


@muster.hookimpl
def muster_backends() -> list[muster.Backend]:
    return [HostBackend()]
