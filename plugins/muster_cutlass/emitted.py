"""Entries of the kernels that are built from the generator's own C++."""

from muster_cutlass import entries, formats
from muster_cutlass.entries import ABSENT, Entry, operand, operand_args
from muster_cutlass.kernel import Kernel


def gemm(kernel: Kernel, is_swapped: bool = False) -> Entry:
    form = formats.of(kernel)
    args = _args_3x(kernel, form, is_swapped) if kernel.interface == "3x" else _args_sparse_2x(kernel)
    macros = {"NAME": kernel.name, "ACC_TYPE": kernel.acc, "COMPUTE_TYPE": kernel.compute}
    macros |= kernel.macros | form.macros | {"DEFINITION": kernel.definition}
    step = entries.step(f"emitted/emitted_{kernel.interface}.cu", macros, args)
    entry = entries.contract(kernel, is_swapped) | form.keys
    if form.prepare:
        entry["prepare"] = [{"library": step["library"], "symbol": "cutlass_prepare", "args": form.prepare}]
    if "STREAM_K" in kernel.macros:
        step["workspace_size"] = "cutlass_workspace_size"
    return entry | {"launch": [step]}


def _args_3x(kernel: Kernel, form: formats.Format, is_swapped: bool) -> list[str]:
    has_c, is_stream_k = kernel.c.dtype != "none", "STREAM_K" in kernel.macros
    a, b, m, n = (operand("b"), form.a, "n", "m") if is_swapped else (form.a, operand("b"), "m", "n")
    tensors = (a, b, operand("d0") if has_c else ABSENT, operand("out"))
    return [
        *(argument for tensor in tensors for argument in operand_args(*tensor)),
        *(f"i32 {size}" for size in (m, n, "k", "batch")),
        *entries.scalar_args(kernel.compute, "alpha", "beta" if has_c else "0"),
        *("ptr workspace" if is_stream_k else "ptr 0", "ptr stream", "i32 sm_count"),
        "i32 split_k" if is_stream_k else "i32 1",
        *(f"ptr {pointer}" for pointer in form.pointers),
    ]


def _args_sparse_2x(kernel: Kernel) -> list[str]:
    return [
        *("ptr compressed", "ptr metadata"),
        *(argument for name in ("b", "d0", "out") for argument in (f"ptr {name}", f"i64 ld_{name}")),
        *("i32 m", "i32 n", "i32 k", *entries.scalar_args(kernel.compute, "alpha", "beta")),
        *("ptr 0", "ptr stream"),
    ]
