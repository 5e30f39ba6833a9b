"""What the libraries' descriptions share."""

import triton
import triton.language as tl

import muster_triton

TYPES = {"f16": tl.float16, "bf16": tl.bfloat16, "f32": tl.float32, "i8": tl.int8, "i32": tl.int32}
BYTES = {"f16": 2, "bf16": 2, "f32": 4, "tf32": 4}
#: How an instance's name gives the constants in which configurations of one tile differ.
LETTERS = {"GROUP_SIZE_M": "g", "A_load_order": "o"}


def fp8(target):
    """The 8-bit dtype that the libraries use on a target, and how it is summed there."""
    return ("e4m3fnuz", {}) if target == "gfx942" else ("e4m3", {"acc_bits": 13})


def stepping(tensor, layout, rows, columns, ld=None):
    """The two strides of a matrix, by the kernel's names for them."""
    ld = ld or f"ld_{tensor}"
    return {rows: ld, columns: 1} if layout == "row" else {rows: 1, columns: ld}


def strides(a, b):
    """The usual names of strides. Each wrapper allocates a packed output."""
    return {
        **stepping("a", a, "stride_am", "stride_ak"),
        **stepping("b", b, "stride_bk", "stride_bn"),
        **stepping("out", "row", "stride_cm", "stride_cn", "n"),
    }


def in_32_bits(a, b):
    """The limit of a kernel that multiplies indices by strides in 32 bits. 256 covers a tile's overhang."""
    rows_a, rows_b = "m" if a == "row" else "k", "k" if b == "row" else "n"
    return f"max(({rows_a} + 256) * ld_a, ({rows_b} + 256) * ld_b, (m + 256) * n) < 2**31"


def define(kernel, name, config, *, tile, args, wide=(), **keys):
    """The instances of one configuration, which is a mapping of constants and compiler options.

    `tile` is the common start of the tile's three constants. `wide` names the sizes that are multiples of 16,
    as a model's are. The strides then are too, and Triton compiles wide, pipelined loads.
    """
    config = dict(config)
    options = {key: config.pop(key) for key in ("num_warps", "num_stages") if key in config}
    sides = [config.get(tile + axis) or args[tile + axis] for axis in "MNK"]
    words = [name, "x".join(map(str, sides)), *(["wide"] if wide else [])]
    words += [f"{letter}{config[key]}" for key, letter in LETTERS.items() if key in config]
    if wide:
        steps = {"k", "n", "ld_a", "ld_b", "stride_a", "stride_b", "m * n", "n * k"}
        wide = [*wide, *(key for key, value in args.items() if isinstance(value, str) and value in steps)]
        keys["align"] = {key: 16 * BYTES.get(keys[key].partition(":")[0], 1) for key in "ab"}
    keys.setdefault("grid", f"cdiv(m, {tile}M) * cdiv(n, {tile}N)")
    return muster_triton.define(
        kernel,
        name="_".join(words),
        configs=[triton.Config({}, **options)],
        args=config | args,
        divisible=wide,
        tile=sides,
        **{"op": "gemm", "acc": "f32"} | keys,
    )


@triton.jit
def _sum_slices(slices, out, count, SPLIT_K: tl.constexpr):
    places = tl.program_id(0) * 256 + tl.arange(0, 256)
    total = tl.zeros((256,), tl.float32)
    for part in range(SPLIT_K):
        total += tl.load(slices + part * count + places, places < count).to(tl.float32)
    tl.store(out + places, total, places < count)


#: Adds up the slices of k. The libraries' own sums are PyTorch's, or are compiled for each size.
SUM_SLICES = muster_triton.step(
    _sum_slices, grid="cdiv(m * n, 256)", args={"slices": "workspace", "count": "m * n"}
)


@triton.jit
def _sort_rows(group_ids, group_starts, group_sizes, order, experts, total, rows, BLOCK_SIZE_M: tl.constexpr):
    group = tl.program_id(0)
    start, size = tl.load(group_starts + group), tl.load(group_sizes + group)
    place = start
    for first in range(0, rows, 2048):
        row = first + tl.arange(0, 2048)
        is_mine = tl.load(group_ids + row, row < rows, -1) == group
        tl.store(order + place + tl.cumsum(is_mine.to(tl.int32)) - 1, row, is_mine)
        place += tl.sum(is_mine.to(tl.int32))
    end = start + tl.cdiv(size, BLOCK_SIZE_M) * BLOCK_SIZE_M
    padding = start + size + tl.arange(0, BLOCK_SIZE_M)
    tl.store(order + padding, rows, padding < end)
    for block in range(start // BLOCK_SIZE_M, end // BLOCK_SIZE_M):
        tl.store(experts + block, group)
    if group == tl.num_programs(0) - 1:
        tl.store(total, end)


#: Makes the three tables of vLLM's `moe_align_block_size`, which is not a Triton kernel.
SORT_ROWS = muster_triton.step(
    _sort_rows,
    grid="groups",
    args={"order": "*i32 order", "experts": "*i32 experts", "total": "*i32 total", "rows": "m * top_k"},
)


def block_scaled(kernel, name, config, target, dtype, out, *, args, block=128, scale_a="row", **keys):
    """vLLM's and SGLang's w8a8 kernels, which have the same parameters. Their a is contiguous."""
    dtype, numerics = fp8(target) if dtype == "fp8" else (dtype, {})
    shared = {
        "C": "out",
        "As": "scale_a",
        "Bs": "scale_b",
        "group_n": block,
        "group_k": block,
        **strides("row", "col") | {"stride_am": "k", "stride_bn": "k"},
        **stepping("scale_a", scale_a, "stride_As_m", "stride_As_k"),
        **stepping("scale_b", "col", "stride_Bs_k", "stride_Bs_n"),
    }
    lines = "m" if scale_a == "row" else f"cdiv(k, {block})"
    limit = f"max(m * k, n * k, m * n, {lines} * ld_scale_a, cdiv(n, {block}) * ld_scale_b) < 2**31"
    return define(
        kernel,
        f"{name}_{dtype}_{out}",
        config,
        target=target,
        tile="BLOCK_SIZE_",
        args=shared | args,
        a=f"{dtype}:row",
        b=f"{dtype}:col",
        out=f"{out}:row",
        quantized={
            "a": {"scale": f"f32:{scale_a}", "block": [1, block]},
            "b": {"scale": "f32:col", "block": [block, block]},
        },
        numerics=numerics,
        **keys | {"requires": [limit, *keys.get("requires", [])]},
    )
