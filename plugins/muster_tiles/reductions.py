"""The six reductions that CUTLASS's library registers for parallel split-K, under its names."""

from pathlib import Path
from typing import Any

import muster

_SOURCE = Path(__file__).with_name("kernels") / "reduce.cpp"
_TARGETS = ("host", "sm_80", "sm_90", "sm_100", "sm_120", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")


def initialize_all_reduction_op(manifest: muster.Manifest) -> None:
    for target in _TARGETS:
        manifest.add(_reduction(target, workspace="f16", acc="f16", out="f16"))
        manifest.add(_reduction(target, workspace="f32", acc="f32", out="f16"))
        manifest.add(_reduction(target, workspace="f32", acc="f32", out="bf16"))
        manifest.add(_reduction(target, workspace="f32", acc="f32", out="f32"))
        manifest.add(_reduction(target, workspace="f64", acc="f64", out="f64"))
        manifest.add(_reduction(target, workspace="cf32", acc="cf32", out="cf32"))


def _reduction(target: str, *, workspace: str, acc: str, out: str) -> dict[str, Any]:
    """A block takes four rows of 128-bit vectors: 32 a row on a GPU, as in CUTLASS, and two on the host."""
    vectors, threads = (2, 1) if target == "host" else (32, 128)
    tile_m, tile_n = 4, vectors * 128 // muster.DType(workspace).bits
    blocks = f"cdiv(m, {tile_m}) * cdiv(n, {tile_n}) * batch"
    types = {"A_TYPE": workspace, "ACC_TYPE": acc, "SCALAR_TYPE": acc, "D_TYPE": out, "OUT_TYPE": out}
    shape = {"TILE_M": tile_m, "TILE_N": tile_n, "BLOCK_THREADS": threads}
    return {
        "name": f"reduce_add_linear_combination_{workspace}_{acc}_{out}_{target}",
        "op": "reduce",
        "target": target,
        "a": f"{workspace}:row",
        "ds": f"{out}:row",
        "out": f"{out}:row",
        "acc": acc,
        "scalars": acc,
        "epilogue": "linear_combination",
        "tile": [tile_m, tile_n],
        "requires": f"{blocks} < {min(2**31, 2**32 // threads)}",
        "launch": {
            "module": {"source": _SOURCE, "defines": {**types, **shape, "EPILOGUE": "linear_combination"}},
            "symbol": "reduce",
            "grid": blocks,
            "block": threads,
            "args": [
                *("ptr a", "i64 ld_a", "i64 stride_a", "i32 m", "i32 n", "i32 k", "pad 4"),
                *(f"{acc} alpha", f"{acc} beta"),
                *("ptr out", "i64 ld_out", "i64 stride_out", "i32 0"),  # The 0 is Layout::row.
                *("ptr d0", "i64 ld_d0", "i64 stride_d0", "i32 0"),
            ],
        },
    }
