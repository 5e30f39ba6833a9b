"""The Triton kernels that are mutated: a tiled GEMM, a persistent one, and one that loads through TMA."""

import triton
import triton.language as tl

import muster
import muster_triton


@triton.jit
def product(a, b, out, m, n, k, tile, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = (tile // tl.cdiv(n, BN)).to(tl.int64) * BM + tl.arange(0, BM)[:, None]
    columns = (tile % tl.cdiv(n, BN)).to(tl.int64) * BN + tl.arange(0, BN)[None, :]
    steps = tl.arange(0, BK)
    left, right = a + rows * k + steps[None, :], b + columns * k + steps[:, None]
    acc = tl.zeros((BM, BN), tl.float32)
    for done in range(0, k, BK):
        x = tl.load(left + done, (rows < m) & (steps[None, :] < k - done), 0.0)
        y = tl.load(right + done, (columns < n) & (steps[:, None] < k - done), 0.0)
        acc = tl.dot(x, y, acc)
    tl.store(out + rows * n + columns, acc.to(tl.float16), (rows < m) & (columns < n))


@triton.jit
def tiled(a, b, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    product(a, b, out, m, n, k, tl.program_id(0), BM, BN, BK)


@triton.jit
def persistent(a, b, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    for tile in range(tl.program_id(0), tl.cdiv(m, BM) * tl.cdiv(n, BN), tl.num_programs(0)):
        product(a, b, out, m, n, k, tile, BM, BN, BK)


@triton.jit
def tma(a, b, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [BM, BK])
    right = tl.make_tensor_descriptor(b, [n, k], [k, 1], [BN, BK])
    result = tl.make_tensor_descriptor(out, [m, n], [n, 1], [BM, BN])
    row, column = tl.program_id(0) // tl.cdiv(n, BN) * BM, tl.program_id(0) % tl.cdiv(n, BN) * BN
    acc = tl.zeros((BM, BN), tl.float32)
    for done in range(0, k, BK):
        acc = tl.dot(left.load([row, done]), right.load([column, done]).T, acc)
    result.store([row, column], acc.to(tl.float16))


TILES = "cdiv(m, BM) * cdiv(n, BN)"
#: Each kernel with its grid, its tile, its warps and its stages. A tile of 32 rows is too small for wgmma.
KERNELS = {
    "triton_wgmma_8_warps": (tiled, TILES, (128, 256, 64), 8, 3),
    "triton_wgmma_4_warps": (tiled, TILES, (64, 64, 32), 4, 4),
    "triton_mma": (tiled, TILES, (32, 128, 64), 4, 3),
    "triton_mma_2_warps": (tiled, TILES, (32, 32, 64), 2, 2),
    "triton_persistent": (persistent, f"min({TILES}, sm_count)", (128, 128, 64), 8, 4),
    "triton_tma": (tma, TILES, (128, 128, 64), 4, 3),
}


def instances() -> dict[str, muster.Instance]:
    made = {}
    for name, (kernel, grid, (m, n, k), warps, stages) in KERNELS.items():
        (made[name],) = muster_triton.define(
            kernel,
            name=name,
            target="sm_90",
            op="gemm",
            a="f16:row",
            b="f16:col",
            out="f16:row",
            acc="f32",
            tile="BM, BN, BK",
            grid=grid,
            configs=[triton.Config({"BM": m, "BN": n, "BK": k}, num_warps=warps, num_stages=stages)],
            divisible=["n", "k"],
        )
    return made
