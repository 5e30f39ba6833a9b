"""Entries of the kernels that conjugate an operand. `prepare` does so first, so their product is a * b."""

from muster import DType
from muster_cutlass import entries
from muster_cutlass.entries import Entry, operand, operand_args
from muster_cutlass.kernel import Kernel


def gemm(kernel: Kernel) -> Entry:
    tensors = {name: operand(name) for name in ("a", "b", "d0", "out")}
    buffers, preparations = {}, []
    for name in kernel.conjugates:
        tensor, (rows, columns) = (kernel.a, "mk") if name == "a" else (kernel.b, "kn")
        buffer, elements = f"conjugated_{name}", f"batch * {rows} * {columns}"
        tensors[name] = (buffer, columns if tensor.layout == "row" else rows, f"{rows} * {columns}")
        buffers[buffer] = f"{elements} * {DType(tensor.dtype).bits // 8}"
        preparations.append([f"ptr {name}", f"ptr {buffer}", f"i64 {elements}", "ptr stream"])
    macros = {"NAME": kernel.name, "ACC_TYPE": kernel.acc, "COMPUTE_TYPE": kernel.compute}
    args = [
        *(argument for tensor in tensors.values() for argument in operand_args(*tensor)),
        *(f"i32 {size}" for size in ("m", "n", "k", "batch")),
        *(*entries.scalar_args(kernel.compute, "alpha", "beta"), "ptr 0", "ptr stream"),
    ]
    step = entries.step("2x/conjugated_2x.cu", macros | {"DEFINITION": kernel.definition}, args)
    prepare = {"library": step["library"], "symbol": "cutlass_prepare"}
    return entries.contract(kernel) | {
        "buffers": buffers,
        "prepare": [prepare | {"args": own} for own in preparations],
        "launch": [step],
    }
