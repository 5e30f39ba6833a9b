"""PyTorch's tensors, on the CPU and on GPUs."""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch

from muster import Context, Device, DType, LoadError
from muster_sweep.functions import native
from muster_sweep.functions.device_pool import DevicePool
from muster_sweep.functions.libraries import Library, View, torch_settings
from muster_sweep.functions.libraries.for_numpy import allocate_from, host_bytes
from muster_sweep.functions.pool import Pool

#: Past its limit of 8, torch.compile runs a function eagerly, and the compiled code would go unchecked.
_RECOMPILATIONS = 1 << 16


class _DeviceBytes:
    def __init__(self, view: View) -> None:
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (view.pointer, False),
            "shape": (view.size,),
            "typestr": "|u1",
        }


class Arrays(Library):
    name = "torch"

    def __init__(self, context: Context, device: Device, pool: Pool) -> None:
        self._on_host = device.target == "host"
        if not isinstance(pool, DevicePool):
            self.device, home = torch.device("cpu"), Path(torch.__file__).parent
            abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
            native.load(
                "torch_cpu",
                includes=(str(home / "include"),),
                flags=("-std=c++20", abi),
                libraries=(str(home / "lib" / "libc10.so"),),
            ).muster_install(pool.interface)
            allocate_from(pool)
            return
        if not self.uses_gpu():
            raise LoadError(f"PyTorch {torch.__version__} cannot use {device}")
        functions = map(native.address_of, (pool.native.muster_take_or_throw, pool.native.muster_give_back))
        torch._C._cuda_changeCurrentAllocator(torch._C._cuda_customAllocator(*functions))
        self.device = torch.device("cuda", device.index)
        torch.cuda.set_device(self.device)
        pool.enter_thread = lambda: torch.cuda.default_stream(self.device).query()

    @staticmethod
    def uses_gpu() -> bool:
        return bool(torch.cuda.is_available())

    def find_dtype(self, name: str) -> Any:
        return getattr(torch, name, None)

    def array(self, view: View) -> Any:
        dtype = self.dtype(view.dtype)
        if not view.size:
            return torch.empty(view.shape, dtype=dtype, device=self.device)
        if self._on_host:
            memory = torch.from_numpy(host_bytes(view))
        else:
            memory = torch.as_tensor(_DeviceBytes(view), device=self.device)
        # Detached, it has no base for torch.compile to trace, and is to all eyes a tensor of its own.
        return memory.view(dtype).as_strided(view.shape, view.strides).detach()

    def is_array(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def address_of(self, array: Any) -> int:
        return int(array.data_ptr())

    def store(self, array: Any, view: View) -> None:
        target = self.array(view)
        if (array.data_ptr(), array.stride()) != (target.data_ptr(), target.stride()):
            target.copy_(array.detach())

    settings = staticmethod(torch_settings.read)
    adopt = staticmethod(torch_settings.write)

    def working_on(self, stream: int, dtypes: list[DType]) -> AbstractContextManager[object]:
        if self._on_host:
            return nullcontext()
        current: AbstractContextManager[object] = torch.cuda.stream(
            torch.cuda.ExternalStream(stream, self.device)
        )
        return current

    def guarding(self) -> AbstractContextManager[object]:
        if (dynamo := sys.modules.get("torch._dynamo")) and dynamo.config.cache_size_limit < _RECOMPILATIONS:
            dynamo.config.cache_size_limit = dynamo.config.accumulated_cache_size_limit = _RECOMPILATIONS
        return nullcontext()
