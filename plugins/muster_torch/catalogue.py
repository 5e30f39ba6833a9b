"""The contracts of PyTorch's operations. Listing them does not import PyTorch."""

from collections.abc import Iterator
from importlib.metadata import version

from muster_torch import grouped, quantized, reductions
from muster_torch.entries import HALVES, Entry, entry


def entries() -> Iterator[Entry]:
    yield from _everywhere("cpu")
    yield entry("cpu", "int_mm", "i8", {}, out="i32:row", acc="i32")
    yield from quantized.on_cpu()
    if not version("torch").endswith("+cpu"):
        yield from _everywhere("cuda")
        sizes = ["m > 16", "k % 8 == 0", "n % 8 == 0"]
        yield entry("cuda", "int_mm", "i8", {}, out="i32:row", acc="i32", requires=sizes, align=16)
        yield from quantized.on_cuda()
        yield from grouped.on_cuda()


def _everywhere(device: str) -> Iterator[Entry]:
    for dtype in (*HALVES, "f32", "f64", "cf32"):
        yield entry(device, "mm", dtype, {})
    for dtype in (*HALVES, "f32"):
        row = f"{dtype}:row"
        yield entry(device, "bmm", dtype, {"batched": True}, b=row)
        yield entry(device, "addmm", dtype, {}, b=row, ds=[row], epilogue="linear_combination")
        yield entry(device, "linear", dtype, {}, ds=[f"{dtype}:per_col"], epilogue="acc + d0")
    yield entry(device, "linear_relu", "bf16", {}, ds=["bf16:per_col"], epilogue="add_relu")
    yield from grouped.everywhere(device)
    yield from reductions.everywhere(device)
