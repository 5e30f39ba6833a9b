"""Entries of the grouped kernels. Their groups differ only in their rows, though CUTLASS allows more."""

from muster import DType
from muster_cutlass import entries, formats
from muster_cutlass.entries import Entry
from muster_cutlass.kernel import Kernel, Tensor

#: A pointer, its leading dimension, and the bytes that it moves for each row and each group before its own.
Operand = tuple[str, str, str, str]

_ABSENT: Operand = ("0", "0", "0", "0")
#: Tensor maps lie in the workspace.
_WORKSPACE_ALIGN = 256


def gemm(kernel: Kernel, is_swapped: bool = False) -> Entry:
    entry, form = entries.contract(kernel, is_swapped), formats.of(kernel)
    vectors = _vectors(kernel, entry, is_swapped)
    multiple = vectors["m"]  # Of each group's start, and of the size that CUTLASS is told.
    groups = ["ptr group_starts", "ptr group_sizes", "i32 groups", f"i32 {multiple}"]
    macros = {"NAME": kernel.name, "ACC_TYPE": kernel.acc, "COMPUTE_TYPE": kernel.compute}
    step = entries.step(
        "2x/grouped_2x.cu" if kernel.interface == "2x" else "emitted/grouped_3x.cu",
        macros | form.macros | {"DEFINITION": kernel.definition},
        _args(kernel, entry, groups, is_swapped),
    )
    align = max(multiple, kernel.scales.block[0] if kernel.scales else 1)
    entry |= form.keys | {
        "groups": {"layout": "contiguous", "align": align},
        "align": entry["align"] | {"workspace": _WORKSPACE_ALIGN},
        "launch": [step | {"workspace_size": "cutlass_workspace_size"}],
    }
    if kernel.interface == "2x":  # Its can_implement accepts everything.
        entry["requires"] = [f"{size} % {count} == 0" for size, count in vectors.items() if count > 1]
    if kernel.scales:
        rows, _, columns = _scale_counts(kernel.scales.block)
        args = ["ptr scale_a", f"i32 {rows}", f"i32 {columns}", "ptr packed_scales", *groups, "ptr stream"]
        entry["buffers"] = {"packed_scales": f"4 * {rows} * {columns}"}
        entry["prepare"] = [{"library": step["library"], "symbol": "cutlass_prepare", "args": args}]
    return entry


def _vectors(kernel: Kernel, entry: Entry, is_swapped: bool) -> dict[str, int]:
    """For each size, the most elements that the kernel loads or stores along it at once."""
    a, b = (kernel.b, kernel.a) if is_swapped else (kernel.a, kernel.b)
    tensors: list[tuple[Tensor, str, str]] = [(a, entry["a"], "mk"), (b, entry["b"], "kn")]
    if not kernel.has_scalar_epilogue:
        tensors += [(kernel.d, entry["out"], "mn"), *((kernel.c, d, "mn") for d in entry["ds"])]
    vectors = dict.fromkeys("mnk", 1)
    for tensor, written, sizes in tensors:
        size = sizes[1] if written.endswith(":row") else sizes[0]
        vectors[size] = max(vectors[size], tensor.align)
    return vectors


def _args(kernel: Kernel, entry: Entry, groups: list[str], is_swapped: bool) -> list[str]:
    a, out = _by_rows("a", entry["a"]), _by_rows("out", entry["out"])
    b = ("b", "ld_b", "0", f"stride_b * {_bytes(entry['b'])}")
    c = _by_rows("d0", entry["ds"][0]) if entry["ds"] else _ABSENT
    operands = (*((b, a) if is_swapped else (a, b)), c, out, *_scales(kernel))
    return [
        *(f"{'i64' if at else 'ptr'} {part}" for operand in operands for at, part in enumerate(operand)),
        *groups,
        *(f"i32 {size}" for size in ("nmk" if is_swapped else "mnk")),
        f"i32 {int(is_swapped)}",
        *entries.scalar_args(kernel.compute, "alpha", "beta" if entry["ds"] else "0"),
        *("i32 sm_count", "ptr workspace", "ptr stream"),
    ]


def _bytes(written: str) -> int:
    return DType(written.partition(":")[0]).bits // 8


def _by_rows(name: str, written: str) -> Operand:
    elements = f"ld_{name} * " if written.endswith(":row") else ""
    return name, f"ld_{name}", f"{elements}{_bytes(written)}", "0"


def _scale_counts(block: tuple[int, int, int]) -> list[str]:
    return [f"cdiv({size}, {length})" for size, length in zip("mnk", block, strict=True)]


def _scales(kernel: Kernel) -> tuple[Operand, Operand]:
    if not kernel.scales:
        return _ABSENT, _ABSENT
    _, n, k = _scale_counts(kernel.scales.block)
    return ("packed_scales", "0", f"4 * {k}", "0"), ("scale_b", "0", "0", f"4 * {k} * {n}")
