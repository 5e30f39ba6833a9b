"""Which sums an output tells apart, after the epilogue has scaled, rounded and clamped them."""

import math
from functools import lru_cache

from msgspec import Struct

from muster.model import epilogues
from muster.model.outputs import Reduction
from muster_sweep.cases import precision
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.visibility import trace

#: The sums that are tried, with both signs.
_SUMS = [2.0**exponent for exponent in range(-30, 41)]
#: A result has levelled off if twice the sum changes it by less than this share.
_FLAT = 2.0**-8
#: A typical value of the exact probes, for a d that scales the sum and for a gate.
_TYPICAL = 2.0
#: Values in the epilogue stay this many times below its overflow.
_HEADROOM = 8


class Window(Struct, frozen=True):
    """A change in a sum shows from about `step`, and while the sum is below `reach`."""

    step: float
    reach: float


@lru_cache(maxsize=4096)
def window_of(contract: DataContract) -> Window:
    computation, step, reach = contract.computation, _SUMS[0], math.inf
    if computation.output.value:
        return Window(step, reach)
    scales = (d.name for d in precision.scales_of(contract))
    values: dict[str, complex] = dict.fromkeys(epilogues.variables(computation.epilogue), 0.0)
    values |= {"alpha": 1, "beta": 1} | dict.fromkeys(("acc0", *scales), _TYPICAL)
    sums = [sign * size for size in _SUMS for sign in (1, -1)]
    stored = {acc: _stored(contract, values | {"acc": acc, "acc1": acc}) for acc in sums}
    changes = {acc: abs(stored[acc] - stored[acc / 2]) for acc in sums[2:]}
    level = min(abs(stored[_SUMS[0]]), abs(stored[1]))  # A tail that only nears 0 is flat beside this.
    if rising := [abs(acc) for acc, by in changes.items() if by > _FLAT * max(abs(stored[acc]), level)]:
        step = next(abs(acc) for acc, by in changes.items() if by > 0)
        reach = rising[-1] if rising[-1] < _SUMS[-1] else math.inf
    if computation.reduction in (Reduction.mean, Reduction.norm2) and precision.sum_bits(contract) is None:
        step = max(step, 2)  # It may be rounded either way to an integer, before the epilogue.
    return Window(step, reach)


def _stored(contract: DataContract, values: dict[str, complex]) -> float:
    """NaN if it is not judged. Of a floating-point output's rounding, only underflow and overflow count."""
    computation, number = contract.computation, contract.computation.output.dtype.number
    try:
        steps = [value.real for value in trace(computation.epilogue, values)]
    except ZeroDivisionError:
        return math.nan
    most = min(contract.numerics.epilogue_dtype.number.max, contract.numerics.partial.number.max)
    if not max(map(abs, steps)) <= most / _HEADROOM:
        return math.nan
    result = steps[-1]
    if contract.numerics.overflow == "saturate" or not number.is_integer:
        result = min(max(result, number.min), number.max)
    if number.is_integer:
        return round(result, 0)
    return result if abs(result) >= 2.0**number.min_exponent else 0.0
