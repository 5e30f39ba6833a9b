"""Entries of the kernels that are built from the generator's own C++."""

from muster_cutlass import entries
from muster_cutlass.entries import ABSENT, Entry, operand, operand_args
from muster_cutlass.kernel import Kernel


def gemm(kernel: Kernel, is_swapped: bool = False) -> Entry:
    has_c, is_stream_k = kernel.c.dtype != "none", "STREAM_K" in kernel.macros
    a, b, m, n = "banm" if is_swapped else "abmn"
    tensors = (operand(a), operand(b), operand("d0") if has_c else ABSENT, operand("out"))
    args = [
        *(argument for tensor in tensors for argument in operand_args(*tensor)),
        *(f"i32 {size}" for size in (m, n, "k", "batch")),
        *entries.scalar_args(kernel.compute, "alpha", "beta" if has_c else "0"),
        *("ptr workspace" if is_stream_k else "ptr 0", "ptr stream", "i32 sm_count"),
        *("i32 split_k" if is_stream_k else "i32 1", "ptr 0", "ptr 0"),
    ]
    macros = {"NAME": kernel.name, "ACC_TYPE": kernel.acc, "COMPUTE_TYPE": kernel.compute}
    step = entries.step(
        "emitted/emitted_3x.cu", macros | kernel.macros | {"DEFINITION": kernel.definition}, args
    )
    sized = {"workspace_size": "cutlass_workspace_size"} if is_stream_k else {}
    return entries.contract(kernel, is_swapped) | {"launch": [step | sized]}
