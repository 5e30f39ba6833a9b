"""Plain Triton GEMMs for small and skinny problems, as a pack for selected.py. It needs no GPU.

python benchmarks/triton_gemms.py FOLDER
"""

import sys

import triton
import triton.language as tl
from msgspec.structs import replace

import muster
import muster_triton

#: The tile's m, n and k, the warps and the stages.
WHOLE = [
    *(
        (16, 32, 256, 4, 6),
        (16, 32, 128, 2, 10),
        (16, 16, 256, 2, 6),
        (16, 64, 128, 4, 5),
        (16, 128, 128, 4, 6),
    ),
    *((64, 128, 64, 4, 6), (128, 64, 128, 4, 4), (128, 128, 64, 8, 5)),
]
SPLIT = [(64, 64, 128, 4, 6), (64, 128, 64, 4, 8), (128, 128, 64, 8, 6)]
#: The elements and the slices that one program of the reduction takes at once.
WIDTH, DEPTH = 128, 32


@triton.jit
def matmul(a, b, to, m, n, k, ld_a, ld_b, depth, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Each slice of k, `depth` long, goes to its own m×n matrix."""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    start, ks = tl.program_id(2) * depth, tl.arange(0, BK)
    left = a + rows % m * ld_a + start + ks[None, :]
    right = b + columns % n * ld_b + start + ks[:, None]
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(0, min(depth, k - start), BK):
        acc = tl.dot(tl.load(left + step), tl.load(right + step), acc)
    to += (tl.program_id(2) * m + rows) * n + columns
    tl.store(to, acc.to(to.dtype.element_ty), (rows < m) & (columns < n))


@triton.jit
def add_slices(workspace, out, size, split_k, WIDTH: tl.constexpr, DEPTH: tl.constexpr):
    elements = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    sums = tl.zeros((DEPTH, WIDTH), tl.float32)
    for first in range(0, split_k, DEPTH):
        slices = first + tl.arange(0, DEPTH)[:, None]
        sums += tl.load(workspace + slices * size + elements, (slices < split_k) & (elements < size), 0.0)
    tl.store(out + elements, tl.sum(sums, 0).to(out.dtype.element_ty), elements < size)


def instances(dtype: str) -> list[muster.Instance]:
    keys = {"target": "sm_90", "op": "gemm", "acc": "f32"}
    keys |= {"a": f"{dtype}:row", "b": f"{dtype}:col", "out": f"{dtype}:row"}

    def define(name: str, shapes: list[tuple[int, ...]], slices: str, to: str, **more: str):
        return muster_triton.define(
            matmul,
            name=f"triton_{name}_{dtype}",
            configs=[
                triton.Config({"BM": m, "BN": n, "BK": k}, num_warps=warps, num_stages=stages)
                for m, n, k, warps, stages in shapes
            ],
            tile="BM, BN, BK",
            grid=f"cdiv(m, BM), cdiv(n, BN), {slices}",
            args={"to": to, "depth": f"round_up(cdiv(k, {slices}), BK)"},
            divisible=["n", "k", "ld_a", "ld_b", "depth"],
            requires=["k % BK == 0", f"max(m * ld_a, n * ld_b, {slices} * m * n) < 2 ** 30", "n < 2 ** 20"],
            **keys | more,
        )

    (reduction,) = muster_triton.define(
        add_slices,
        grid=f"cdiv(m * n, {WIDTH})",
        args={"size": "m * n", "WIDTH": WIDTH, "DEPTH": DEPTH},
        divisible=["size"],
        **keys,
    )
    partial = define(
        "split", SPLIT, "split_k", "workspace", split="workspace", workspace="4 * split_k * m * n"
    )
    return define("whole", WHOLE, "1", "out") + [
        replace(i, launch=i.launch + reduction.launch) for i in partial
    ]


if __name__ == "__main__":
    print(
        muster.build([replace(i, pack="triton") for d in ("f16", "bf16") for i in instances(d)], sys.argv[1])
    )
