"""The periodic probe's core: the small problem that a large one repeats, and takes its reference from."""

import math
from functools import cache

from msgspec.structs import replace

from muster.model.computation import Computation
from muster.model.tensors import split_axis
from muster_sweep.cases.case import Case

#: These are primes, and none divides 2^8 − 1, 2^16 − 1 or 2^32 − 1. So an index that is off by some tiles, or
#: that wraps, meets other values.
_PERIODS = {"m": 37, "n": 41, "k": 43, "batch": 7}
#: Blocks of this size and more repeat after only a few, so that the core stays small.
_LARGE_BLOCK, _LARGE_BLOCKS = 8, 7


@cache
def periods_of(computation: Computation) -> dict[str, int]:
    """The sizes along which values repeat. A sum does not, nor does an axis that stacks matrices.

    Nothing repeats with groups, indices or several outputs, and columns do not if a gate pairs distant ones.
    """
    if computation.groups or computation.formulas[1:] or computation.reduction.is_index:
        return {}
    stacking = {axis for tensor in computation.tensors for axis in tensor.axes[:-2]}
    stacking |= {"n"} if computation.gate == "halves" else set()
    names = (*computation.operation.output, "batch")
    return {name: _period(computation, name) for name in names if name not in stacking}


def _period(computation: Computation, axis: str) -> int:
    """Scales repeat only after whole blocks."""
    block = math.lcm(*blocks_along(computation, axis))
    return block * (_PERIODS[axis] if block < _LARGE_BLOCK else _LARGE_BLOCKS)


def blocks_along(computation: Computation, axis: str) -> list[int]:
    """The sizes of the quantised factors' blocks along an axis, but for those that span all of it."""
    return [
        size
        for factor in computation.factors
        if factor.quantization
        for own, size in zip(factor.axes[-2:], factor.quantization.block_sizes, strict=True)
        if split_axis(own)[0] == axis and size
    ]


def core_of(computation: Computation, case: Case) -> Case | None:
    """None if the case does not repeat a smaller one."""
    if not case.is_periodic or case.is_empty or case.padding.startswith("huge"):
        return None
    periods = {name: period for name, period in periods_of(computation).items() if case.size(name) > period}
    return replace(case, **periods, padding="none") if periods else None
