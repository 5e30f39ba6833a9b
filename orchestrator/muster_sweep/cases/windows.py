"""Which sums an output tells apart, after the epilogue has scaled, rounded and clamped them."""

import math
from functools import lru_cache

from msgspec import Struct

from muster.model.outputs import RESULT, Reduction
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
    """A change in a value shows from about `step`, and while the value is below `reach`."""

    step: float
    reach: float


@lru_cache(maxsize=4096)
def window_of(contract: DataContract, d: str = "") -> Window:
    """For the sum, or for a d that is added to it or to a function of it."""
    computation, step, reach = contract.computation, _SUMS[0], math.inf
    if computation.output.is_broadcast or computation.output.reduction:
        return Window(step, reach)
    scales = (own.name for own in precision.scales_of(contract))
    values: dict[str, complex] = {own.name: 0 for own in computation.epilogue_inputs}
    values |= {"alpha": 1, "beta": 1, "acc": 0, "acc1": _TYPICAL} | dict.fromkeys(("acc0", *scales), _TYPICAL)
    sums, names = [sign * size for size in _SUMS for sign in (1, -1)], [d] if d else ["acc", "acc1"]
    stored = {x: _stored(contract, values | dict.fromkeys(names, x)) for x in sums}
    changes = {x: abs(stored[x] - stored[x / 2]) for x in sums[2:]}
    level = min(abs(stored[_SUMS[0]]), abs(stored[1]))  # A tail that only nears 0 is flat beside this.
    if rising := [abs(x) for x, by in changes.items() if by > _FLAT * max(abs(stored[x]), level)]:
        step = next(abs(x) for x, by in changes.items() if by > 0)
        reach = rising[-1] if rising[-1] < _SUMS[-1] else math.inf
    is_whole = precision.sum_bits(contract) is None
    if is_whole and not d and computation.reduction in (Reduction.mean, Reduction.norm2):
        step = max(step, 2)  # It may be rounded either way to an integer, before the epilogue.
    return Window(step, reach)


def _stored(contract: DataContract, values: dict[str, complex]) -> float:
    """NaN if it is not judged. Of a floating-point output's rounding, only underflow and overflow count."""
    computation, number = contract.computation, contract.computation.output.dtype.number
    try:
        results = trace(computation.epilogue, values)
        if computation.output.value:
            results += trace(computation.output.value, values | {RESULT: results[-1].real})
    except ZeroDivisionError:
        return math.nan
    most = min(contract.numerics.epilogue_dtype.number.max, contract.numerics.partial.number.max)
    if not max(map(abs, results)) <= most / _HEADROOM:
        return math.nan
    result = results[-1].real
    if contract.numerics.overflow == "saturate" or not number.is_integer:
        result = min(max(result, number.min), number.max)
    if number.is_integer:
        return round(result, 0)
    return result if abs(result) >= 2.0**number.min_exponent else 0.0
