"""Pickling an array as a view of a block of memory. Each block is sent once, so its views still share it.

The libraries' own pickles lose that, and the strides or the class too. PyTorch cannot read its own of fp8.
"""

import ctypes
import mmap
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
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

    #: As PyTorch names it. CuPy's arrays are on `cupy`.
    device: str
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size


def extent(array: Any) -> Extent | None:
    """None unless it is a view of bytes, in a library whose arrays can be written."""
    if is_tensor(array):
        storage = array.untyped_storage() if is_dense(array) else None
        return None if storage is None else Extent(str(array.device), storage.data_ptr(), storage.nbytes())
    kind = type(array)
    if kind not in (np.ndarray, np.memmap, getattr(sys.modules.get("cupy"), "ndarray", None)):
        return None
    if array.dtype.hasobject or not array.size:
        return None
    bases = [array]
    while (base := getattr(bases[-1], "base", None)) is not None:
        bases.append(base)
    if is_tensor(bases[-1]):
        return extent(bases[-1])
    is_mapped = isinstance(bases[-1], mmap.mmap)  # Then it may be a small part of a large file.
    owner = array if is_mapped else next(own for own in reversed(bases) if type(own) is kind)
    bounds = [*_bounds(owner), *_bounds(array)]  # `as_strided` may reach beyond its base.
    return Extent("cpu" if issubclass(kind, np.ndarray) else "cupy", min(bounds), max(bounds) - min(bounds))


def _bounds(array: Any) -> tuple[int, int]:
    spans = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = address(array) + sum(span for span in spans if span < 0)
    return start, start + sum(map(abs, spans)) + array.itemsize


def overlapping(blocks: Iterable[Extent]) -> list[list[Extent]]:
    """The groups of those that share memory, each by its starts. DLPack and buffers hide a common owner."""
    groups: list[list[Extent]] = []
    end = 0
    for block in sorted(set(blocks), key=lambda own: (own.start, own)):
        if block.start >= end:
            groups.append([])
        groups[-1].append(block)
        end = max(end, block.end)
    return groups


@dataclass
class Block:
    device: str
    size: int
    #: Its bytes, their file, or the number of the block of which it is a part and its offset there.
    data: bytes | Path | tuple[int, int] = b""
    has_tensors: bool = False
    #: Its address modulo `_ALIGNMENT`, if a view may rely on that.
    skew: int | None = None


class Blocks:
    """Those that a caller sends."""

    def __init__(self) -> None:
        self._blocks: list[Block] = []
        #: Each with an array that keeps its memory from being used again.
        self._numbers: dict[Extent | int, tuple[int, object]] = {}

    def reduced(self, array: Any, block: Extent) -> Any:
        key = block if block.size else id(array)  # Empty tensors share nothing, and each may be resized.
        if key not in self._numbers:
            self._numbers[key] = len(self._blocks), array
            self._blocks.append(Block(block.device, block.size))
        number = self._numbers[key][0]
        if is_tensor(array):
            self._blocks[number].has_tensors = True
            view = number, array.storage_offset(), tuple(array.shape), array.dtype, array.stride()
            return _tensor, (*view, type(array), array.requires_grad), vars(array) or None, None, None, _fill
        if block.device == "cpu" and array.nbytes < block.size:
            self._blocks[number].skew = block.start % _ALIGNMENT
        view = number, address(array) - block.start, array.shape, array.dtype, array.strides
        return _array, (*view, type(array), block.device != "cpu" or array.flags.writeable)

    def filled(self) -> list[Block]:
        """With their data, once every array has been met."""
        for group in overlapping(key for key in self._numbers if isinstance(key, Extent)):
            if len(group) == 1:
                number, array = self._numbers[group[0]]
                self._blocks[number].data = _kept(_bytes(array, group[0]))
            else:
                self._join(group)
        return self._blocks

    def _join(self, group: list[Extent]) -> None:
        start = group[0].start - group[0].start % _ALIGNMENT
        data, parts = bytearray(max(own.end for own in group) - start), []
        for own in group:
            number, array = self._numbers[own]
            data[own.start - start : own.end - start] = _bytes(array, own)
            parts.append(part := self._blocks[number])
            part.data = len(self._blocks), own.start - start
        owner = max(parts, key=lambda own: own.has_tensors)
        self._blocks.append(Block(owner.device, len(data), _kept(memoryview(data)), owner.has_tensors))
        self._blocks[-1].skew = 0 if owner.device == "cpu" else None


def _kept(data: memoryview) -> bytes | Path:
    return store_array(data) if len(data) > LARGE else bytes(data)


def _bytes(array: Any, block: Extent) -> memoryview:
    if block.device == "cpu":  # `Tensor.numpy` would forbid the caller to resize it.
        return memoryview((ctypes.c_char * block.size).from_address(block.start))
    if block.device == "cupy":
        start = array.data + (block.start - address(array))
        return memoryview(import_module("cupy").ndarray((block.size,), "u1", start).get())
    torch = import_module("torch")
    whole = torch.empty(0, dtype=torch.uint8, device=block.device).set_(array.untyped_storage())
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
    if isinstance(block.data, tuple):
        whole, span = _load.get()(block.data[0]), slice(block.data[1], block.data[1] + block.size)
        return whole.new_empty(0).set_(whole.untyped_storage()[span]) if is_tensor(whole) else whole[span]
    data = np.frombuffer(stored_array(block.data) if isinstance(block.data, Path) else block.data, np.uint8)
    if block.has_tensors:
        torch = import_module("torch")
        return torch.tensor(data, dtype=torch.uint8, device=block.device)
    if block.skew is None:
        return (np if block.device == "cpu" else import_module("cupy")).array(data)
    memory = np.empty(len(data) + _ALIGNMENT, np.uint8)
    memory = memory[(block.skew - address(memory)) % _ALIGNMENT :][: len(data)]
    memory[:] = data
    return memory


def _array(
    number: int, offset: int, shape: Any, dtype: Any, strides: Any, kind: Any, is_writable: bool
) -> Any:
    memory = _load.get()(number)
    if not issubclass(kind, np.ndarray):
        return kind(shape, dtype, import_module("cupy").asarray(memory).data + offset, strides)
    array = np.ndarray(shape, dtype, np.asarray(memory), offset, strides).view(kind)
    array.flags.writeable = is_writable
    return array


def _tensor(
    number: int, offset: int, shape: Any, dtype: Any, strides: Any, kind: type, requires_grad: bool
) -> Any:
    memory = _load.get()(number)
    view = memory.new_empty(0, dtype=dtype).set_(memory.untyped_storage(), offset, shape, strides)
    return _of_class(kind, view, requires_grad)


def reduced_lazy(parameter: Any) -> Any:
    arguments = type(parameter), parameter.data, parameter.requires_grad
    return _of_class, arguments, vars(parameter), None, None, _fill


def _of_class(kind: type, data: Any, requires_grad: bool) -> Any:
    return import_module("torch").Tensor._make_subclass(kind, data, requires_grad)


def _fill(tensor: Any, attributes: dict[str, object]) -> None:
    vars(tensor).update(attributes)
