"""Reading where an array lies, from NumPy or through DLPack, without importing any array library."""

import ctypes
import struct
import sys
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from muster.errors import Unsupported

#: A DLDevice as one number: its type, and its index in the upper half.
CPU = 1
#: The device, dtype, shape and strides, and any reason not to write it: cheap to make and to hash.
View = tuple[int, Any, tuple[int, ...], tuple[int, ...] | None, str]
#: The address or 0 if it has no memory, the view, and what keeps the memory alive.
Export = tuple[int, View, object]

#: Pinned and managed memory count as their device's own.
_ORDINARY_DEVICE_TYPES = {3: CPU, 11: CPU, 13: 2}
_DEVICE_NAMES = {CPU: "host", 2: "cuda", 10: "hip"}
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_FLOAT8 = {10: "float8_e4m3fn", 11: "float8_e4m3fnuz", 12: "float8_e5m2", 13: "float8_e5m2fnuz"}
_READ_ONLY, _COPIED = 1, 2
#: As the stream of `__dlpack__`, it leaves ordering to whoever asks.
_UNORDERED = -1

# `struct` reads at an address several times as fast as a ctypes structure does. A buffer cannot start at 0.
_FIRST = 8
_MEMORY = memoryview((ctypes.c_char * (sys.maxsize - _FIRST)).from_address(_FIRST))
_read_tensor = struct.Struct("QqiIQQQ").unpack_from
_read_versioned_header = struct.Struct("IIQQQ").unpack_from
_read_exchange_table = struct.Struct("IIQQQQQQ").unpack_from
_READ_SIZES = [struct.Struct(f"{count}q").unpack_from for count in range(65)]
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

#: The current stream on a device, for libraries that may lack DLPack's own way to tell it.
_CURRENT_STREAMS: dict[str, Callable[[Any, int], int]] = {
    "torch": lambda torch, index: torch.cuda.current_stream(index).cuda_stream,
    "cupy": lambda cupy, index: cupy.cuda.get_current_stream(index).ptr,
}
#: Their arrays never change, so they share and cache them.
_IMMUTABLE = ("jax", "jaxlib", "tensorflow")


class Array(Struct, frozen=True):
    """An array, described in full. `dtype` is spelt as NumPy does, and strides count elements."""

    address: int
    device: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[float, ...]
    #: Why it may not be written, or "" if it may.
    immutability: str


def described(address: int, view: View) -> Array:
    device, dtype, shape, given, immutability = view
    strides: list[float] = list(given or ())
    if given is None:
        for size in reversed((*shape[1:], 1)[: len(shape)]):
            strides.insert(0, size * (strides[0] if strides else 1))
    if isinstance(dtype, int):
        code, bits, lanes = dtype & 0xFF, dtype >> 8 & 0xFF, dtype >> 16
        name = _FLOAT8.get(code) or f"{_KINDS.get(code, f'DLPack type {code} of width ')}{bits}"
        name += f"x{lanes}" * (lanes != 1)
    else:
        name, strides = str(dtype), [stride / (dtype.itemsize or 1) for stride in strides]
    return Array(address, ordinary(device), name, shape, tuple(strides), immutability)


def ordinary(device: int) -> int:
    kind = _ORDINARY_DEVICE_TYPES.get(device & 0xFFFFFFFF, device & 0xFFFFFFFF)
    return CPU if kind == CPU else device >> 32 << 32 | kind


def device_name(device: int) -> str:
    kind = device & 0xFFFFFFFF
    return f"{_DEVICE_NAMES.get(kind, f'DLPack device type {kind}')}:{device >> 32}"


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for attribute in ("cuda_stream", "ptr"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    if isinstance(stream, float | str) or not hasattr(stream, "__int__"):
        raise Unsupported(f"stream must be a stream or its handle, not {type(stream).__name__}")
    return int(stream)


def _export_tensor(address: int, immutability: str, owner: object) -> Export:
    data, device, rank, dtype, shape, strides, offset = _read_tensor(_MEMORY, address - _FIRST)
    if not rank:
        return data and data + offset, (device, dtype, (), (), immutability), owner
    read = _READ_SIZES[rank]
    steps = read(_MEMORY, strides - _FIRST) if strides else None
    return data and data + offset, (device, dtype, read(_MEMORY, shape - _FIRST), steps, immutability), owner


def _not_exported(array: Any, error: Exception) -> Unsupported:
    cause = str(error).partition("\n")[0]
    return Unsupported(f"a {type(array).__name__} was not exported: {cause}")


class Producer:
    """Exports one class of array through `__dlpack__`."""

    def __init__(self, kind: type) -> None:
        libraries = [base.__module__.partition(".")[0] for base in kind.__mro__]
        #: What has one current stream, or None if that cannot be asked for.
        self.library: object = next((name for name in libraries if name in _CURRENT_STREAMS), None)
        #: Tells the library that an array has been written, if it keeps count.
        self.mark_written: Callable[[Any], None] | None = None
        self._is_mutable = self.library is not None
        self._immutability = next(
            (f"immutable, as all arrays of {name} are" for name in _IMMUTABLE if name in libraries), ""
        )
        self._keywords: dict[str, Any] = {"max_version": (1, 1), "copy": False}

    def current_stream(self, device: int) -> int | None:
        """None if the library does not tell it."""
        if not isinstance(self.library, str) or ordinary(device) == CPU:
            return None
        return _CURRENT_STREAMS[self.library](sys.modules[self.library], device >> 32)

    def export(self, array: Any, stream: int | None) -> Export:
        """A library that does not tell its stream orders its own work before what is next queued on this."""
        return self._export_capsule(array, stream)

    def export_out(self, array: Any, stream: int | None) -> Export:
        """Export an array that is about to be written."""
        return self.export(array, stream)

    def _export_capsule(self, array: Any, stream: int | None) -> Export:
        try:
            if self.library:
                stream = None if ordinary(array.__dlpack_device__()[0]) == CPU else _UNORDERED
            capsule = array.__dlpack__(stream=stream or None, **self._keywords)
        except TypeError:
            if not self._keywords:
                raise
            self._keywords = {}  # It is older than DLPack 1.0.
            return self._export_capsule(array, stream)
        except (BufferError, RuntimeError, ValueError) as error:
            raise _not_exported(array, error) from None
        address = _capsule_address(capsule, name := _capsule_name(capsule))
        if name == b"dltensor":
            doubt = "" if self._is_mutable else "not known to be writable, since its DLPack is older than 1.0"
            return _export_tensor(address, self._immutability or doubt, capsule)
        major, _, _, _, flags = _read_versioned_header(_MEMORY, address - _FIRST)
        if major != 1 or flags & _COPIED:
            raise Unsupported(f"a {type(array).__name__} was exported as a copy, or not as DLPack 1")
        return _export_tensor(address + 32, self._immutability or "read-only" * (flags & _READ_ONLY), capsule)


class _Exchanger(Producer):
    """Exports through DLPack's table of C functions, which is much faster. One thread at a time may."""

    def __init__(self, kind: type, describe: int, current_stream: int) -> None:
        super().__init__(kind)
        self.library = self.library or current_stream
        integer, pointer = ctypes.c_int, ctypes.c_void_p
        self._describe = ctypes.PYFUNCTYPE(integer, ctypes.py_object, pointer)(describe)
        self._current_stream = ctypes.PYFUNCTYPE(integer, integer, integer, pointer)(current_stream)
        self._answer = (ctypes.c_uint64 * 6)()
        self._address = ctypes.addressof(self._answer)

    def current_stream(self, device: int) -> int | None:
        if device == CPU:
            return None
        self._current_stream(device & 0xFFFFFFFF, device >> 32, self._address)
        stream: int = self._answer[0]
        return stream

    def export(self, array: Any, stream: int | None) -> Export:
        try:
            self._describe(array, self._address)
        except (BufferError, RuntimeError) as error:
            raise _not_exported(array, error) from None
        return _export_tensor(self._address, self._immutability, None)

    def export_out(self, array: Any, stream: int | None) -> Export:
        """Only a capsule says whether an array is read-only."""
        return (self._export_capsule if hasattr(array, "__dlpack__") else self.export)(array, stream)


class _Torch(Producer):
    """Adds to an export what DLPack cannot say of PyTorch's tensors."""

    def __init__(self, kind: type, plain: Producer) -> None:
        super().__init__(kind)
        self._plain, self._must_detach = plain.export, not isinstance(plain, _Exchanger)
        self.current_stream = plain.current_stream  # type: ignore[method-assign]
        # A backward pass that saved a tensor's old values then refuses to use the new.
        self.mark_written = sys.modules["torch"].autograd.graph.increment_version

    def export(self, array: Any, stream: int | None) -> Export:
        if array.is_neg():
            raise Unsupported("a tensor is only marked as negated; pass its resolve_neg()")
        if array.is_conj():
            raise Unsupported("a tensor is only marked as conjugated; pass its resolve_conj()")
        export = self._plain(array.detach() if self._must_detach and array.requires_grad else array, stream)
        # A view of storage that has no memory is exported at its offset from the null pointer.
        if (offset := array.storage_offset()) and export[0] == offset * array.itemsize:
            return 0, export[1], export[2]
        return export

    def export_out(self, array: Any, stream: int | None) -> Export:
        if array.requires_grad:
            raise Unsupported("out requires grad, and autograd would not see it change; pass out.detach()")
        return self.export(array, stream)


class _NumPy(Producer):
    """NumPy's DLPack export refuses the types of ml_dtypes."""

    def export(self, array: Any, stream: int | None) -> Export:
        address, is_read_only = array.__array_interface__["data"]
        return address, (CPU, array.dtype, array.shape, array.strides, "read-only" * is_read_only), None


class _Producers(dict[type, Producer]):
    def __missing__(self, kind: type) -> Producer:
        producer = _producer(kind)
        return self.setdefault(kind, _Torch(kind, producer) if producer.library == "torch" else producer)


def _producer(kind: type) -> Producer:
    if "numpy" in sys.modules and issubclass(kind, sys.modules["numpy"].ndarray):
        return _NumPy(kind)
    table = getattr(kind, "__dlpack_c_exchange_api__", None)
    if type(table).__name__ == "PyCapsule":
        address = _capsule_address(table, b"dlpack_exchange_api")
        major, *_, describe, current_stream = _read_exchange_table(_MEMORY, address - _FIRST)
        if major == 1 and describe:
            return _Exchanger(kind, describe, current_stream)
    if not hasattr(kind, "__dlpack__"):
        raise Unsupported(f"a {kind.__name__} is neither a NumPy array nor a tensor with __dlpack__")
    return Producer(kind)


PRODUCERS = _Producers()
