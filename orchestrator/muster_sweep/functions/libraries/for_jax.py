"""JAX's arrays. They are immutable and have no strides, so outputs are copied to their buffers."""

import gc
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from msgspec.structs import replace

from muster import Context, Device, DType, Unsupported
from muster.calling.arrays import Array, Lent
from muster_sweep.functions.libraries import Library, View, dtype_name, xla
from muster_sweep.functions.libraries.for_numpy import numpy_dtype, over
from muster_sweep.functions.pool import Pool

_DLPACK_TYPES = {"host": 1, "cuda": 2, "hip": 10}
#: The options that decide what is computed. Those for devices and for debugging stay the executor's own.
_SETTINGS = re.compile("precision|x64|dtype|promotion|disable_jit|optimization|effort|pallas|mosaic|ragged")


class Arrays(Library):
    name = "jax"
    is_mutable = False

    def __init__(self, context: Context, device: Device, pool: Pool) -> None:
        own = xla.open_device(device, pool)
        self._context, self._pool, self.device = context, pool, own
        #: The present call's inputs that have a row-major copy, and where it has stored its outputs.
        self._twins: list[tuple[View, View]] = []
        self._stored: set[int] = set()
        self._dlpack_device = (own.local_hardware_id or 0) << 32 | _DLPACK_TYPES[device.backend]

    @staticmethod
    def uses_gpu() -> bool:
        return bool(jax.default_backend() == "gpu")

    def find_dtype(self, name: str) -> Any:
        return numpy_dtype(name)

    def array(self, view: View) -> Any:
        """Raises Unsupported rather than hand over a copy, which would have no fence."""
        if not view.size:
            return jax.device_put(np.empty(view.shape, self.dtype(view.dtype)), self.device)
        packed = tuple(math.prod(view.shape[axis + 1 :]) for axis in range(len(view.shape)))
        if any(
            size > 1 and own != row for size, own, row in zip(view.shape, view.strides, packed, strict=True)
        ):
            view = self._row_major_twin(view, packed)
        memory = Array(view.pointer, self._dlpack_device, dtype_name(view.dtype), view.shape, packed, "")
        try:
            array = jax.dlpack.from_dlpack(Lent(memory, view.dtype.bits), copy=False)
        except (ValueError, RuntimeError) as error:
            raise Unsupported(f"JAX cannot use a fenced buffer as it is: {error}") from None
        if array.unsafe_buffer_pointer() != view.pointer:
            raise Unsupported("JAX copied a fenced buffer")
        return array

    def _row_major_twin(self, view: View, strides: tuple[int, ...]) -> View:
        """XLA would transpose any other layout for a kernel, which could then modify its input unseen."""
        if not (pointer := self._pool.take(math.prod(view.shape) * view.itemsize)):
            raise Unsupported("there is no memory for a row-major copy of an input")
        twin = replace(view, pointer=pointer, strides=strides)
        self._twins.append((view, twin))
        self._context.write(pointer, self._read(view).tobytes())
        return twin

    def _read(self, view: View) -> Any:
        return over(self._context.read(view.pointer, view.size), view, self.dtype(view.dtype))

    def is_array(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def address_of(self, array: Any) -> int:
        return int(array.unsafe_buffer_pointer())

    def store(self, array: Any, view: View) -> None:
        self._stored.add(view.pointer)
        if view.size:
            memory = bytearray(self._context.read(view.pointer, view.size))
            over(memory, view, array.dtype)[...] = np.asarray(array)
            self._context.write(view.pointer, bytes(memory))

    @staticmethod
    def settings() -> dict[str, Any]:
        return {name: value for name, value in jax.config.values.items() if _SETTINGS.search(name)}

    @staticmethod
    def adopt(settings: dict[str, Any]) -> None:
        for name, value in jax.config.values.items():
            if settings.get(name, value) != value:
                jax.config.update(name, settings[name])

    @contextmanager
    def working_on(self, stream: int, dtypes: list[DType]) -> Iterator[None]:
        """JAX has streams of its own. Unless it is told otherwise, it narrows f64 to f32."""
        has_x64 = jax.config.jax_enable_x64
        jax.config.update("jax_enable_x64", has_x64 or any(dtype.number.width == 64 for dtype in dtypes))
        self._context.synchronize()
        self._stored.clear()
        collects = gc.isenabled()
        gc.disable()  # XLA holds a lock while the pool allocates, and takes it to free an array.
        try:
            with jax.default_device(self.device):
                yield
            for view, twin in self._twins:
                if view.pointer not in self._stored:  # The checker then sees an input that was modified.
                    self.store(self._read(twin), view)
        finally:
            jax.config.update("jax_enable_x64", has_x64)
            while self._twins:
                self._pool.give_back(self._twins.pop()[1].pointer)
            if collects:
                gc.enable()
