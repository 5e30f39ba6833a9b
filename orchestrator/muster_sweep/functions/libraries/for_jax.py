"""JAX's arrays. They take neither strides nor foreign memory, so they are copied through the host."""

import os
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np

from muster import Context, Device, DType, LoadError
from muster_sweep.functions.libraries import Library, View
from muster_sweep.functions.libraries.for_numpy import numpy_dtype, over
from muster_sweep.functions.pool import Pool


class Arrays(Library):
    name = "jax"
    is_mutable = False

    def __init__(self, context: Context, device: Device, pool: Pool) -> None:
        # JAX would otherwise take three quarters of a GPU, which it shares with the caller and the buffers.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        try:
            self.device = jax.devices("cpu" if device.target == "host" else "gpu")[device.index]
        except RuntimeError as error:
            raise LoadError(f"JAX cannot use {device}: {error}") from None
        self._context = context

    @staticmethod
    def uses_gpu() -> bool:
        return bool(jax.default_backend() == "gpu")

    def find_dtype(self, name: str) -> Any:
        return numpy_dtype(name)

    def array(self, view: View) -> Any:
        copy = over(
            self._context.read(view.pointer, view.size) if view.size else b"", view, self.dtype(view.dtype)
        )
        return jax.device_put(copy, self.device)

    def is_array(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def store(self, array: Any, view: View) -> None:
        if view.size:
            memory = bytearray(self._context.read(view.pointer, view.size))
            over(memory, view, array.dtype)[...] = np.asarray(array)
            self._context.write(view.pointer, bytes(memory))

    def settings(self) -> object:
        return {name: value for name, value in jax.config.values.items() if "precision" in name}

    def working_on(self, stream: int, dtypes: list[DType]) -> AbstractContextManager[object]:
        """JAX has streams of its own. Unless it is told otherwise, it narrows f64 to f32."""
        jax.config.update("jax_enable_x64", DType.f64 in dtypes)
        current: AbstractContextManager[object] = jax.default_device(self.device)
        return current
