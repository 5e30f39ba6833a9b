"""Comparing the arrays that a function finds in its modules, whichever library made them."""

import hashlib
import math
import sys
from collections.abc import Iterator
from typing import Any

from muster_sweep.functions.pool import NAN

#: A larger array is stored apart from its check, so that checks share it.
_MOST_ELEMENTS = 1 << 20


def is_array(value: object) -> bool:
    return hasattr(type(value), "__dlpack__")


def is_large_array(value: Any) -> bool:
    return is_array(value) and math.prod(value.shape) > _MOST_ELEMENTS


def _is_tensor(value: object) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("torch"), "Tensor", ()))


def are_alike(own: Any, other: Any) -> bool:
    return type(own) is type(other) and is_array(own) and form(own) == form(other)


def form(array: Any) -> str:
    """All that a kernel can tell of it, but its values and its address."""
    is_tensor = _is_tensor(array)
    strides = array.stride() if is_tensor else getattr(array, "strides", ())
    strides = [stride for size, stride in zip(array.shape, strides, strict=False) if size > 1]
    return repr((str(array.dtype), tuple(array.shape), strides, is_tensor and array.device.type))


def writable(array: Any) -> Any:
    """PyTorch refuses to assign to a parameter's elements."""
    return array.detach() if _is_tensor(array) else array


def host_address(array: Any) -> int:
    """0 for an array of a library that has no writable ones in the host's memory."""
    return int(
        array.data_ptr() if _is_tensor(array) else array.ctypes.data if hasattr(array, "ctypes") else 0
    )


def digest(array: Any) -> str:
    """It starts with the array's `form`. Raises whatever reading its bytes does."""
    if getattr(array, "is_quantized", False):
        raise TypeError("its scales are not among its bytes")
    found = hashlib.sha256()
    for piece in _pieces(array):
        found.update(piece)
    return form(array) + found.hexdigest()


def is_poison(array: Any) -> bool:
    """Whether nothing has been stored in it, since a pool gave it to an import."""
    return not any(piece.strip(NAN) for piece in _pieces(array))


def _pieces(array: Any) -> Iterator[bytes]:
    flat = array.reshape(-1)
    for start in range(0, len(flat), _MOST_ELEMENTS):
        piece = flat[start : start + _MOST_ELEMENTS]
        if _is_tensor(piece):  # NumPy lacks many of PyTorch's dtypes.
            torch = sys.modules["torch"]
            piece = piece.detach().clone(memory_format=torch.contiguous_format)
            piece = piece.view(torch.uint8).cpu().numpy()
        yield piece.tobytes()
