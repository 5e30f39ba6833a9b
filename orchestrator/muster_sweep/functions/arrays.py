"""Comparing the arrays that a function finds in its modules, whichever library made them."""

import hashlib
import math
import sys
from collections.abc import Iterator
from typing import Any

from muster_sweep.functions.pool import NAN

#: A larger array is compared in pieces, and is sent without the container that holds it.
_MOST_ELEMENTS = 1 << 20


def is_array(value: object) -> bool:
    return hasattr(type(value), "__dlpack__")


def is_large_array(value: Any) -> bool:
    return is_dense(value) and math.prod(value.shape) > _MOST_ELEMENTS


def is_tensor(value: object) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("torch"), "Tensor", ()))


def is_lazy(value: object) -> bool:
    """Whether it is a parameter that has no shape yet."""
    return is_tensor(value) and sys.modules["torch"].nn.parameter.is_lazy(value)


def is_dense(array: Any) -> bool:
    """Whether its dtype, its strides and its bytes say all about its values."""
    if not is_tensor(array):
        return is_array(array)
    torch = sys.modules["torch"]
    if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or array.layout != torch.strided:
        return False
    if array.is_quantized or array.is_nested or array.is_meta or is_lazy(array):
        return False
    return not (array.is_conj() or array.is_neg())


def are_alike(own: Any, other: Any) -> bool:
    return type(own) is type(other) and is_dense(own) and is_dense(other) and form(own) == form(other)


def form(array: Any) -> str:
    """All that a kernel can tell of it, but its values and its address."""
    strides = array.stride() if is_tensor(array) else getattr(array, "strides", ())
    strides = [stride for size, stride in zip(array.shape, strides, strict=False) if size > 1]
    return repr((str(array.dtype), tuple(array.shape), strides, is_tensor(array) and array.device.type))


def writable(array: Any) -> Any:
    """PyTorch refuses to assign to a parameter's elements."""
    return array.detach() if is_tensor(array) else array


def address(array: Any) -> int:
    """That of the first element of a dense array that can be written."""
    if is_tensor(array):
        return int(array.data_ptr())
    return int(array.ctypes.data if hasattr(array, "ctypes") else array.data.ptr)


def digest(array: Any) -> str:
    """That of a dense array starts with its `form`. Raises whatever reading its bytes does."""
    if not is_dense(array):
        if array.is_quantized:
            return f"{array.qscheme()} {digest(array.int_repr())} {digest(array.dequantize())}"
        if array.is_mkldnn:
            return f"mkldnn {digest(array.to_dense())}"
        if is_lazy(array):
            return "uninitialized"
        if array.is_meta:
            return form(array)
        raise TypeError("its values are not its bytes")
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
        if is_tensor(piece):  # NumPy lacks many of PyTorch's dtypes.
            torch = sys.modules["torch"]
            piece = piece.detach().clone(memory_format=torch.contiguous_format)
            piece = piece.view(torch.uint8).cpu().numpy()
        yield piece.tobytes()
