"""SGLang's block-scaled GEMMs in Triton."""

from itertools import cycle

from describing import SUM_SLICES, block_scaled
from sources import kernels, spread, tuned

GEMM = "sglang/kernels/ops/gemm"
WIDE = ("N", "K")


def masking(is_needed):
    return {"args": {"needs_masking": is_needed}, "requires": [] if is_needed else ["k % BLOCK_SIZE_K == 0"]}


def block_fp8(root, target):
    kernel = kernels(root / GEMM / "fp8_kernel.py")._w8a8_block_fp8_matmul
    variants = cycle([(WIDE, False, "row"), (WIDE, True, "col"), ((), True, "row")])
    shipped = spread(tuned(root / GEMM / "configs", "*H100*fp8_w8a8*"), 9)
    for config, (wide, is_masked, scale_a) in zip(shipped, variants, strict=False):
        keys = masking(is_masked) | {"wide": wide, "scale_a": scale_a}
        yield block_scaled(kernel, "block", config, target, "fp8", "bf16", **keys)


def hopper(root, target):
    """The kernel that swaps its operands or splits k. Its tables are for the H20 and the H200."""
    kernel = kernels(root / GEMM / "fp8_kernel.py")._w8a8_block_fp8_matmul_hopper
    shipped = tuned(root / GEMM / "configs", "*NVIDIA_H2*32, 32*")
    shipped = [config for config in shipped if config.get("SWAP_AB") or config.get("SPLIT_K", 1) > 1]
    for config, is_masked in zip(spread(shipped, 10), cycle([False, False, True])):
        slices = config.get("SPLIT_K", 1)
        keys = masking(is_masked) | {"wide": () if is_masked else WIDE, "block": 32}
        if slices > 1:
            keys["args"]["C"] = "workspace"
            keys["requires"].append("SPLIT_K * m * n < 2**27")  # The tables split only small outputs.
            keys["grid"] = "cdiv(m, BLOCK_SIZE_M) * cdiv(n, BLOCK_SIZE_N), SPLIT_K"
            keys |= {"then": [SUM_SLICES], "workspace": "4 * SPLIT_K * m * n"}
        name = f"hopper{'_swapped' * config.get('SWAP_AB', False)}_split{slices}"
        yield block_scaled(kernel, name, config, target, "fp8", "bf16", **keys)


def block_int8(root, target):
    kernel = kernels(root / GEMM / "int8_kernel.py")._w8a8_block_int8_matmul
    shipped = spread(tuned(root / GEMM / "configs", "*NVIDIA*int8_w8a8*"), 6)
    for config, wide, out in zip(shipped, cycle([WIDE, WIDE, ()]), cycle(["bf16", "f16"])):
        yield block_scaled(kernel, "block", config, target, "i8", out, args={}, wide=wide)


PACKS = {"sglang": [block_fp8, hopper, block_int8]}
