"""The host backend: kernels are functions in shared objects, and run on the CPU."""

import os
import platform

import muster
from muster import backends

#: What `sm_count` is on the host. It is fixed, so that every machine derives the same cases.
SM_COUNT = 4
#: _SC_LEVEL2_CACHE_SIZE, for which Python has no name.
_L2_SIZE = 191


class HostBackend(muster.Backend):
    name = "host"
    dlpack_type = 1
    loads_shared_objects = True

    def owns(self, target: str) -> bool:
        return target == "host"

    def devices(self) -> list[muster.Device]:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        name, driver = f"{platform.machine()} CPU", " ".join(platform.libc_ver())
        l2_size = max(os.sysconf(_L2_SIZE), 0)
        return [muster.Device(self.name, 0, name, "host", SM_COUNT, memory, driver, l2_size)]

    def open(self, device: muster.Device) -> muster.Context:
        from muster_host.context import HostContext

        return HostContext()

    def interop(self, device: muster.Device) -> "backends.Interop":
        from muster_host.interop import HostInterop

        return HostInterop()

    def compiler(self, target: str) -> muster.Compiler:
        from muster_host.compiler import HostCompiler

        return HostCompiler()


@muster.hookimpl
def muster_backends() -> list[muster.Backend]:
    return [HostBackend()]
