"""Problems around the blocks of quantised factors, the factors of packings and the groups of sparsity."""

import itertools
from collections.abc import Iterator
from functools import cache
from operator import mul

from msgspec.structs import replace

from muster.model.computation import Computation
from muster.model.tensors import Tensor, split_axis
from muster_sweep.cases.bounded_probes import has_index
from muster_sweep.cases.candidate import Candidate
from muster_sweep.cases.periods import blocks_along

#: Of many boundaries along one axis, only the least and the few largest get cases of their own.
_MOST_PER_AXIS = 4
#: What the other sizes are, while one moves around a boundary.
_BESIDE = Candidate(9, 10, 11)


@cache
def boundaries_of(computation: Computation) -> dict[str, list[int]]:
    """For each of m, n and k, the sizes after which its elements get another scale or another place."""
    found = {axis: set(blocks_along(computation, axis)) for axis in computation.operation.sizes}
    for tensor in computation.inputs:
        for axis, size in _packed(computation, tensor):
            name, multiple = split_axis(axis)
            found.get(name, set()).add(max(size // multiple, 1))
        if tensor.sparsity:
            found[computation.operation.summed].add(tensor.sparsity.group)
    return {axis: sorted(sizes - {1}) for axis, sizes in found.items() if sizes - {1}}


def _packed(computation: Computation, tensor: Tensor) -> Iterator[tuple[str, int]]:
    """A packing of scales counts blocks, so its factors span so many blocks of their operand."""
    if not tensor.packing:
        return
    factor = computation.factor_of(tensor)
    blocks = factor.quantization.block_sizes if factor.quantization and factor is not tensor else (1, 1)
    sides = (tensor.packing.rows, tensor.packing.columns)
    for axis, block, factors in zip(factor.axes[-2:], blocks, sides, strict=True):
        for span in itertools.accumulate((size for _, size in reversed(factors) if size), mul):
            yield axis, max(span * block, 1)


def quick(computation: Computation) -> Iterator[Candidate]:
    if boundaries_of(computation):
        yield replace(_spanning(computation, 1, 3), probe="periodic")


def default(computation: Computation) -> Iterator[Candidate]:
    boundaries = boundaries_of(computation)
    for axis, sizes in boundaries.items():
        # The other sizes of the operands that have this axis must span blocks too, or an index could be lost.
        beside = replace(_BESIDE, k=2 * boundaries["k"][0] + 1) if "k" in boundaries else _BESIDE
        for size in dict.fromkeys((sizes[0], *sizes[1 - _MOST_PER_AXIS :])):
            # A block's half and its quarter are whole tiles, so a test for a ragged tile misses them.
            partial = (size + size // 2, 2 * size + size // 4)
            for own in (size - 1, size, size + 1, *partial, 2 * size, 3 * size - 1, 4 * size + size // 2 + 1):
                yield replace(beside, **{axis: own}, twice=own <= size + 1)
    if boundaries:
        yield replace(_spanning(computation, 2, 0), probe="periodic")
        yield replace(_spanning(computation, 1, 1), batch=2, split_k=2, probe="periodic", twice=True)
        yield replace(_spanning(computation, 2, -3), split_k=3, probe="periodic")
        yield replace(_spanning(computation, 1, 5), probe="real", scalars=(1, 1))
    if computation.is_quantized:
        yield from _precision(computation)
    if has_index(computation):  # The bound on a long sum would hide which of two close values is greater.
        yield Candidate(17, 19, 3, probe="ends", scalars=(1, 1))
    if any(f.quantization or f.sparsity or f.dtype.bits < 8 for f in computation.factors):
        yield from (Candidate(*sizes, probe="ends", scalars=(1, 1)) for sizes in ((9, 10, 33), (3, 3, 520)))


def _precision(computation: Computation) -> Iterator[Candidate]:
    """Each has several blocks along m or n, so that many scales are seen, and both ends of their range."""
    rows, columns = (max(47, 3 * max(blocks_along(computation, axis), default=1) + 1) for axis in "mn")
    depth = 2 * max(blocks_along(computation, "k"), default=1) + 1
    for k in dict.fromkeys((1, depth)):
        yield from (
            Candidate(m, n, k, probe="single", scalars=(1, 1)) for m, n in ((rows, 45), (47, columns))
        )
        yield Candidate(rows, 9, k, probe="range_a", scalars=(1, 1))
        yield Candidate(9, columns, k, probe="range_b", scalars=(1, 1))


def _spanning(computation: Computation, count: int, extra: int) -> Candidate:
    """Sizes that each hold their axis's largest boundary so many times, and some more."""
    boundaries = boundaries_of(computation)
    return replace(_BESIDE, **{axis: max(count * own[-1] + extra, 1) for axis, own in boundaries.items()})
