"""The CUDA backend: cubins, fatbins and PTX on NVIDIA GPUs, through cuda-python."""

from importlib import import_module
from pathlib import Path

import muster
from muster import backends
from muster_cuda import targets


class CudaBackend(muster.Backend):
    name = "cuda"
    dlpack_type = 2

    def owns(self, target: str) -> bool:
        return backends.vendor_of(target) == "nvidia"

    def devices(self) -> list[muster.Device]:
        from muster_cuda.discovery import find_devices

        return find_devices(self.name)

    def is_compatible(self, code_target: str, device_target: str) -> bool:
        return backends.is_compatible(code_target, device_target)

    def runs(self, instance: muster.Instance, device: muster.Device) -> bool:
        return targets.runs(instance, device.target)

    def warm_up(self) -> None:
        from muster_cuda.discovery import warm_up

        warm_up(None)
        import_module("muster_cuda.context")

    def open(self, device: muster.Device) -> muster.Context:
        from muster_cuda.discovery import warm_up

        warming = warm_up(device.index)
        from muster_cuda.context import CudaContext, use_primary_context

        warming.join()
        use_primary_context(device.index)
        return CudaContext(device.index)

    def busy(self, device: muster.Device) -> str | None:
        from muster_cuda.discovery import count_processes

        count = count_processes(device.index)
        return f"{count} other process{'es use' if count > 1 else ' uses'} {device}" if count else None

    def interop(self, device: muster.Device) -> "backends.Interop":
        from muster_cuda.interop import CudaInterop

        return CudaInterop(device.index)

    def takes_tensor_maps(self, target: str) -> bool:
        return targets.major(target) >= 9

    def read_module(self, path: Path) -> "list[backends.Member]":
        return backends.read_members(path)

    def compiler(self, target: str) -> muster.Compiler:
        from muster_cuda import bindings

        if not bindings.major():
            raise muster.Unavailable("cuda-python is not installed; install Muster's `cuda` extra")
        bindings.load_nvrtc()
        from muster_cuda.compiler import NvrtcCompiler

        return NvrtcCompiler(target)


@muster.hookimpl
def muster_backends() -> list[muster.Backend]:
    return [CudaBackend()]
