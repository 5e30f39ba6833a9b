"""cuBLAS as Muster instances, through a Python step.

PYTHONPATH=examples/cublas MUSTER_PLUGINS=muster_cublas muster sweep --plugin muster_cublas
"""

import ctypes
from ctypes import byref, c_int8, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache, partial
from typing import Any

import muster

WORKSPACE = 4 << 20
ALIGN = 16

# From library_types.h, cublas_api.h and cublasLt.h.
DATA_TYPES = {"f32": 0, "tf32": 0, "f64": 1, "f16": 2, "i8": 3, "i32": 10, "bf16": 14, "e4m3": 28}
COMPUTE_TYPES = {"f64": 70, "i8": 72, "tf32": 77}
COMPUTE_F32 = 68
TRANSPOSE_A, FAST_ACCUMULATION = 3, 25
BATCH_COUNT, BATCH_STRIDE = 5, 6
MAX_WORKSPACE, REDUCTION_SCHEMES, MIN_ALIGNMENTS = 1, 3, (5, 6, 7, 8)
REDUCE_IN_COMPUTE_TYPE = 2
NOT_SUPPORTED = 15

Types = tuple[str, str, str]


@cache
def library() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)


def call(function: str, *arguments: Any) -> None:
    status = getattr(library(), f"cublasLt{function}")(*arguments)
    if status == NOT_SUPPORTED:
        raise muster.Unsupported("cuBLAS has no kernel for it")
    if status:
        raise RuntimeError(f"cublasLt{function} returned {status}")


def create(kind: str, *arguments: Any, attributes: dict[int, Any] | None = None) -> c_void_p:
    handle = c_void_p()
    call(f"{kind}Create", byref(handle), *arguments)
    for attribute, value in (attributes or {}).items():
        call(f"{kind}SetAttribute", handle, attribute, byref(value), c_size_t(ctypes.sizeof(value)))
    return handle


@cache
def context() -> c_void_p:
    return create("")


@cache
def choose(types: Types, fast: bool, batch: int, *matrices: tuple[int, int, int, int]) -> tuple[Any, ...]:
    """cuBLAS's descriptors and its choice of kernel. Each matrix is rows, columns, ld and batch stride."""
    inputs, acc, out = types
    operation = create(
        "MatmulDesc",
        COMPUTE_TYPES.get(inputs, COMPUTE_F32),
        DATA_TYPES[acc],
        attributes={TRANSPOSE_A: c_int32(1), FAST_ACCUMULATION: c_int8(fast)},
    )
    layouts = [
        create(
            "MatrixLayout",
            *(DATA_TYPES[dtype], c_uint64(rows), c_uint64(columns), c_int64(ld)),
            attributes={BATCH_COUNT: c_int32(batch), BATCH_STRIDE: c_int64(stride if batch > 1 else 0)},
        )
        for dtype, (rows, columns, ld, stride) in zip((inputs, inputs, out, out), matrices, strict=True)
    ]
    # By default cuBLAS may add split-K slices in the output's dtype, which is less than `acc` promises.
    wishes = {MAX_WORKSPACE: c_uint64(WORKSPACE), REDUCTION_SCHEMES: c_uint32(REDUCE_IN_COMPUTE_TYPE)}
    preference = create(
        "MatmulPreference", attributes=wishes | dict.fromkeys(MIN_ALIGNMENTS, c_uint32(ALIGN))
    )
    choice, found = (c_uint64 * 12)(), c_int32()
    call("MatmulAlgoGetHeuristic", context(), operation, *layouts, preference, 1, choice, byref(found))
    if not found.value:
        raise muster.Unsupported("cuBLAS has no kernel for it")
    return operation, *layouts, choice


def matmul(types: Types, fast: bool, **v: Any) -> None:
    shapes = {"a": "km", "b": "kn", "d0": "mn", "out": "mn"}  # As column-major matrices.
    matrices = [
        (v[rows], v[columns], v[f"ld_{x}"], v[f"stride_{x}"]) for x, (rows, columns) in shapes.items()
    ]
    operation, a, b, d0, out, choice = choose(types, fast, v["batch"], *matrices)
    scalar = {"f32": ctypes.c_float, "f64": ctypes.c_double, "i32": c_int32}[types[1]]
    call(
        "Matmul",
        *(context(), operation, byref(scalar(v["alpha"])), c_void_p(v["a"]), a, c_void_p(v["b"]), b),
        *(byref(scalar(v["beta"])), c_void_p(v["d0"]), d0, c_void_p(v["out"]), out, choice),
        *(c_void_p(v["workspace"]), c_size_t(WORKSPACE), c_void_p(v["stream"])),
    )


def instance(name: str, types: Types, fast: bool = False, **keys: Any) -> muster.Instance:
    inputs, acc, out = types
    operands = ("a", "b", "d0", "out")
    uses = [prefix + operand for operand in operands for prefix in ("", "ld_", "stride_")]
    uses += ["m", "n", "k", "batch", "alpha", "beta", "workspace", "stream"]
    return muster.define(
        name=f"cublas_{name}",
        op="gemm",
        target="sm_90",
        a=f"{inputs}:row",
        b=f"{inputs}:col",
        ds=[f"{out}:col"],
        out=f"{out}:col",
        acc=acc,
        scalars=acc,
        epilogue="linear_combination",
        align=dict.fromkeys(operands, ALIGN) | {"workspace": 256},
        workspace=WORKSPACE,
        launch=[{"call": partial(matmul, types, fast), "uses": uses}],
        **keys,
    )


@muster.hookimpl
def muster_register(manifest: muster.Manifest) -> None:
    manifest.add(instance("f16", ("f16", "f32", "f16")))
    manifest.add(instance("bf16", ("bf16", "f32", "bf16")))
    manifest.add(instance("tf32", ("tf32", "f32", "f32")))
    manifest.add(instance("f32", ("f32", "f32", "f32")))
    manifest.add(instance("f64", ("f64", "f64", "f64")))
    manifest.add(instance("i8", ("i8", "i32", "i32"), requires=["k % 4 == 0", "m % 4 == 0"]))
    # Hopper's fp8 tensor cores keep 13 fraction bits, with fast accumulation or without.
    fp8 = {"requires": ["k % 16 == 0", "m % 4 == 0"], "numerics": {"acc_bits": 13}}
    manifest.add(instance("e4m3", ("e4m3", "f32", "f32"), **fp8))
    manifest.add(instance("e4m3_fast", ("e4m3", "f32", "f32"), fast=True, **fp8))
