"""Problems that look like production: aligned, packed, and of the sizes that dispatchers single out."""

import itertools
from collections.abc import Iterator

from muster_sweep.cases.candidate import Candidate

#: Decoding a few tokens of a language model, whose weights are aligned; then prefill, and large squares.
_DECODING = (
    *((m, 1024, 1024) for m in (1, 3, 8, 16, 31, 64)),
    *((m, 512, 512) for m in (32, 64)),
    *((1, 4096, 4096), (1, 4096, 1024), (1, 1024, 4096), (2, 8192, 1024), (8, 1024, 8192)),
    *((m, 4096, 4096) for m in (16, 33, 128)),
    (8, 14_336, 4096),
)
_PREFILL = (
    (512, 512, 64),
    (577, 512, 32),
    (256, 384, 128),
    (333, 256, 128),
    (1000, 200, 72),
    (1031, 1024, 1024),
)
#: A decoding batch is often rounded up to a multiple of 8, and each bucket has a kernel of its own.
_BUCKETS = (8, 24, 32, 40, 48, 56, 64, 96)
#: Widths of real models that are no powers of two, for one long size beside two that are tiny.
_WIDTHS = (2560, 5120, 11_008, 28_672)
#: A dispatcher's paths may differ in precision, too.
_FOR_PRECISION = (
    (128, 128, 64),
    (1, 1024, 1024),
    (8, 1024, 256),
    (512, 512, 32),
    (1031, 256, 256),
    (16, 64, 4096),
)


def workloads() -> Iterator[Candidate]:
    """A fast path may also want packed operands, well-aligned pointers, and beta = 0 or not."""
    for size in (2**power for power in range(1, 12)):
        yield Candidate(size, size, size, probe="periodic", padding="none", place="start", scalars=(1, 0))
        if size <= 128:
            yield Candidate(size, size, size, probe="periodic", twice=True)
            yield Candidate(size, size, 2 * size, batch=2, split_k=2, probe="periodic", padding="none")
    yield from (Candidate(size, size, size, probe="periodic") for size in (3, 33, 96, 131))
    for width in _WIDTHS:
        for sizes in ((1, 8, width), (4, 1, width), (width, 1, 8), (1, width, 8)):
            yield Candidate(*sizes, probe="periodic")
    for size in _BUCKETS:
        yield from (Candidate(m, n, 8, probe="periodic") for m, n in ((size, 1024), (1024, size)))
    for (m, n, k), probe in itertools.product(_FOR_PRECISION, ("periodic-real", "periodic-heavy")):
        yield Candidate(m, n, k, probe=probe, scalars=(1, 1), padding="none", place="end")
    for probe in ("range_a", "range_b", "nan_a", "nan_b"):
        yield Candidate(128, 128, 64, probe=probe, scalars=(1, 1), padding="none", poison="large")
        yield Candidate(1, 256, 128, probe=probe, scalars=(1, 1), padding="none", poison="large")
    for m, n, k in (*_DECODING, *_PREFILL):
        yield Candidate(m, n, k, probe="periodic", padding="none", place="end")
