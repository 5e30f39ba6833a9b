"""The entries of a tree's pack."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import muster
from muster_aiter import families
from muster_aiter.families import Entry
from muster_aiter.tree import Kernel, kernels_in

#: Each family, by its CSV in a target's folder.
_FAMILIES = {
    "bf16gemm/bf16gemm_fp32bf16.csv": families.bf16gemm,
    "f4gemm/f4gemm_bf16_per1x32Fp4.csv": families.f4gemm,
    "fp8gemm_blockscale/fp8gemm_bf16_blockscale.csv": families.fp8gemm_blockscale,
    "i8gemm/i8gemm_bf16_perTokenI8.csv": families.i8gemm,
}
#: It is in no CSV.
_FLATMM = "flatmm_uk_gfx9_f16f8_128x256x128_1x4x1_16x16x32"


def entries(hsa: Path) -> list[Entry]:
    found = list(_entries(hsa))
    if not found:
        raise muster.MusterError(f"{hsa} lists no dense GEMM in any of {', '.join(_FAMILIES)}")
    return found


def _entries(hsa: Path) -> Iterator[Entry]:
    for name, family in _FAMILIES.items():
        for table in sorted(hsa.glob(f"gfx*/{name}")):
            for kernel in kernels_in(table):
                yield from family(kernel)
    for module in sorted(hsa.glob(f"gfx*/{_FLATMM}.co")):
        yield from families.flatmm(Kernel(module.parent.name, module, _FLATMM, tile_m=128, tile_n=256))


def print_pack(hsa: Path) -> None:
    """Print the pack, with an instance on each line, and name on stderr the GEMMs that it lacks."""
    found = entries(hsa)
    print('{"muster": 1, "name": "aiter", "instances": [', ",\n".join(map(json.dumps, found)), "]}", sep="\n")
    described = {Path(entry["launch"][0]["module"]) for entry in found}
    for module in sorted({*hsa.glob("gfx*/*gemm*/*.co"), *hsa.glob("gfx*/gemm*.co")} - described):
        print(f"left out, as no known CSV lists it: {module.relative_to(hsa)}", file=sys.stderr)
