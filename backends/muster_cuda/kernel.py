"""Loading CUDA modules and launching their kernels."""

import ctypes
import itertools
from pathlib import Path
from typing import Any

from cuda.bindings import driver as cu

import muster
from muster import backends
from muster_cuda.driver import check, failure

_Attribute = cu.CUfunction_attribute
_LaunchAttribute = cu.CUlaunchAttributeID
_MAX_PORTABLE_CLUSTER = 8
#: Filling in a CUlaunchConfig takes longer than the launch.
_CONFIGS_KEPT = 256
#: cuFuncGetParamInfo came with CUDA 12.4.
_PARAM_INFO_VERSION = 12040


class CudaModule:
    """A cubin, a fatbin or PTX."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._image = Path(path).read_bytes() + b"\0"
        self._known: dict[str, tuple[muster.Parameter, ...]] = {}
        built_for = ""
        if self._image.startswith(b"\x7fELF"):
            try:  # The driver trusts an ELF file's offsets, so a damaged one must not reach it.
                metadata = backends.parse_metadata(self._image[:-1], path)
            except muster.MusterError as damage:
                raise muster.LoadError(str(damage)) from None
            self._known, built_for = metadata.kernels, f", which holds {metadata.target} code,"
        status, self._handle = cu.cuModuleLoadData(self._image)
        if status:
            error = failure(status, muster.LoadError)
            raise type(error)(f"{path}{built_for} does not load: {error}")

    def find(self, symbol: str) -> "CudaKernel":
        status, function = cu.cuModuleGetFunction(self._handle, symbol.encode())
        if status:
            error = failure(status, muster.LoadError)
            others = f"; it has {', '.join(list(self._known)[:8])}" if self._known else ""
            raise type(error)(f"{self._path} has no kernel {symbol!r} ({status.name}){others}")
        return CudaKernel(function, self._known[symbol] if symbol in self._known else _ask_driver(function))

    def unload(self) -> None:
        check(cu.cuCtxSynchronize())
        check(cu.cuModuleUnload(self._handle))


def _ask_driver(function: Any) -> tuple[muster.Parameter, ...]:
    """The parameters of a kernel that the driver chose from a fatbin, or compiled from PTX."""
    if check(cu.cuDriverGetVersion()) < _PARAM_INFO_VERSION:
        raise muster.LoadError(
            "fatbins and PTX need NVIDIA's driver 550 or later; install that, or use a cubin"
        )
    answers = (cu.cuFuncGetParamInfo(function, index) for index in itertools.count())
    return tuple(muster.Parameter(*answer[1:]) for answer in itertools.takewhile(lambda a: not a[0], answers))


class CudaKernel(muster.Kernel):
    def __init__(self, function: Any, parameters: tuple[muster.Parameter, ...]) -> None:
        self.parameters = parameters
        self._function = function
        self._shared_limit = 0
        self._streams: dict[int, Any] = {}
        self._configs: dict[tuple[muster.Launch, int], Any] = {}
        # The driver copies parameters at each launch, so one block serves them all.
        self._size = max((parameter.offset + parameter.size for parameter in parameters), default=0)
        self._block = ctypes.create_string_buffer(self._size + 1)
        self._bytes = memoryview(self._block).cast("B")[: self._size]
        start = ctypes.addressof(self._block)
        self._pointers = (ctypes.c_void_p * len(parameters))(*(start + p.offset for p in parameters))
        self._pointers_address = ctypes.addressof(self._pointers) if parameters else 0

    def launch(self, launch: muster.Launch, parameters: bytes, stream: int) -> None:
        if launch.shared > self._shared_limit:
            self._allow(_Attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, launch.shared, launch)
            self._shared_limit = launch.shared
        if stream not in self._streams:
            self._streams[stream] = cu.CUstream(stream)
        self._bytes[:] = parameters
        if launch.cluster or launch.cooperative:
            if (config := self._configs.get((launch, stream))) is None:
                if len(self._configs) == _CONFIGS_KEPT:
                    self._configs.clear()
                config = self._configs[launch, stream] = self._config(launch, self._streams[stream])
            (status,) = cu.cuLaunchKernelEx(config, self._function, self._pointers_address, 0)
        else:
            (status,) = cu.cuLaunchKernel(
                self._function,
                *launch.grid,
                *launch.block,
                launch.shared,
                self._streams[stream],
                self._pointers_address,
                0,
            )
        if status:
            raise _refusal(status, launch)

    def prefer_shared_memory(self) -> None:
        carve_out = _Attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
        check(cu.cuFuncSetAttribute(self._function, carve_out, 100))

    def _allow(self, attribute: Any, value: int, launch: muster.Launch) -> None:
        (status,) = cu.cuFuncSetAttribute(self._function, attribute, min(value, 2**31 - 1))
        if status:
            raise _refusal(status, launch)

    def _config(self, launch: muster.Launch, stream: Any) -> Any:
        attributes = []
        if launch.cluster:
            x, y, z = launch.cluster
            if x * y * z > _MAX_PORTABLE_CLUSTER:
                self._allow(_Attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1, launch)
            attributes.append(cluster := cu.CUlaunchAttribute())
            cluster.id = _LaunchAttribute.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = x, y, z
        if launch.cooperative:
            attributes.append(cooperative := cu.CUlaunchAttribute())
            cooperative.id = _LaunchAttribute.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            cooperative.value.cooperative = 1
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
        config.sharedMemBytes, config.hStream = launch.shared, stream
        config.attrs, config.numAttrs = attributes, len(attributes)
        return config


def _refusal(status: Any, launch: muster.Launch) -> muster.MusterError:
    error = failure(status, muster.LaunchError)
    if isinstance(error, muster.DeviceFault):
        return error
    cluster = f", cluster {launch.cluster}" if launch.cluster else ""
    geometry = f"grid {launch.grid}, block {launch.block}, shared {launch.shared}{cluster}"
    return muster.LaunchError(f"the driver refused {geometry}: {error}")
