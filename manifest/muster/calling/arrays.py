"""Reading where an array lies, from NumPy or through DLPack, without importing any array library."""

import ctypes
import math
import sys
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from muster.errors import Unsupported

#: A device is a DLDevice read as one number, with its type in the lower 32 bits and its index in the upper.
CPU = 1
_CUDA, _ROCM = 2, 10
#: An array's device, dtype, shape and strides, and any reason not to write it. It is cheap to make and hash.
Descriptor = tuple[int, Any, tuple[int, ...], tuple[int, ...] | None, str]
#: An array's address (0 if it has no memory), its descriptor, and an object that keeps the memory alive.
Export = tuple[int, Descriptor, object]

#: Pinned and managed memory count as their device's own.
_ORDINARY_DEVICE_TYPES = {3: CPU, 11: CPU, 13: _CUDA}
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_NARROW_FLOATS = {
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
    17: "float4_e2m1fn",
}
_READ_ONLY, _COPIED = 1, 2
#: As the stream of `__dlpack__`, it asks a library not to order anything. Only CUDA and ROCm have it.
_UNORDERED = -1


class _DLTensor(ctypes.Structure):
    """From dlpack.h. The device and the dtype are structs there, and are read as one number each."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int64),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensor(ctypes.Structure):
    _fields_ = (("dl_tensor", _DLTensor), ("manager_ctx", ctypes.c_void_p), ("deleter", ctypes.c_void_p))


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("dl_tensor", _DLTensor),
    )


class _DLPackExchangeAPI(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("prev_api", ctypes.c_void_p),
        ("managed_tensor_allocator", ctypes.c_void_p),
        ("managed_tensor_from_py_object_no_sync", ctypes.c_void_p),
        ("managed_tensor_to_py_object_no_sync", ctypes.c_void_p),
        ("dltensor_from_py_object_no_sync", ctypes.c_void_p),
        ("current_work_stream", ctypes.c_void_p),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_CAPSULE_NAME = b"dltensor"
_libc = ctypes.CDLL(None)
_calloc = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t, ctypes.c_size_t)(("calloc", _libc))

#: The current stream on a CUDA or ROCm device, for libraries that may lack DLPack's exchange table.
_CURRENT_STREAMS: dict[str, Callable[[Any, int], int]] = {
    "torch": lambda torch, index: torch.cuda.current_stream(index).cuda_stream,
    "cupy": lambda cupy, index: cupy.cuda.get_current_stream(index).ptr,
}
#: These libraries share and cache their arrays, on the promise that they never change.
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
    #: The keyword under which it was given, if any.
    name: str = ""


def described(address: int, descriptor: Descriptor, keyword: str = "") -> Array:
    device, dtype, shape, given, immutability = descriptor
    packed = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides: list[float] = list(packed if given is None else given)
    if isinstance(dtype, int):
        code, bits, lanes = dtype & 0xFF, dtype >> 8 & 0xFF, dtype >> 16
        name = _NARROW_FLOATS.get(code) or f"{_KINDS.get(code, f'DLPack type {code} of width ')}{bits}"
        name += f"x{lanes}" * (lanes != 1)
    else:
        name, strides = str(dtype), [stride / (dtype.itemsize or 1) for stride in strides]
    return Array(address, ordinary(device), name, shape, tuple(strides), immutability, keyword)


class Lent:
    """Memory as a DLPack producer. The memory must outlive what is made of it."""

    def __init__(self, array: Array, bits: int) -> None:
        self._array, self._bits = array, bits

    def __dlpack_device__(self) -> tuple[int, int]:
        return device_type(self._array.device), device_index(self._array.device)

    def __dlpack__(self, stream: object = None) -> object:
        """The tensor, its shape and its strides are one allocation, whose deleter is `free`."""
        array, bits, rank = self._array, self._bits, len(self._array.shape)
        codes = {f"{kind}{bits}": code for code, kind in _KINDS.items()} | {
            n: c for c, n in _NARROW_FLOATS.items()
        }
        vector, header = ctypes.c_int64 * rank, ctypes.sizeof(_DLManagedTensor)
        start = _calloc(1, header + 2 * ctypes.sizeof(vector))
        shape, strides = (vector * 2).from_address(start + header)
        shape[:], strides[:] = list(array.shape), list(map(int, array.strides))
        managed, dtype = _DLManagedTensor.from_address(start), codes[array.dtype] | bits << 8 | 1 << 16
        managed.dl_tensor = _DLTensor(array.address, array.device, rank, dtype, shape, strides)
        managed.deleter = ctypes.cast(_libc.free, ctypes.c_void_p)
        return _new_capsule(start, _CAPSULE_NAME, None)


def device_type(device: int) -> int:
    return device & 0xFFFFFFFF


def device_index(device: int) -> int:
    return device >> 32


def ordinary(device: int) -> int:
    """The device whose memory this is, if it is pinned or managed memory, and otherwise the same device."""
    kind = _ORDINARY_DEVICE_TYPES.get(device_type(device), device_type(device))
    return CPU if kind == CPU else device_index(device) << 32 | kind


def _is_cuda_or_rocm(device: int) -> bool:
    kind = device_type(device)
    return _ORDINARY_DEVICE_TYPES.get(kind, kind) in (_CUDA, _ROCM)


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for attribute in ("cuda_stream", "ptr"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    if isinstance(stream, float | str) or not hasattr(stream, "__int__"):
        raise Unsupported(f"stream must be a stream or its handle, not {type(stream).__name__}")
    return int(stream)


def _export_tensor(tensor: _DLTensor, immutability: str, owner: object) -> Export:
    data, rank, strides = tensor.data, tensor.ndim, tensor.strides
    address = data + tensor.byte_offset if data else 0
    shape = tuple(tensor.shape[:rank])
    steps = tuple(strides[:rank]) if strides else None
    return address, (tensor.device, tensor.dtype, shape, steps, immutability), owner


def _not_exported(array: Any, error: Exception) -> Unsupported:
    cause = str(error).partition("\n")[0]
    return Unsupported(f"a {type(array).__name__} was not exported: {cause}")


class Producer:
    """Exports one class of array through `__dlpack__`."""

    def __init__(self, kind: type) -> None:
        libraries = [base.__module__.partition(".")[0] for base in kind.__mro__]
        #: Identifies the library, which has one current stream. None if that stream cannot be asked for.
        self.library: object = next((name for name in libraries if name in _CURRENT_STREAMS), None)
        #: Marks an array as written, if its library counts versions as PyTorch does.
        self.mark_written: Callable[[Any], None] | None = None
        self._is_mutable = self.library is not None
        self._immutability = next(
            (f"immutable, as all arrays of {name} are" for name in _IMMUTABLE if name in libraries), ""
        )
        self._keywords: dict[str, Any] = {"max_version": (1, 1), "copy": False}

    def current_stream(self, device: int) -> int | None:
        """None if the library has no way to ask for it."""
        if not isinstance(self.library, str) or not _is_cuda_or_rocm(device):
            return None
        return _CURRENT_STREAMS[self.library](sys.modules[self.library], device >> 32)

    def export(self, array: Any, stream: int | None) -> Export:
        """If the library's own stream is not known, the library makes `stream` wait for its earlier work."""
        return self._export_capsule(array, stream)

    def export_out(self, array: Any, stream: int | None) -> Export:
        """Export an array that is about to be written."""
        return self.export(array, stream)

    def _export_capsule(self, array: Any, stream: int | None) -> Export:
        try:
            if self.library:
                kind = array.__dlpack_device__()[0]
                if _is_cuda_or_rocm(kind):
                    stream = _UNORDERED
                elif ordinary(kind) == CPU:
                    stream = None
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
            return _export_tensor(_DLTensor.from_address(address), self._immutability or doubt, capsule)
        managed = _DLManagedTensorVersioned.from_address(address)
        flags = managed.flags
        if managed.major != 1 or flags & _COPIED:
            raise Unsupported(f"a {type(array).__name__} was exported as a copy, or not as DLPack 1")
        read_only = "read-only" if flags & _READ_ONLY else ""
        return _export_tensor(managed.dl_tensor, self._immutability or read_only, capsule)


class _Exchanger(Producer):
    """Exports through DLPack's table of C functions, which is much faster. It is not thread-safe."""

    def __init__(self, kind: type, describe: int, current_stream: int) -> None:
        super().__init__(kind)
        self.library = self.library or current_stream
        integer, pointer = ctypes.c_int, ctypes.c_void_p
        self._describe = ctypes.PYFUNCTYPE(integer, ctypes.py_object, pointer)(describe)
        self._current_stream = ctypes.PYFUNCTYPE(integer, integer, integer, pointer)(current_stream)
        # The two functions write their results here.
        self._tensor, self._stream = _DLTensor(), ctypes.c_uint64()
        self._tensor_address = ctypes.addressof(self._tensor)
        self._stream_address = ctypes.addressof(self._stream)

    def current_stream(self, device: int) -> int | None:
        if device == CPU:
            return None
        self._current_stream(device & 0xFFFFFFFF, device >> 32, self._stream_address)
        return self._stream.value

    def export(self, array: Any, stream: int | None) -> Export:
        try:
            self._describe(array, self._tensor_address)
        except (BufferError, RuntimeError) as error:
            raise _not_exported(array, error) from None
        return _export_tensor(self._tensor, self._immutability, None)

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
        api = _DLPackExchangeAPI.from_address(address)
        if api.major == 1 and api.dltensor_from_py_object_no_sync:
            return _Exchanger(kind, api.dltensor_from_py_object_no_sync, api.current_work_stream)
    if not hasattr(kind, "__dlpack__"):
        raise Unsupported(f"a {kind.__name__} is neither a NumPy array nor a tensor with __dlpack__")
    return Producer(kind)


PRODUCERS = _Producers()
