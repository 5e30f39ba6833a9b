import triton
import triton.language as tl


@triton.autotune([triton.Config({"BM": 32, "BN": 32, "BK": 32}, num_warps=2)], key=["M"])
@triton.jit
def matmul(
    a_ptr, b_ptr, c_ptr, M, N, K, stride_am, stride_ak, stride_bk, stride_bn, stride_cm, stride_cn,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    tile, steps = tl.program_id(0).to(tl.int64), tl.arange(0, BK).to(tl.int64)
    rows = tile // tl.cdiv(N, BN) * BM + tl.arange(0, BM)[:, None]
    columns = tile % tl.cdiv(N, BN) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        across, down = start + steps[None, :], start + steps[:, None]
        x = tl.load(a_ptr + rows * stride_am + across * stride_ak, (rows < M) & (across < K), 0.0)
        y = tl.load(b_ptr + down * stride_bk + columns * stride_bn, (down < K) & (columns < N), 0.0)
        acc = tl.dot(x, y, acc)
    tl.store(c_ptr + rows * stride_cm + columns * stride_cn, acc.to(tl.float16), (rows < M) & (columns < N))
