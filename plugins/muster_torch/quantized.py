"""The contracts of PyTorch's products of quantised and sparse operands."""

from collections.abc import Iterator
from typing import Any

from muster import DType
from muster_torch.entries import CONTIGUOUS, FP8_SIZES, HALVES, ROWWISE, Entry, entry, on_hopper, step

_INT8_WEIGHTS: Entry = {"b": "i8:col", "ds": ["bf16:per_col"], "epilogue": "acc * d0"}
#: The GPU's weight kernels index with 32 bits, and have a block for each 16 rows in an axis of 65,535.
_WEIGHT_LIMITS = ["max(m * k, n * k, m * n) < 2 ** 31", "m <= 16 * 65535"]


def on_cpu() -> Iterator[Entry]:
    yield entry("cpu", "int8_weight_mm", "bf16", CONTIGUOUS, align=64, **_INT8_WEIGHTS)
    yield entry("cpu", "scaled_mm", "e4m3", CONTIGUOUS, let={"fast": 0}, **ROWWISE)
    for dtype, block_k in (("bf16", 32), ("bf16", 128), ("f16", 64), ("f32", 256)):
        yield _int4("cpu", dtype, block_k, ["n % 16 == 0"])


def on_cuda() -> Iterator[Entry]:
    yield entry("cuda", "int8_weight_mm", "bf16", CONTIGUOUS, requires=_WEIGHT_LIMITS, **_INT8_WEIGHTS)
    for block_k in (32, 128):
        requires = ["n % 8 == 0", "n <= 8 * 65535", *_WEIGHT_LIMITS]
        yield _int4("cuda", "bf16", block_k, requires, align=16, numerics={"operand_dtype": "bf16"})
    for fast in (0, 1):
        name = f"scaled_mm{'_fast' * fast}_e4m3_cuda"
        yield on_hopper("scaled_mm", name, FP8_SIZES, let={"fast": fast}, **ROWWISE)
    for rows, columns in ((1, 128), (1, 1), (128, 1)):
        yield _blockwise(rows, columns)
    for dtype in HALVES:
        yield _sparse(dtype, 16)
    yield _sparse("i8", 32, acc="i32", out="i32:row")


def _int4(device: str, dtype: str, block_k: int, requires: list[str], **keys: Any) -> Entry:
    matrix = f"{dtype}:row"
    return entry(
        device,
        "int4_weight_mm",
        dtype,
        CONTIGUOUS,
        name=f"int4_weight_mm_g{block_k}_{dtype}_{device}",
        b="u4:col",
        quantized={"b": {"scale": matrix, "zero": 8, "offset": matrix, "block": [block_k, 1]}},
        let={"block_k": block_k, "inner_tiles": min(block_k // 16, 8)},
        requires=["k % block_k == 0", *requires],
        buffers={"weights": "n * k // 2", "scales": f"k // block_k * n * {2 * DType(dtype).bits // 8}"},
        prepare=[step("pack_int4", **CONTIGUOUS)],
        **keys,
    )


def _blockwise(rows: int, columns: int) -> Entry:
    """Scales of single lines run across k, and those of 128 lines along it."""
    requires = [*FP8_SIZES, "m % 4 == 0"]
    if max(rows, columns) > 1:
        # cuBLAS pads those along k to a multiple of 4. Only some of PyTorch's releases ask for that padding.
        requires.append("cdiv(k, 128) % 4 == 0")
    quantized = {
        "a": {"scale": "f32:col" if rows == 1 else "f32:row", "block": [rows, 128]},
        "b": {"scale": "f32:row" if columns == 1 else "f32:col", "block": [128, columns]},
    }
    name = f"scaled_mm_{rows}x128_128x{columns}_e4m3_cuda"
    return on_hopper("blockwise_mm", name, requires, quantized=quantized, out="bf16:row")


def _sparse(dtype: str, multiple: int, **keys: Any) -> Entry:
    requires = [f"m % {multiple} == 0", f"k % {multiple} == 0", f"n % {multiple // 2} == 0"]
    return entry(
        "cuda", "sparse_mm", dtype, CONTIGUOUS, sparse={"a": "2:4"}, requires=requires, align=16, **keys
    )
