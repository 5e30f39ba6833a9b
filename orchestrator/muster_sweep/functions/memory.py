"""Pickling an array as a view of a block of memory. Each block is sent once, so its views still share it.

The libraries' own pickles lose that, and the strides or the class too. PyTorch cannot read its own of fp8.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from muster_sweep.functions.arrays import address, is_dense, is_tensor
from muster_sweep.functions.storage import LARGE, store_array, stored_array

#: NumPy aligns its blocks to less, so users align views by hand.
_ALIGNMENT = 256
_load: ContextVar[Callable[[int], Any]] = ContextVar("load")


class Extent(NamedTuple):
    """The block in which an array lies."""

    library: str
    start: int
    size: int


def extent(array: Any) -> Extent | None:
    """None unless it is a view of bytes, in a library whose arrays can be written."""
    if is_tensor(array):
        storage = array.untyped_storage() if is_dense(array) else None
        return None if storage is None else Extent("torch", storage.data_ptr(), storage.nbytes())
    kind = type(array)
    if kind not in (np.ndarray, getattr(sys.modules.get("cupy"), "ndarray", None)):
        return None
    if array.dtype.hasobject or not array.size:
        return None
    owner = array
    while type(owner.base) is kind:
        owner = owner.base
    owner = owner if owner.base is None else array  # It may be a small part of a large file.
    spans = [(size - 1) * stride for size, stride in zip(owner.shape, owner.strides, strict=True)]
    start = address(owner) + sum(span for span in spans if span < 0)
    return Extent("numpy" if kind is np.ndarray else "cupy", start, sum(map(abs, spans)) + owner.itemsize)


class Block(NamedTuple):
    library: str
    data: bytes | Path
    #: A tensor's device.
    device: str = ""
    #: Its address modulo `_ALIGNMENT`, if a view may rely on that.
    skew: int | None = None


class Blocks:
    """Those that a caller sends."""

    def __init__(self) -> None:
        self.sent: list[Block] = []
        #: Each with an array that keeps its memory from being used again.
        self._numbers: dict[Extent, tuple[int, object]] = {}

    def reduced(self, array: Any, block: Extent) -> Any:
        if block not in self._numbers:
            data = _bytes(array, block)
            device = str(array.device) if block.library == "torch" else ""
            self.sent.append(
                Block(block.library, store_array(data) if len(data) > LARGE else bytes(data), device)
            )
            self._numbers[block] = len(self.sent) - 1, array
        number = self._numbers[block][0]
        if block.library == "torch":
            view = number, array.storage_offset(), tuple(array.shape), array.dtype, array.stride()
            return _tensor, (*view, type(array), array.requires_grad), vars(array) or None, None, None, _fill
        if block.library == "numpy" and array.nbytes < block.size:
            self.sent[number] = self.sent[number]._replace(skew=block.start % _ALIGNMENT)
        return _array, (number, address(array) - block.start, array.shape, array.dtype, array.strides)


def _bytes(array: Any, block: Extent) -> memoryview:
    if block.library == "numpy":
        return memoryview((ctypes.c_char * block.size).from_address(block.start))
    library = import_module(block.library)
    if block.library == "cupy":
        return memoryview(
            library.ndarray((block.size,), "u1", array.data + (block.start - address(array))).get()
        )
    whole = library.empty(0, dtype=library.uint8, device=array.device).set_(array.untyped_storage())
    return memoryview(whole.cpu().numpy())


@contextmanager
def loading(blocks: list[Block]) -> Iterator[None]:
    """Within it, an executor can unpickle views of these. It reads a block when the first one needs it."""
    token = _load.set(cache(lambda number: _allocated(blocks[number])))
    try:
        yield
    finally:
        _load.reset(token)


def _allocated(block: Block) -> Any:
    data = np.frombuffer(stored_array(block.data) if isinstance(block.data, Path) else block.data, np.uint8)
    if block.library == "torch":
        torch = import_module("torch")
        return torch.tensor(data, dtype=torch.uint8, device=block.device)
    if block.skew is None:
        return import_module(block.library).array(data)
    memory = np.empty(len(data) + _ALIGNMENT, np.uint8)
    memory = memory[(block.skew - address(memory)) % _ALIGNMENT :][: len(data)]
    memory[:] = data
    return memory


def _array(number: int, offset: int, shape: tuple[int, ...], dtype: Any, strides: tuple[int, ...]) -> Any:
    memory = _load.get()(number)
    if isinstance(memory, np.ndarray):
        return np.ndarray(shape, dtype, memory, offset, strides)
    return import_module("cupy").ndarray(shape, dtype, memory.data + offset, strides)


def _tensor(
    number: int, offset: int, shape: Any, dtype: Any, strides: Any, kind: type, requires_grad: bool
) -> Any:
    torch, memory = import_module("torch"), _load.get()(number)
    view = memory.new_empty(0, dtype=dtype).set_(memory.untyped_storage(), offset, shape, strides)
    return torch.Tensor._make_subclass(kind, view, requires_grad)


def _fill(tensor: Any, attributes: dict[str, object]) -> None:
    vars(tensor).update(attributes)
