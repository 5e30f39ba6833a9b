"""Loading AMD code objects and launching their kernels."""

import ctypes
import math
from pathlib import Path
from typing import Any

from hip import hip

import muster
from muster.backends import parse_metadata, read_bundle
from muster_hip import targets
from muster_hip.runtime import check, failure


def _code_object(path: Path, device_target: str) -> bytes:
    """The file itself or, of a bundle, the device's part. Runtimes differ in which bundles they can open."""
    if (offered := read_bundle(path)) is None:
        return path.read_bytes()
    if target := targets.best(offered, device_target):
        return offered[target]
    raise muster.LoadError(f"{path} holds no code for {device_target}; it has {', '.join(offered) or 'none'}")


class HipModule:
    """A code object, or an offload bundle."""

    def __init__(self, path: str, device_target: str) -> None:
        self._path = path
        try:  # The runtime trusts an ELF file's offsets, so a damaged one must not reach it.
            self._image = _code_object(Path(path), device_target)
            metadata = parse_metadata(self._image, path)
        except muster.MusterError as damage:
            raise muster.LoadError(str(damage)) from None
        self._known = metadata.kernels
        status, self._handle = hip.hipModuleLoadData(self._image)
        if status:
            error = failure(status, muster.LoadError)
            raise type(error)(
                f"{path}, which holds {metadata.target} code, does not load on {device_target}: {error}"
            )

    def find(self, symbol: str) -> "HipKernel":
        if symbol not in self._known:
            others = ", ".join(list(self._known)[:8]) or "none"
            raise muster.LoadError(f"{self._path} has no kernel {symbol!r}; it has {others}")
        status, function = hip.hipModuleGetFunction(self._handle, symbol.encode())
        if status:
            error = failure(status, muster.LoadError)
            raise type(error)(f"{symbol!r} in {self._path} does not load: {error}")
        return HipKernel(function, self._known[symbol])

    def unload(self) -> None:
        check(hip.hipDeviceSynchronize())
        check(hip.hipModuleUnload(self._handle))


class HipKernel(muster.Kernel):
    def __init__(self, function: Any, parameters: tuple[muster.Parameter, ...]) -> None:
        self.parameters = parameters
        self._function = function
        # The runtime copies parameters at each launch, so one block serves them all.
        size = max((parameter.offset + parameter.size for parameter in parameters), default=0)
        self._block = ctypes.create_string_buffer(size + 1)
        self._bytes = memoryview(self._block).cast("B")[:size]
        start = ctypes.addressof(self._block)
        self._pointers = (ctypes.c_void_p * len(parameters))(*(start + p.offset for p in parameters))
        self._pointers_address = ctypes.addressof(self._pointers)

    def launch(self, launch: muster.Launch, parameters: bytes, stream: int) -> None:
        if launch.cluster and math.prod(launch.cluster) > 1:
            raise muster.LaunchError(f"HIP cannot launch clusters, and this one is {launch.cluster}")
        self._bytes[:] = parameters
        call = (self._function, *launch.grid, *launch.block, launch.shared, stream, self._pointers_address)
        if launch.cooperative:
            (status,) = hip.hipModuleLaunchCooperativeKernel(*call)
        else:
            (status,) = hip.hipModuleLaunchKernel(*call, None)
        if status:
            raise self._refusal(status, launch)

    def _refusal(self, status: Any, launch: muster.Launch) -> muster.MusterError:
        error = failure(status, muster.LaunchError)
        if isinstance(error, muster.DeviceFault):
            return error
        attribute = hip.hipFunction_attribute.HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        unknown, limit = hip.hipFuncGetAttribute(attribute, self._function)
        # HIP calls this an "unspecified launch failure".
        is_too_wide = not unknown and math.prod(launch.block) > limit
        cause = f"the kernel was compiled for at most {limit} threads a block" if is_too_wide else error
        geometry = f"grid {launch.grid}, block {launch.block}, shared {launch.shared}"
        return muster.LaunchError(f"the runtime refused {geometry}: {cause}")
