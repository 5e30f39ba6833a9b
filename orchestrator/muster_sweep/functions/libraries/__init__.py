"""What Muster needs of an array library. Each library's module imports it, so load one only by its name."""

import math
import pkgutil
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from typing import Any

from msgspec import Struct

from muster import Context, Device, DType, LoadError
from muster_sweep.functions.pool import Pool


class View(Struct, frozen=True):
    """An array in the device's memory. Its strides count elements."""

    pointer: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def itemsize(self) -> int:
        return self.dtype.bits // 8

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.itemsize for stride in self.strides)

    @property
    def size(self) -> int:
        """The bytes from the first element to the end of the last. Those in between may be unmapped."""
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.itemsize if math.prod(self.shape) else 0


def dtype_name(dtype: DType) -> str:
    """The name that all the libraries have for a dtype."""
    return f"complex{dtype.bits}" if dtype.parts == 2 else dtype.numpy_name


class Library(ABC):
    """An array library on one device. Making one has the library allocate from the pool."""

    name: str
    is_mutable = True
    #: The device, as `device_of` gives it.
    device: object

    @abstractmethod
    def __init__(self, context: Context, device: Device, pool: Pool) -> None:
        """Raises LoadError if the library cannot use the device."""

    @staticmethod
    @abstractmethod
    def uses_gpu() -> bool:
        """Whether it computes on a GPU here. This is asked in the caller's process."""

    def dtype(self, dtype: DType) -> Any:
        """Raises LoadError if the library has no such dtype."""
        if dtype.bits < 8 or (found := self.find_dtype(dtype_name(dtype))) is None:
            raise LoadError(f"{self.name} has no array that holds {dtype} as Muster lays it out")
        return found

    @abstractmethod
    def find_dtype(self, name: str) -> Any: ...

    @abstractmethod
    def array(self, view: View) -> Any: ...

    @abstractmethod
    def is_array(self, value: object) -> bool: ...

    @abstractmethod
    def address_of(self, array: Any) -> int:
        """That of its first element."""

    def device_of(self, array: Any) -> object:
        return array.device

    def store(self, array: Any, view: View) -> None:
        """Copy an array to a view, on the current stream."""
        self.array(view)[...] = array

    @staticmethod
    def settings() -> dict[str, Any]:
        """The global settings that decide its results, in this process and thread."""
        return {}

    @staticmethod
    def adopt(settings: dict[str, Any]) -> None:
        """Take on what `settings` gave in another process."""
        return

    def working_on(self, stream: int, dtypes: list[DType]) -> AbstractContextManager[object]:
        """Set the library up for a call on some dtypes, with a stream as the current one."""
        return nullcontext()

    def guarding(self) -> AbstractContextManager[object]:
        """Surrounds the function itself."""
        return nullcontext()


def library_class(name: str) -> type[Library]:
    """Raises LoadError if the library is not installed."""
    if not find_spec(name):
        raise LoadError(f"{name} is not installed")
    found: type[Library] = pkgutil.resolve_name(f"{__name__}.for_{name}:Arrays")
    return found
