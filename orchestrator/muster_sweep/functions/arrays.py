"""Comparing and storing the arrays that a function finds in its modules, whichever library made them."""

import hashlib
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import zstandard

from muster.cache import cache_folder, keep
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
    return is_array(own) and is_array(other) and (own.shape, own.dtype) == (other.shape, other.dtype)


def form(array: Any) -> str:
    return repr((str(array.dtype), tuple(array.shape)))


def digest(array: Any) -> str:
    """It starts with the array's `form`."""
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


def store(description: str, pickle: Callable[[], bytes]) -> Path:
    """The file is named by a description, since a tensor's pickle differs from process to process."""
    file = cache_folder() / "checks" / "arrays" / f"{hashlib.sha256(description.encode()).hexdigest()}.zst"
    if not file.exists():
        keep(file, [zstandard.compress(pickle())])
    return file


def stored(file: Path) -> bytes:
    return zstandard.decompress(file.read_bytes())
