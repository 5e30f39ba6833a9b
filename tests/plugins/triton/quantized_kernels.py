"""A Triton kernel with 4-bit weights, scales and zero points."""

import triton
import triton.language as tl

import muster_triton
from plugins.triton.kernels import TILED, config


@triton.jit
def w4a16(
    a_ptr, b_ptr, scale_b_ptr, zero_b_ptr, out_ptr, M, N, K, ld_scale_b: tl.int64,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, FAULT: tl.constexpr = "none",
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1).to(tl.int64) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        ks, block = start + tl.arange(0, BK), start // 64
        x = tl.load(a_ptr + rows * K + ks[None, :], (rows < M) & (ks[None, :] < K), 0.0)
        pairs = tl.load(b_ptr + (columns * K + ks[:, None]) // 2, (columns < N) & (ks[:, None] < K), 0)
        stored = (pairs >> (ks[:, None] % 2 * 4)) & 15
        scale = tl.load(scale_b_ptr + block * ld_scale_b + columns, columns < N, 0.0)
        zero = tl.load(zero_b_ptr + (0 if FAULT == "first_zero" else block * N) + columns, columns < N, 0)
        acc = tl.dot(x, (stored - zero.to(tl.int32)).to(tl.float16) * scale, acc)
    tl.store(out_ptr + rows * N + columns, acc, (rows < M) & (columns < N))


def define_w4a16(target, **keys):
    return muster_triton.define(
        w4a16,
        target=target,
        configs=[config(32, 32, 32, num_warps=2, num_stages=1)],
        a="f16:row",
        b="u4:col",
        out="f32:row",
        quantized={"b": {"scale": "f16:row", "zero": "u8:row", "block": [64, 1]}},
        numerics={"operand_dtype": "f16"},
        requires=["k % 2 == 0"],
        **TILED | keys,
    )


def sound_and_faulty(target):
    return [*define_w4a16(target), *define_w4a16(target, name="faulty", args={"FAULT": "first_zero"})]
