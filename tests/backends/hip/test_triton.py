"""Code that we did not write: Triton's compiler chooses its own instructions and lane layouts."""

import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

import amd_rig

pytestmark = pytest.mark.slow

TILE, WAVES = 32, 2
#: Each target's input dtypes, as Muster and Triton spell them, and the matrix instructions that they lead to.
KERNELS = {
    "gfx942": [
        ("f16", "fp16", "v_mfma_f32_16x16x16_f16"),
        ("bf16", "bf16", "v_mfma_f32_32x32x8_bf16"),
        ("e4m3fnuz", "fp8e4b8", "v_mfma_f32_16x16x32_fp8_fp8"),
        ("i8", "i8", "v_mfma_i32_32x32x16_i8"),
    ],
    "gfx1201": [
        ("f16", "fp16", "v_wmma_f32_16x16x16_f16"),
        ("e4m3", "fp8e4nv", "v_wmma_f32_16x16x16_fp8_fp8"),
        ("i8", "i8", "v_wmma_i32_16x16x16_iu8"),
    ],
}


@triton.jit
def matmul(a, b, out, m, n, k, TILE: tl.constexpr):
    rows = tl.program_id(1) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(0) * TILE + tl.arange(0, TILE)[None, :]
    sums = tl.zeros((TILE, TILE), out.dtype.element_ty)
    for start in range(0, k, TILE):
        depth = start + tl.arange(0, TILE)
        left = tl.load(a + rows * k + depth[None, :], (rows < m) & (depth[None, :] < k), 0.0)
        right = tl.load(b + depth[:, None] * n + columns, (depth[:, None] < k) & (columns < n), 0.0)
        sums = tl.dot(left, right, sums, out_dtype=out.dtype.element_ty)
    tl.store(out + rows * n + columns, sums, (rows < m) & (columns < n))


def built(folder, target, dtype, triton_dtype, opcode):
    acc, triton_acc = ("i32", "i32") if dtype == "i8" else ("f32", "fp32")
    types = [f"*{triton_dtype}", f"*{triton_dtype}", f"*{triton_acc}", "i32", "i32", "i32", "constexpr"]
    compiled = triton.compile(
        triton.compiler.ASTSource(matmul, dict(zip(matmul.arg_names, types, strict=True)), {"TILE": TILE}),
        GPUTarget("hip", target, amd_rig.LANES[target]),
        {"num_warps": WAVES, "matrix_instr_nonkdim": 32 if "32x32" in opcode else 16},
    )
    (path := folder / f"{dtype}.hsaco").write_bytes(compiled.asm["hsaco"])
    step = {
        "module": str(path),
        "symbol": "matmul",
        "grid": f"cdiv(n, {TILE}), cdiv(m, {TILE})",
        "block": WAVES * amd_rig.LANES[target],
        "shared": compiled.metadata.shared,
        # The last two are Triton's own, for scratch memory that this kernel does not use.
        "args": ["ptr a", "ptr b", "ptr out", "i32 m", "i32 n", "i32 k", "ptr 0", "ptr 0"],
    }
    signature = {"op": "gemm", "a": f"{dtype}:row", "b": f"{dtype}:row", "out": f"{acc}:row", "acc": acc}
    return {"name": dtype, "target": target, **signature, "tile": [TILE] * 3, "launch": [step]}


@pytest.mark.parametrize("target", amd_rig.TARGETS)
def test_tritons_kernels_pass(sweep, tmp_path, monkeypatch, target):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    instances = [built(tmp_path, target, *kernel) for kernel in KERNELS[target]]
    status, reports, opcodes = sweep(target, "--level", "quick", instances=instances)
    assert [report["verdict"] for report in reports.values()] == ["passed"] * len(instances)
    assert status == 0
    assert {opcode for *_, opcode in KERNELS[target]} <= opcodes
