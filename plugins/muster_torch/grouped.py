"""The contracts of PyTorch's grouped products."""

from collections.abc import Iterator

from muster_torch.entries import FP8_SIZES, HALVES, ROWWISE, Entry, entry, on_hopper

_GROUPS = {"layout": "contiguous"}
#: On a GPU, one block with a thread for each group prepares the launch.
_ONE_BLOCK = "groups < 1024"


def everywhere(device: str) -> Iterator[Entry]:
    """Every stride is a multiple of 16 bytes."""
    for dtype in (*HALVES, "f32"):
        multiple = 8 if dtype in HALVES else 4
        requires = [f"k % {multiple} == 0", *[_ONE_BLOCK] * (device == "cuda")]
        yield entry(device, "grouped_mm", dtype, {}, groups=_GROUPS, requires=requires, align=16)


def on_cuda() -> Iterator[Entry]:
    for fast in (0, 1):
        name, requires = f"scaled_grouped_mm{'_fast' * fast}_e4m3_cuda", [*FP8_SIZES, _ONE_BLOCK]
        yield on_hopper("scaled_grouped_mm", name, requires, groups=_GROUPS, let={"fast": fast}, **ROWWISE)
