"""Other uses of the generator's kernels, and kernels that it lacks. A prefix marks their names."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from muster import DType
from muster_cutlass import emitted, entries, grouped
from muster_cutlass.entries import ABSENT, Entry, operand
from muster_cutlass.kernel import Kernel, Tensor

_HALVES = ("f16", "bf16")
#: The functors of the 2.x interface that apply a function to the linear combination.
_ACTIVATIONS = {"relu": "LinearCombinationRelu", "silu": "LinearCombinationSilu"}
#: Muster's named epilogues, in C++.
_FORMULAS = {
    "add": "acc + d0",
    "add_relu": "relu(acc + d0)",
    "add_silu": "silu(acc + d0)",
    "add_fastgelu": "fastgelu(acc + d0)",
    "add_add_fastgelu": "fastgelu(acc + d0 + d1)",
    "multiply_multiply": "acc * d0 * d1",
    "add_multiply": "(acc + d0) * d1",
    "multiply_add": "acc * d0 + d1",
}
#: Tile, cluster, schedule, and the layout that the kernel writes. One that writes columns is called swapped.
_TUNED = (
    ((128, 256, 64), (2, 1, 1), "cooperative", "row"),
    ((128, 128, 64), (2, 1, 1), "cooperative", "row"),
    ((128, 128, 64), (2, 1, 1), "pingpong", "row"),
    ((128, 64, 64), (1, 2, 1), "cooperative", "row"),
    ((64, 128, 64), (2, 1, 1), "pingpong", "row"),
    ((128, 16, 128), (1, 1, 1), "cooperative", "col"),
)


def of(kernel: Kernel) -> Iterator[Entry]:
    """The variants of one of the generator's kernels."""
    is_common = _is_common(kernel)
    for is_swapped in (False, True) if is_common else (False,):
        uses = [(emitted if kernel.definition else entries).gemm(kernel, is_swapped)] if is_swapped else []
        if kernel.interface == "2x":
            uses += [*_serial(kernel, is_swapped), *_parallel_2x(kernel, is_swapped)]
            if is_common and kernel.acc == "f32":
                uses += _activated(kernel, is_swapped)
        yield from (_prefixed("rows", entry) if is_swapped else entry for entry in uses)


def of_grouped(kernel: Kernel) -> Iterator[Entry]:
    """Swapped, a kernel takes groups of any size, since no operand then runs along their rows."""
    if _is_common(kernel):
        yield _prefixed("rows", grouped.gemm(kernel, is_swapped=True))


def _is_common(kernel: Kernel) -> bool:
    is_tn = (kernel.a.layout, kernel.b.layout) == ("row", "col")
    is_16_bit = kernel.a.dtype == kernel.b.dtype in _HALVES
    return is_tn and is_16_bit and kernel.a.align == 8 and not kernel.is_sparse


def _prefixed(prefix: str, entry: Entry) -> Entry:
    return entry | {"name": f"{prefix}_{entry['name']}"}


def _serial(kernel: Kernel, is_swapped: bool) -> Iterator[Entry]:
    """Slices of k take turns to add to the output, so every partial sum is rounded to its dtype."""
    if DType(kernel.d.dtype).bits >= 16 and kernel.d.dtype != "tf32":
        entry = entries.gemm(kernel, is_swapped, count="split_k", mode=entries.SERIAL, workspace="workspace")
        narrowest = min(kernel.d.dtype, kernel.acc, key=lambda dtype: DType(dtype).bits)
        numerics = entry["numerics"] | {"partial": narrowest}
        yield _prefixed("serial_splitk", entry | {"split": "workspace", "numerics": numerics})


def _parallel_2x(kernel: Kernel, is_swapped: bool) -> Iterator[Entry]:
    # CUTLASS rounds each slice of k up, to a cache line at most, which can leave fewer slices than split_k.
    # `slices` is a count that this rounding does not change, so the GEMM and the reduction agree on it.
    line = 1024 // min(DType(kernel.a.dtype).bits, DType(kernel.b.dtype).bits)
    slices = f"cdiv(k, round_up(cdiv(k, split_k), {line}))"
    for partial, out in entries.REDUCTIONS:
        if partial == kernel.d.dtype == kernel.acc == kernel.compute and out in (partial, kernel.a.dtype):
            entry = _parallel(kernel, is_swapped, out, mode=entries.PARALLEL)
            yield entry | {"let": {"slices": slices}}


def _parallel(kernel: Kernel, is_swapped: bool, out: str, **given: Any) -> Entry:
    """The kernel writes `slices` partitions into the workspace, and one of CUTLASS's reductions sums them."""
    entry = entries.contract(kernel, is_swapped)
    layout = entry["out"].partition(":")[2]
    rows, columns = "mn" if layout == "row" else "nm"
    partitions = ("workspace", columns, "m * n")
    align = entries.alignment(Tensor(out, layout, entries.reduction_vector(kernel.acc)))
    return _prefixed(f"parallel_splitk_{out}", entry) | {
        "ds": [f"{out}:{layout}"],
        "out": f"{out}:{layout}",
        "epilogue": "linear_combination",
        "align": entry["align"] | {"ds": align, "out": align},
        "split": "workspace",
        "workspace": f"slices * m * n * {DType(kernel.acc).bits // 8}",
        "launch": [
            entries.gemm_step(
                kernel, is_swapped, c=ABSENT, d=partitions, count="slices", alpha="1", beta="0", **given
            ),
            entries.reduce_step(kernel.acc, out, a=partitions, m=rows, n=columns, k="slices"),
        ],
    }


def _activated(kernel: Kernel, is_swapped: bool) -> Iterator[Entry]:
    for function, functor in _ACTIVATIONS.items():
        fused = replace(kernel, name=f"{function}_{kernel.name}", macros=kernel.macros | {"FUNCTOR": functor})
        yield entries.gemm(fused, is_swapped) | {"epilogue": f"{function}(alpha * acc + beta * d0)"}


def tuned() -> Iterator[Entry]:
    """Hopper kernels for a:row b:col out:row. Each may start while the kernel before it drains."""
    for dtype in _HALVES:
        for tile, cluster, schedule, layout in _TUNED:
            kernel = _hopper(dtype, "none", dtype, tile, cluster, schedule, layout)
            entry = entries.gemm(kernel, layout == "col", alpha="1", overlap="1")
            yield _prefixed("tuned", entry) | {"epilogue": "identity"}
            if min(tile[:2]) >= 128:
                yield from _fused(_hopper(dtype, dtype, dtype, tile, cluster, schedule, layout))
        yield _parallel_3x(_hopper(dtype, "none", "f32", (64, 64, 128), (1, 1, 1), "pingpong", "row"), dtype)


def _hopper(
    ab: str, c: str, d: str, tile: tuple[int, int, int], cluster: tuple[int, ...], schedule: str, layout: str
) -> Kernel:
    """A kernel with a TMA epilogue, under the name that the generator would give it."""
    types = f"{ab}_{ab}_f32_{'void' if c == 'none' else c}_{d}"
    shapes = "_".join("x".join(map(str, shape)) for shape in (tile, cluster))
    layouts = "tnt" if layout == "row" else "tnn"
    schedules = f"warpspecialized_{schedule}_epi_tma"
    align = 128 // DType(d).bits
    return Kernel(
        name=f"cutlass3x_sm90_tensorop_gemm_{types}_{shapes}_0_{layouts}_align8_{schedules}",
        target="sm_90a",
        interface="3x",
        a=Tensor(ab, "row", 8),
        b=Tensor(ab, "col", 8),
        c=Tensor(c, layout, align),
        d=Tensor(d, layout, align),
        acc="f32",
        compute="f32",
        tile=tile,
        stages=0,
        macros={
            "CLUSTER": ",".join(map(str, cluster)),
            "SCHEDULE": f"KernelTmaWarpSpecialized{schedule.title()}",
            "EPILOGUE_SCHEDULE": "epilogue::TmaWarpSpecialized" + "Cooperative" * (schedule == "cooperative"),
            # It waits for the kernel before it, so it may be launched early.
            "CUTLASS_ENABLE_GDC_FOR_SM90": "1",
        },
    )


def _fused(kernel: Kernel) -> Iterator[Entry]:
    for epilogue, formula in _FORMULAS.items():
        sources = 1 + ("d1" in formula)
        macros = kernel.macros | {"FORMULA": formula, "SOURCES": str(sources)}
        fused = replace(kernel, name=f"{epilogue}_{kernel.name}", macros=macros)
        aux = operand("d1") if sources == 2 else ABSENT
        entry = entries.gemm(fused, alpha="1", beta="1", aux=aux, overlap="1")
        yield entry | {"ds": entry["ds"] * sources, "epilogue": epilogue}


def _parallel_3x(kernel: Kernel, out: str) -> Entry:
    """The 3.x interface has no parallel split-K, so equal slices of k are given to it as a batch."""
    a, b = ((name, f"ld_{name}", "k // slices") for name in "ab")
    entry = _parallel(kernel, False, out, a=a, b=b, k="k // slices", overlap="1")
    return entry | {"let": {"slices": "split_k"}, "requires": "k % split_k == 0"}
