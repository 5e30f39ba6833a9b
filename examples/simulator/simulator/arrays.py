"""Arrays on the simulated device. A real device's array library would have its own."""

import ctypes
from typing import Any

import numpy as np

from simulator import DLPACK_TYPE

_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
#: The offset of `dl_tensor.device.device_type` in a DLManagedTensorVersioned.
_DEVICE_TYPE = 40


class DeviceArray:
    """A NumPy array's memory, exported as the device's. It needs NumPy 2.1 or later."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_TYPE, 0

    def __dlpack__(self, **options: Any) -> object:
        capsule = self._array.__dlpack__(max_version=(1, 0))
        address = _capsule_address(capsule, b"dltensor_versioned")
        ctypes.c_int32.from_address(address + _DEVICE_TYPE).value = DLPACK_TYPE
        return capsule
