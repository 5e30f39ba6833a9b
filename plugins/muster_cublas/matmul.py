"""Calling cuBLASLt, with the kernel that its own heuristic ranks first."""

import ctypes
from ctypes import byref, c_int8, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

import muster
from muster import Layout, Signature

#: What NVIDIA recommends for Hopper, and what PyTorch gives cuBLAS there.
WORKSPACE = 32 << 20
ALIGN = 16

# From library_types.h, cublas_api.h and cublasLt.h.
_DATA_TYPES = {"f32": 0, "tf32": 0, "f64": 1, "f16": 2, "i8": 3, "i32": 10, "bf16": 14, "e4m3": 28}
_COMPUTE_TYPES = {"f64": 70, "i8": 72, "tf32": 77}
_COMPUTE_F32 = 68
_TRANSPOSE_A, _TRANSPOSE_B, _FAST_ACCUMULATION = 3, 4, 25
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_MAX_WORKSPACE, _REDUCTION_SCHEMES, _MIN_ALIGNMENTS = 1, 3, (5, 6, 7, 8)
_REDUCE_IN_COMPUTE_TYPE = 2
_NOT_SUPPORTED = 15
_SCALARS: dict[str, Any] = {"f32": ctypes.c_float, "f64": ctypes.c_double, "i32": c_int32}

#: A column-major matrix, as cuBLAS takes it: its dtype, rows, columns, leading dimension and batch stride.
Matrix = tuple[str, int, int, int, int]


@cache
def library() -> ctypes.CDLL:
    try:
        from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib
    except ImportError:
        raise muster.Unavailable("cuda-python is not installed; install Muster's `cuda` extra") from None
    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)
    except DynamicLibNotFoundError:
        raise muster.Unavailable(
            "cuBLASLt was not found; install nvidia-cublas, or the CUDA Toolkit"
        ) from None


def _call(function: str, *arguments: Any) -> None:
    status = getattr(library(), f"cublasLt{function}")(*arguments)
    if status == _NOT_SUPPORTED:
        raise muster.Unsupported("cuBLAS has no kernel for it")
    if status:
        raise RuntimeError(f"cublasLt{function} returned {status}")


def _create(kind: str, *arguments: Any, attributes: dict[int, Any] | None = None) -> c_void_p:
    handle = c_void_p()
    _call(f"{kind}Create", byref(handle), *arguments)
    for attribute, value in (attributes or {}).items():
        _call(f"{kind}SetAttribute", handle, attribute, byref(value), c_size_t(ctypes.sizeof(value)))
    return handle


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _current_context() -> int:
    """The id of this thread's CUDA context. Each device has its own, and no id is given out twice."""
    number = c_uint64()
    if status := _driver().cuCtxGetId(None, byref(number)):
        raise RuntimeError(f"cuCtxGetId returned {status}")
    return number.value


@cache
def _handle(context: int) -> c_void_p:
    """A handle is tied to the device that was current when it was made."""
    return _create("")


@cache
def _choose(
    context: int, acc: str, fast: bool, transposed: tuple[bool, bool], batch: int, *matrices: Matrix
) -> tuple[Any, ...]:
    """The descriptors of the operation and its four matrices, and the kernel."""
    operation = _create(
        "MatmulDesc",
        _COMPUTE_TYPES.get(matrices[0][0], _COMPUTE_F32),
        _DATA_TYPES[acc],
        attributes={
            _TRANSPOSE_A: c_int32(transposed[0]),
            _TRANSPOSE_B: c_int32(transposed[1]),
            _FAST_ACCUMULATION: c_int8(fast),
        },
    )
    layouts = [
        _create(
            "MatrixLayout",
            *(_DATA_TYPES[dtype], c_uint64(rows), c_uint64(columns), c_int64(ld)),
            attributes={_BATCH_COUNT: c_int32(batch), _BATCH_STRIDE: c_int64(stride if batch > 1 else 0)},
        )
        for dtype, rows, columns, ld, stride in matrices
    ]
    # By default cuBLAS may add split-K slices in the output's dtype, which is less than `acc` promises.
    limits = {_MAX_WORKSPACE: c_uint64(WORKSPACE), _REDUCTION_SCHEMES: c_uint32(_REDUCE_IN_COMPUTE_TYPE)}
    preference = _create(
        "MatmulPreference", attributes=limits | dict.fromkeys(_MIN_ALIGNMENTS, c_uint32(ALIGN))
    )
    choice, found = (c_uint64 * 12)(), c_int32()
    handle = _handle(context)
    _call("MatmulAlgoGetHeuristic", handle, operation, *layouts, preference, 1, choice, byref(found))
    _call("MatmulPreferenceDestroy", preference)
    if not found.value:
        raise muster.Unsupported("cuBLAS has no kernel for it")
    return operation, *layouts, choice


class Matmul:
    """A Python step for one signature. For an output in rows, cuBLAS computes the transpose, Bᵀ·Aᵀ."""

    def __init__(self, signature: Signature) -> None:
        operands, order = signature.operands, signature.computation.output.layout
        self._names = (*("ba" if order is Layout.row else "ab"), "d0" if signature.ds else "out", "out")
        first, second = (operands[name].layout is not order for name in self._names[:2])
        self._transposed, self._acc = (first, second), str(signature.acc)
        #: Each Matrix, with the names of variables in place of its numbers.
        self._matrices = []
        for name in self._names:
            rows, columns = signature.computation.by_name[name].axes
            if operands[name].layout is Layout.row:
                rows, columns = columns, rows
            self._matrices.append((str(operands[name].dtype), rows, columns, f"ld_{name}", f"stride_{name}"))

    def __call__(self, fast: int, alpha: float = 1, beta: float = 0, **v: int) -> None:
        matrices = [(dtype, *map(v.__getitem__, keys)) for dtype, *keys in self._matrices]
        context = _current_context()
        operation, *layouts, choice = _choose(
            context, self._acc, bool(fast), self._transposed, v["batch"], *matrices
        )
        a, b, c, d = ((c_void_p(v[name]), layout) for name, layout in zip(self._names, layouts, strict=True))
        scalar = _SCALARS[self._acc]
        _call(
            "Matmul",
            *(_handle(context), operation, byref(scalar(alpha)), *a, *b, byref(scalar(beta)), *c, *d, choice),
            *(c_void_p(v["workspace"]), c_size_t(WORKSPACE), c_void_p(v["stream"])),
        )
