"""Each family's contract and launch, as its launcher in AITER's `csrc/py_itfs_cu` makes them.

`requires` first holds what the launcher checks, and then the limits that it leaves unchecked.
"""

from collections.abc import Iterator
from typing import Any

from muster_aiter.arguments import Struct, arguments, padded
from muster_aiter.tree import Kernel

Entry = dict[str, Any]

_BYTES = {"f32": 4, "bf16": 2}
_MX_ROWS, _MX_BLOCKS, _MX_ORDER = "(r0 r1:8 r2:2 r3:16)", "(c1 c2:2 c3:4)", "r0 r1 c1 c3 r3 c2 r2"
#: The 8-bit kernels find the rows of a with a signed 24-bit multiplication.
_SHORT_ROWS = "ld_a < 2**23"


def bf16gemm(kernel: Kernel) -> Iterator[Entry]:
    """asm_gemm_a16w16.cu. A kernel that splits k clears the output itself, under a tile's semaphore."""
    ld_b = "k" if kernel.is_preshuffled else "ld_b"
    for out, size in _BYTES.items():
        for has_bias in (False, True)[: 1 + kernel.takes_bias]:
            struct = padded(
                *("ptr out", "ptr 0", "ptr a", "ptr b", "f32 1", "f32 0"),
                *_strides(f"{size} * n", f"{size} * n", "2 * ld_a", f"2 * {ld_b}"),
                *("u32 m", "u32 n", "u32 k", "u32 slices", f"u32 {int(out == 'bf16')}"),
                *("ptr d0" if has_bias else "ptr 0", f"u32 {int(has_bias)}"),
                "ptr workspace" if kernel.splits_k else "ptr 0",
            )
            name = f"{out}_bias" if has_bias else out
            entry = _entry(kernel, name, 64, "tiles_n, tiles_m, slices", struct)
            entry |= {"a": "bf16:row", "b": "bf16:col", "out": f"{out}:row", **_preshuffled(kernel, 8)}
            entry["requires"] = [f"n % {kernel.tile_n} == 0", "k % 64 == 0"]
            if has_bias:
                entry |= {"ds": ["bf16:per_col"], "epilogue": "add"}
            if kernel.splits_k:
                entry |= {"split": "atomic", "numerics": {"partial": out}}
                entry |= {"workspace": 4096, "zeroed": ["workspace"]}
                entry["let"]["slices"] = "min(split_k, 16, k // 64)"
                entry["requires"] += ["split_k >= 2", "k >= 128", "tiles_m * tiles_n <= 1024"]
            rows = f"{kernel.tile_m} * tiles_m"
            extents = (f"2 * ld_a * {rows}", f"2 * {ld_b} * n", f"{size} * n * {rows}")
            entry["requires"] += [f"{extent} < 2**32" for extent in extents]
            yield entry


def i8gemm(kernel: Kernel) -> Iterator[Entry]:
    """asm_gemm_a8w8.cu, with a scale for each token and for each channel."""
    for entry in _a8w8(kernel, "ptr d0", "ptr d1", "ptr d2"):
        entry |= {"a": "i8:row", "b": "i8:col", "acc": "i32"}
        yield entry | {"ds": ["f32:per_row", "f32:per_col", "f32:per_col"], "epilogue": "acc * d0 * d1 + d2"}


def fp8gemm_blockscale(kernel: Kernel) -> Iterator[Entry]:
    """asm_a8w8_blockscale_bpreshuffle.cu."""
    counts = "u32 m", "u32 n // 128", "u32 k // 128"
    for entry in _a8w8(kernel, "ptr scale_a", "ptr scale_b", "ptr d0", *counts):
        yield entry | _block_scaled(kernel, "col") | {"ds": ["f32:per_col"], "epilogue": "add"}


def flatmm(kernel: Kernel) -> Iterator[Entry]:
    """asm_flatmm_a8w8_blockscale.cu."""
    pointers = ("a", "b", 0, "scale_a", "scale_b", 0, "out", 0, 0, 0, 0)
    struct = {8 * index: f"ptr {name}" for index, name in enumerate(pointers)}
    struct |= {88 + 4 * index: f"i32 {size}" for index, size in enumerate(("k", "n", "m", 0, 0, 0))}
    entry = _entry(kernel, "", 128, "tiles_n, tiles_m", struct)
    entry |= _block_scaled(kernel, "row") | _preshuffled(kernel, 16) | {"out": "f16:row"}
    yield entry | {"requires": [f"n % {kernel.tile_n} == 0", "k % 128 == 0"]}


def f4gemm(kernel: Kernel) -> Iterator[Entry]:
    """asm_gemm_a4w4.cu: MXFP4, with scales as `shuffle_scale` lays them out."""
    ld_b = "k" if kernel.is_preshuffled else "ld_b"
    struct = padded(
        *("ptr out", "ptr 0", "ptr a", "ptr b", "f32 1", "f32 0", *_strides("0", "ld_out", "ld_a", ld_b)),
        *("u32 m", "u32 n", "u32 k", "ptr scale_a", "ptr scale_b", *_strides("k // 32", "k // 32")),
        "i32 (slices > 1) + (slices > 2) + (slices > 4) + (slices > 8)",
    )
    grid = "tiles_n, tiles_m, cdiv(k, round_up(k // slices, 256))"
    for is_split in (False, True)[: 1 + kernel.splits_k]:
        entry = _entry(kernel, "splitk" * is_split, 256, grid, struct)
        entry |= {"a": "e2m1:row", "b": "e2m1:col", "out": "bf16:row"}
        entry["quantized"] = {
            "a": {"scale": "e8m0:row", "block": [1, 32]},
            "b": {"scale": "e8m0:col", "block": [32, 1]},
        }
        entry["packing"] = _preshuffled(kernel, 32).get("packing", {}) | {
            "scale_a": f"{_MX_ROWS} {_MX_BLOCKS} -> {_MX_ORDER}",
            "scale_b": f"{_MX_BLOCKS} {_MX_ROWS} -> {_MX_ORDER}",
        }
        whole_n = 512 if (kernel.tile_m, kernel.tile_n) == (128, 512) else 32
        entry["requires"] = ["m % 32 == 0", f"n % {whole_n} == 0", "k % 256 == 0"]
        if is_split:
            _split_atomically(entry, "split_k in (2, 4, 8, 16)")
        yield entry


def _a8w8(kernel: Kernel, scale_a: str, scale_b: str, bias: str, *more: str) -> Iterator[Entry]:
    """The int8 and fp8 kernels are launched alike. They cut their sums to bf16 without rounding."""
    struct = padded(
        *("ptr out", "ptr a", "ptr b", scale_a, scale_b, bias, "u32 m", "u32 n", "u32 k"),
        *("u32 ld_a", "u32 k", "u32 2 * ld_out", "u32 slices", *more),
    )
    for is_split in (False, True)[: 1 + kernel.splits_k]:
        entry = _entry(kernel, "splitk" * is_split, 128, "tiles_n * slices, tiles_m", struct)
        entry |= {"out": "bf16:row", "numerics": {"rounding": "toward_zero"}, **_preshuffled(kernel, 16)}
        entry["requires"] = [f"n % {kernel.tile_n} == 0", "k % 128 == 0", _SHORT_ROWS]
        if is_split:
            _split_atomically(entry, "split_k >= 2", "cdiv(k, round_up(cdiv(k, split_k), 128)) == split_k")
        yield entry


def _entry(kernel: Kernel, variant: str, tile_k: int, grid: str, struct: Struct) -> Entry:
    step = {"module": str(kernel.module), "symbol": kernel.symbol, "grid": grid, "block": 256}
    return {
        "name": "_".join(filter(None, (kernel.target, kernel.module.stem, variant))),
        "op": "gemm",
        "target": kernel.target,
        "acc": "f32",
        "tile": [kernel.tile_m, kernel.tile_n, tile_k],
        "let": {"tiles_m": f"cdiv(m, {kernel.tile_m})", "tiles_n": f"cdiv(n, {kernel.tile_n})", "slices": 1},
        "launch": [step | {"args": arguments(kernel, struct)}],
    }


def _strides(*leading: str) -> list[str]:
    """A matrix has two strides in a struct, and the kernels read only the first."""
    return [field for stride in leading for field in (f"u32 {stride}", "u32 0")]


def _preshuffled(kernel: Kernel, run: int) -> Entry:
    """`shuffle_weight`: 16 columns take turns, each with the `run` elements that fill 16 bytes."""
    return {"packing": {"b": f"(k1 k2:{run}) (n1 n2:16) -> n1 k1 n2 k2"}} if kernel.is_preshuffled else {}


def _block_scaled(kernel: Kernel, scale_b_layout: str) -> Entry:
    fp8 = "e4m3fnuz" if kernel.target == "gfx942" else "e4m3"
    scales = {
        "a": {"scale": "f32:col", "block": [1, 128]},
        "b": {"scale": f"f32:{scale_b_layout}", "block": [128, 128]},
    }
    return {"a": f"{fp8}:row", "b": f"{fp8}:col", "quantized": scales}


def _split_atomically(entry: Entry, *requirements: str) -> None:
    """The launcher clears the output, and each slice of k adds to it in bf16."""
    entry |= {"split": "atomic", "zeroed": ["out"]}
    entry["numerics"] = entry.get("numerics", {}) | {"partial": "bf16"}
    entry["let"]["slices"] = "split_k"
    entry["requires"] += requirements
