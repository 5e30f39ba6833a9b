"""The contracts of PyTorch's operations. Listing them does not import PyTorch."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

Entry = dict[str, Any]

_HALVES = ("f16", "bf16")
_CUBLAS_FUNCTIONS = ("mm", "bmm", "addmm", "linear", "linear_relu")


def entries() -> Iterator[Entry]:
    for entry in (*_everywhere("cpu"), *_cpu_only()):
        yield {"target": "host"} | entry
    if not version("torch").endswith("+cpu"):
        for entry in (*_everywhere("cuda"), *_cuda_only()):
            yield {"target": "sm_80"} | entry


def _entry(device: str, function: str, dtype: str, step: Entry, **keys: Any) -> Entry:
    """A tensor may start at any element, so `align` is 1 unless an operation asks for more."""
    entry = {
        "name": f"{function}_{dtype}_{device}",
        "op": "gemm",
        "a": f"{dtype}:row",
        "b": f"{dtype}:col",
        "out": f"{dtype}:row",
        "acc": dtype if dtype in ("f64", "cf32") else "f32",
        "align": 1,
        "launch": [{"function": f"muster_torch.operations:{function}", "arrays": "torch", **step}],
    }
    if device == "cuda" and dtype in _HALVES and function in _CUBLAS_FUNCTIONS:
        entry["numerics"] = {"partial": dtype}  # By default, cuBLAS may add the slices of k in that dtype.
    return entry | keys


def _everywhere(device: str) -> Iterator[Entry]:
    for dtype in (*_HALVES, "f32", "f64", "cf32"):
        yield _entry(device, "mm", dtype, {})
    for dtype in (*_HALVES, "f32"):
        row = f"{dtype}:row"
        yield _entry(device, "bmm", dtype, {"batched": True}, b=row)
        yield _entry(device, "addmm", dtype, {}, b=row, ds=[row], epilogue="linear_combination")
        yield _entry(device, "linear", dtype, {}, ds=[f"{dtype}:per_col"], epilogue="acc + d0")
        yield _entry(device, "total", dtype, {}, name=f"sum_{dtype}_{device}", op="reduce", b=None)
    yield _entry(device, "linear_relu", "bf16", {}, ds=["bf16:per_col"], epilogue="add_relu")


def _cpu_only() -> Iterator[Entry]:
    yield _entry("cpu", "int_mm", "i8", {}, out="i32:row", acc="i32")
    scaled: Entry = {"b": "i8:col", "ds": ["bf16:per_col"], "epilogue": "acc * d0"}
    yield _entry("cpu", "int8_weight_mm", "bf16", {"contiguous": True}, align=64, **scaled)


def _cuda_only() -> Iterator[Entry]:
    sizes = ["m > 16", "k % 8 == 0", "n % 8 == 0"]
    yield _entry("cuda", "int_mm", "i8", {}, out="i32:row", acc="i32", requires=sizes, align=16)
    for fast in (0, 1):
        yield _entry(
            "cuda",
            "scaled_mm",
            "e4m3",
            {"contiguous": True},
            name=f"scaled_mm{'_fast' * fast}_e4m3_cuda",
            target="sm_90a",
            ds=["f32:per_row", "f32:per_col"],
            out="bf16:row",
            epilogue="multiply_multiply",
            requires=["k % 16 == 0", "n % 16 == 0"],
            align=16,
            let={"fast": fast},
            numerics={"acc_bits": 13},  # Hopper's fp8 tensor cores keep no more.
        )
