"""Compiles a Triton GEMM to cubins in a folder, and prints each one's launch as JSON."""

import json
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def matmul(a, b, out, m, n, k, ld_a, ld_b, ld_out, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * TM + tl.arange(0, TM)[:, None]
    columns = tl.program_id(1).to(tl.int64) * TN + tl.arange(0, TN)[None, :]
    acc = tl.zeros((TM, TN), tl.float32)
    for start in range(0, k, TK):
        ks = start + tl.arange(0, TK)
        x = tl.load(a + rows * ld_a + ks[None, :], (rows < m) & (ks[None, :] < k), 0)
        y = tl.load(b + columns * ld_b + ks[:, None], (columns < n) & (ks[:, None] < k), 0)
        acc = tl.dot(x, y, acc)
    tl.store(out + rows * ld_out + columns, acc.to(tl.float16), (rows < m) & (columns < n))


def main(folder):
    signature = dict.fromkeys(("a", "b", "out"), "*fp16") | dict.fromkeys(matmul.arg_names[3:9], "i32")
    built = []
    for tile in ((32, 32, 32), (64, 128, 32), (128, 128, 64)):
        constants = dict(zip(("TM", "TN", "TK"), tile, strict=True))
        source = triton.compiler.ASTSource(
            matmul, signature | dict.fromkeys(constants, "constexpr"), constants
        )
        kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"num_warps": 4})
        (path := folder / "matmul_{}x{}x{}.cubin".format(*tile)).write_bytes(kernel.asm["cubin"])
        built.append({"module": str(path), "tile": tile, "shared": kernel.metadata.shared})
    print(json.dumps(built))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
