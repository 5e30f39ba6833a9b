"""What one block may use on each target."""

import re

#: On NVIDIA and AMD.
MAX_THREADS = 1024
#: On NVIDIA.
MAX_REGISTERS = 65536
#: Bytes of shared memory that every target gives a block.
MIN_SHARED = 48 * 1024

#: NVIDIA's are the largest carve-outs in cuda_occupancy.h, less the 1 KiB that is reserved from sm_80 on.
#: AMD's are LLVM's addressable local memory sizes.
_SHARED_KIB = {
    "[56].": 48,
    "7[02]": 96,
    "75": 64,
    "8[07]": 163,
    "8[689]|12[01]": 99,
    "90|10[013]|110": 227,
    "107": 327,
    "gfx950": 160,
    "gfx125[01]|gfx12-5-generic": 320,
    "gfx9[04].|gfx1[01]..|gfx120.": 64,
    "gfx(9|9-4|10-[13]|11|11-7|12)-generic": 64,
}


def max_shared(target: str) -> int | None:
    """Bytes of shared memory, static and dynamic together. None for a target that is not listed."""
    processor = re.sub(r"^sm_(\d+)[af]?$", r"\1", target.partition(":")[0])
    return next((kib * 1024 for names, kib in _SHARED_KIB.items() if re.fullmatch(names, processor)), None)
