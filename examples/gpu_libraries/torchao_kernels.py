"""torchao's int8 and block-scaled fp8 GEMMs in Triton."""

from itertools import cycle

from describing import TYPES, define, fp8, in_32_bits, stepping, strides
from sources import kernels

WIDE = ("N", "K")
#: Some of the autotuners' choices: the tile's m, n and k, the stages and the warps.
INT8 = [
    (32, 64, 32, 5, 2),
    (64, 64, 32, 2, 4),
    (128, 32, 64, 4, 4),
    (64, 128, 32, 4, 8),
    (128, 128, 128, 4, 4),
    (64, 256, 128, 4, 4),
    (128, 256, 64, 3, 8),
    (256, 128, 128, 3, 8),
]
#: `intmm_triton.py` has those of them with four warps or more.
INTMM = INT8[1:]
LAYOUTS = [("row", "col", WIDE), ("row", "row", WIDE), ("row", "col", ()), ("col", "row", ())]


def int8(kernel, name, choice, target, layouts, *, args, requires=(), **keys):
    (m, n, k, stages, warps), (a, b, wide) = choice, layouts
    return define(
        kernel,
        f"{name}_{a}_{b}",
        {"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k, "GROUP_M": 8, "num_stages": stages, "num_warps": warps},
        target=target,
        tile="BLOCK_",
        args=strides(a, b) | args,
        wide=wide,
        a=f"i8:{a}",
        b=f"i8:{b}",
        acc="i32",
        requires=[in_32_bits(a, b), *requires],
        **keys,
    )


def int_matmul(root, target):
    kernel = kernels(root / "torchao/kernel/intmm_triton.py").matmul_kernel_with_block_pointers
    for choice, layouts in zip(INTMM, cycle(LAYOUTS)):
        yield int8(kernel, "int_matmul", choice, target, layouts, args={"c_ptr": "out"}, out="i32:row")


def int_scaled(root, target, name, choice, layouts, is_even, requires):
    kernel = kernels(root / "torchao/kernel/intmm_triton.py").scaled_matmul_kernel_with_block_pointers
    args = {"c_ptr": "out", "s1_ptr": "d0", "stride_s1m": 1, "stride_s1n": 0, "EVEN_K": is_even}
    keys = {"ds": ["f32:per_row"], "epilogue": "acc * d0", "out": "f32:row", "requires": [requires]}
    return int8(kernel, name, choice, target, layouts, args=args, **keys)


def int_scaled_matmul(root, target):
    for choice, layouts in zip(INTMM[:6], cycle(LAYOUTS)):
        is_even = bool(layouts[2])
        requires = "k % BLOCK_K == 0" if is_even else "k % 2 == 1"
        yield int_scaled(root, target, "int_scaled_matmul", choice, layouts, is_even, requires)


def scaled_int8_mm(root, target):
    kernel = kernels(root / "torchao/prototype/quantized_training/int8_mm.py")._scaled_int8_mm_kernel
    variants = cycle([("bf16", False, False), ("f32", True, False), ("f16", False, True)])
    for choice, layouts, (out, is_even, is_scalar) in zip(INT8, cycle(LAYOUTS), variants):
        args = {"C_ptr": "out", "row_scale_ptr": "d0", "col_scale_ptr": "d1"}
        yield int8(
            kernel,
            f"scaled_int8_mm_{out}",
            choice,
            target,
            layouts,
            args=args | {"EVEN_K": is_even, "COL_SCALE_SCALAR": is_scalar},
            requires=["k % BLOCK_K == 0"] if is_even else [],
            ds=[f"{out}:per_row", f"{out}:scalar" if is_scalar else f"{out}:per_col"],
            epilogue="acc * d0 * d1",
            out=f"{out}:row",
        )


def blockwise(kernel, name, choice, target, n, k, *, scales, block_n, args, requires=(), out="bf16", wide=()):
    """These kernels compile n and k in."""
    (rows, columns, stages, warps), (dtype, numerics) = choice, fp8(target)
    tile = {"BLOCK_SIZE_M": rows, "BLOCK_SIZE_N": columns, "BLOCK_SIZE_K": 128}
    return define(
        kernel,
        f"{name}_{out}_n{n}_k{k}",
        tile | {"num_stages": stages, "num_warps": warps},
        target=target,
        tile="BLOCK_SIZE_",
        grid="cdiv(m, BLOCK_SIZE_M), cdiv(n, BLOCK_SIZE_N)",
        args={"c_ptr": "out", "a_s_ptr": "scale_a", "b_s_ptr": "scale_b", "N": n, "K": k} | args,
        wide=wide,
        a=f"{dtype}:row",
        b=f"{dtype}:col",
        out=f"{out}:row",
        quantized={
            "a": {"scale": f"f32:{scales[0]}", "block": [1, 128]},
            "b": {"scale": f"f32:{scales[1]}", "block": [128, block_n]},
        },
        numerics=numerics,
        requires=["n == N", "k == K", "(m + 256) * max(n, k) < 2**31", *requires],
    )


def blockwise_inference(root, target):
    kernel = kernels(root / "torchao/kernel/blockwise_quantization.py").blockwise_fp8_gemm_kernel
    keys = {"scales": ("row", "col"), "block_n": 128, "args": {"M_BUCKET": 0}}
    for choice, n, k in [
        ((16, 32, 3, 8), 256, 512),
        ((32, 128, 6, 8), 200, 336),
        ((64, 64, 4, 8), 77, 131),
        ((128, 128, 5, 8), 384, 1152),
    ]:
        yield blockwise(kernel, "blockwise", choice, target, n, k, **keys)


def training(root, target, name, block_n, side, warps, n, k, out, requires):
    found = kernels(root / "torchao/prototype/blockwise_fp8_training/kernels.py")
    kernel = getattr(found, f"triton_fp8_gemm_1x128_128x{block_n}_kernel")
    scale_b = "col" if block_n == 128 else "row"
    args = {
        **stepping("a", "row", "a_stride_dim_0", "a_stride_dim_1", k),
        **stepping("b", "col", "b_stride_dim_0", "b_stride_dim_1", k),
        **stepping("scale_a", "col", "a_s_stride_dim_0", "a_s_stride_dim_1", "m"),
        **stepping(
            "scale_b", scale_b, "b_s_stride_dim_0", "b_s_stride_dim_1", n if block_n == 1 else k // 128
        ),
    }
    if block_n == 128:
        args |= {"c_stride_dim_0": n, "c_stride_dim_1": 1, "out_dtype": TYPES[out]}
    keys = {"scales": ("col", scale_b), "block_n": block_n, "args": args, "requires": requires, "out": out}
    return blockwise(kernel, f"{name}_128x{block_n}", (side, side, 2, warps), target, n, k, **keys)


def blockwise_training(root, target):
    for block_n in (128, 1):
        for side, warps, out in [(64, 4, "bf16"), (128, 8, "f32"), (128, 4, "bf16")]:
            whole = ["m % BLOCK_SIZE_M == 0"]
            yield training(root, target, "training", block_n, side, warps, 256, 640, out, whole)


def faults(root, target):
    yield int_scaled(root, target, "int_scaled_matmul_even_k", INTMM[0], LAYOUTS[2], True, "k % 2 == 0")
    yield training(root, target, "training_partial_tile", 128, 64, 4, 256, 256, "bf16", [])


PACKS = {
    "torchao": [int_matmul, int_scaled_matmul, scaled_int8_mm, blockwise_inference, blockwise_training],
    "torchao_faults": [faults],
}
