"""Pickling a NumPy or CuPy view with its strides. Their own pickles hold a contiguous copy."""

import ctypes
import sys
from importlib import import_module
from typing import Any

import numpy as np


def is_strided(value: Any) -> bool:
    if type(value) not in (np.ndarray, getattr(sys.modules.get("cupy"), "ndarray", None)):
        return False
    return not (value.flags.c_contiguous or value.flags.f_contiguous or value.dtype.hasobject)


def reduced_with_strides(view: Any) -> Any:
    """It takes all bytes from the view's first element to its last, since a kernel may read the padding."""
    spans = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)]
    offset = -sum(span for span in spans if span < 0)
    size = sum(map(abs, spans)) + view.itemsize
    if isinstance(view, np.ndarray):
        memory = np.frombuffer((ctypes.c_char * size).from_address(view.ctypes.data - offset), np.uint8)
    else:
        memory = import_module("cupy").ndarray((size,), np.uint8, view.data - offset)
    return _view, (memory, offset, view.shape, view.dtype, view.strides)


def _view(memory: Any, offset: int, shape: tuple[int, ...], dtype: Any, strides: tuple[int, ...]) -> Any:
    if isinstance(memory, np.ndarray):
        return np.ndarray(shape, dtype, memory.copy(), offset, strides)
    return import_module("cupy").ndarray(shape, dtype, memory.data + offset, strides)
