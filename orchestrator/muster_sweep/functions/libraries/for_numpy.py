"""NumPy's arrays. The dtypes that NumPy lacks are those of ml_dtypes."""

import ctypes
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

import numpy as np

from muster import Context, Device, LoadError
from muster_sweep.functions import native
from muster_sweep.functions.libraries import Library, View
from muster_sweep.functions.pool import Pool

#: The place of PyDataMem_DefaultHandler in NumPy's table for C.
_DEFAULT_HANDLER = 306
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def allocate_from(pool: Pool) -> None:
    """Have NumPy allocate from the host's pool. Other libraries' functions make NumPy's arrays too."""
    table = _capsule_pointer(import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    capsule = ctypes.py_object.from_address(table[_DEFAULT_HANDLER]).value
    native.load("numpy").muster_install(pool.interface, _capsule_pointer(capsule, b"mem_handler"))


def numpy_dtype(name: str) -> Any:
    return np.dtype(getattr(np, name, None) or getattr(import_module("ml_dtypes"), name))


def host_bytes(view: View) -> Any:
    """The view's memory as an array of bytes. A ctypes array would make a new type for each size."""
    interface = {"version": 3, "data": (view.pointer, False), "shape": (view.size,), "typestr": "|u1"}
    return np.asarray(_Memory(interface))


class _Memory:
    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def over(memory: Any, view: View, dtype: Any) -> Any:
    """An array with a view's shape and strides, in some bytes."""
    return (
        np.ndarray(view.shape, dtype, memory, 0, view.byte_strides)
        if view.size
        else np.empty(view.shape, dtype)
    )


class Arrays(Library):
    name = "numpy"
    device = "cpu"

    def __init__(self, context: Context, device: Device, pool: Pool) -> None:
        if device.target != "host":
            raise LoadError(f"NumPy cannot use {device}; the target must be host")
        allocate_from(pool)

    @staticmethod
    def uses_gpu() -> bool:
        return False

    def find_dtype(self, name: str) -> Any:
        return numpy_dtype(name)

    def array(self, view: View) -> Any:
        return over(host_bytes(view), view, self.dtype(view.dtype))

    def is_array(self, value: object) -> bool:
        return isinstance(value, np.ndarray)

    def address_of(self, array: Any) -> int:
        return int(array.ctypes.data)

    def guarding(self) -> AbstractContextManager[object]:
        return np.errstate(all="ignore")  # Cases hold NaN and extreme values on purpose.
