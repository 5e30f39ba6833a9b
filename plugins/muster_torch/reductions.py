"""The contracts of PyTorch's reductions, which have one kernel across lines and another along them."""

from collections.abc import Iterator

from muster.model.outputs import Reduction
from muster_torch.entries import HALVES, Entry, entry


def everywhere(device: str) -> Iterator[Entry]:
    for reduction in Reduction:
        for dtype in (*HALVES, "f32") if reduction is Reduction.sum else ("bf16", "f32"):
            yield _across_partitions(device, reduction, dtype)
        yield _along_rows(device, reduction, "f32")
    index = {"index": {"type": "i32:row", "reduction": "argmax"}}
    yield entry(device, "max_indexed", "f32", {}, op="reduce", b=None, reduction="max", outputs=index)


def _across_partitions(device: str, reduction: Reduction, dtype: str) -> Entry:
    return entry(device, f"reduce_{reduction}", dtype, {}, op="reduce", b=None) | {
        "name": f"{reduction}_{dtype}_{device}",
        "out": f"{_result(reduction, dtype)}:row",
        "reduction": str(reduction),
        "let": {"dim": 0},
    }


def _along_rows(device: str, reduction: Reduction, dtype: str) -> Entry:
    return entry(device, f"reduce_{reduction}", dtype, {}, op="epilogue", b=None, out=None) | {
        "name": f"{reduction}_rows_{dtype}_{device}",
        "outputs": {"rows": {"type": f"{_result(reduction, dtype)}:per_row", "reduction": str(reduction)}},
        "let": {"dim": 1},
    }


def _result(reduction: Reduction, dtype: str) -> str:
    return "i32" if reduction.is_index else dtype
