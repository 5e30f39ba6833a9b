"""Triton kernels as users write them, and the few lines that describe each to Muster."""

import triton
import triton.language as tl

import muster_triton


def config(m, n, k, **options):
    return triton.Config({"BM": m, "BN": n, "BK": k}, **options)


@triton.autotune([config(32, 32, 32, num_warps=2), config(32, 16, 16, num_warps=1, num_stages=1)], key=["M"])
@triton.heuristics({"WIDE": lambda args: args["BN"] > 16})
@triton.jit
def matmul(
    a_ptr, b_ptr, bias_ptr, c_ptr, M, N, K, alpha, stride_am, stride_ak, stride_bn, stride_cm,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, WIDE: tl.constexpr, FAULT: tl.constexpr = "none",
):  # fmt: skip
    tl.static_assert(WIDE == (BN > 16))  # noqa: SIM300
    rows = tl.program_id(0).to(tl.int64) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1).to(tl.int64) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K - 1 if FAULT == "short_loop" else K, BK):
        ks = start + tl.arange(0, BK)
        x = tl.load(a_ptr + rows * stride_am + ks[None, :] * stride_ak, (rows < M) & (ks[None, :] < K), 0.0)
        y = tl.load(b_ptr + columns * stride_bn + ks[:, None], (columns < N) & (ks[:, None] < K), 0.0)
        acc = tl.dot(x, y, acc)
    acc *= alpha
    if bias_ptr is not None:
        acc += tl.load(bias_ptr + columns, columns < N, 0.0)
    tl.store(c_ptr + rows * stride_cm + columns, acc.to(c_ptr.dtype.element_ty), (rows < M) & (columns < N))


@triton.jit
def with_descriptors(a, b, out, m, n, k, ld_a, ld_b, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [m, k], [ld_a, 1], [BM, BK])
    right = tl.make_tensor_descriptor(b, [n, k], [ld_b, 1], [BN, BK])
    row, column = tl.program_id(0) * BM, tl.program_id(1) * BN
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        acc = tl.dot(left.load([row, start]), right.load([column, start]).T, acc)
    rows, columns = row + tl.arange(0, BM)[:, None], column + tl.arange(0, BN)[None, :]
    tl.store(out + rows * n + columns, acc, (rows < m) & (columns < n))


ARGS = {"c_ptr": "out", "stride_am": "ld_a", "stride_ak": 1, "stride_bn": "ld_b", "stride_cm": "ld_out"}
TILED = {"op": "gemm", "acc": "f32", "tile": "BM, BN, BK", "grid": "cdiv(m, BM), cdiv(n, BN)"}


def define_matmul(target, dtype="f16", args=None, **keys):
    types = {"a": f"{dtype}:row", "b": f"{dtype}:col", "out": "f32:row", "epilogue": "alpha * acc"}
    args = ARGS | {"bias_ptr": None} | (args or {})
    return muster_triton.define(matmul, target=target, args=args, **TILED | types | keys)


def define_with_bias(target, **keys):
    epilogue = {"ds": ["f32:per_col"], "epilogue": "alpha * acc + d0"}
    return define_matmul(target, args={"bias_ptr": "d0"}, name="bias", **epilogue | keys)


def define_with_descriptors():
    return muster_triton.define(
        with_descriptors,
        target="sm_90",
        configs=[config(64, 64, 64)],
        divisible=["ld_a", "ld_b"],
        **TILED | {"a": "f16:row", "b": "f16:col", "out": "f32:row"},
    )
