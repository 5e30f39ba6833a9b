"""The HIP backend: code objects and offload bundles on AMD GPUs, through hip-python."""

import muster
from muster_hip import targets


class HipBackend(muster.Backend):
    name = "hip"

    def owns(self, target: str) -> bool:
        return targets.parse(target) is not None

    def devices(self) -> list[muster.Device]:
        raise muster.Unavailable("the HIP backend only compiles")

    def open(self, device: muster.Device) -> muster.Context:
        raise muster.Unavailable("the HIP backend only compiles")

    def compiler(self, target: str) -> muster.Compiler:
        from muster_hip.compiler import ClangCompiler

        return ClangCompiler(target)


@muster.hookimpl
def muster_backends() -> list[muster.Backend]:
    return [HipBackend()]
