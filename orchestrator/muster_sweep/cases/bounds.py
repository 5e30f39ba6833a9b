"""The numbers behind each element's bound. docs/checking.md derives them."""

import math

from msgspec import Struct

from muster.model.dtypes import Format
from muster_sweep.cases import probes
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.probes import Inputs

#: The float64 reference's own rounding error, for one operation and for one function.
REFERENCE_STEP = 2.0**-52
REFERENCE_FUNCTION_ERROR = 2.0**-46
#: A division may be an approximate reciprocal and a product, so it counts as this many roundings.
DIVISION_STEPS = 4
#: Casts of floats beyond this to integers differ between processors.
LARGEST_CAST = 2.0**31 - 1
#: Beyond this, exp comes close to overflowing float64.
LARGEST_EXP_ARGUMENT = 700.0
#: Roundings in a sum beyond one for each product and slice: of the product, and of conversions.
_EXTRA_ROUNDINGS = 4
#: The product of two numbers this short is exact in float64, so exactness can be tested there.
_TESTABLE_BITS = 25


class Bound(Struct, frozen=True):
    """acc lies within `relative` · Σ|a||b| + `floor` of the true sum. The rest describes the epilogue."""

    relative: float
    floor: float
    #: An element is not judged if Σ|a||b| passes this, since some order of summation would overflow.
    sum_max: float
    #: Likewise for any value in the epilogue.
    value_max: float
    #: A d may join the sum, and then shares its error.
    d_relative: float
    #: One operation's error is at most `step` · magnitude + `tiny`.
    step: float
    tiny: float
    least_normal: float
    function_error: float
    #: A result with no more fraction bits than this is exact, if `is_exact` and its operands are.
    exact_bits: int
    is_exact: bool
    is_integer: bool
    may_flush: bool
    may_truncate: bool
    saturates: bool


def _underflow(number: Format, bits: int, may_flush: bool) -> float:
    return 0.0 if number.is_integer else math.ldexp(1, number.min_exponent - (0 if may_flush else bits))


def _sums_are_exact(contract: DataContract, case: Case, inputs: Inputs) -> bool:
    """Whether alpha·sum + beta·d is a whole number of units, within the limit, at every step."""
    if not inputs.is_integral:
        return False
    total, exponent = float(inputs.terms), 0
    for factor in contract.computation.factors:
        if fill := inputs.fills.get(factor.name):
            if (fill.low + fill.mask) > factor.dtype.number.exact_limit:
                return False
            total *= (fill.low + fill.mask) * factor.dtype.parts
            exponent += fill.exponent
    alpha, beta = probes.scalar_units(contract, case)
    joining = (
        sum(probes.D_AMPLITUDE * d.dtype.parts for d in contract.computation.epilogue_inputs) * 2.0**-exponent
    )
    return total * max(alpha, 1) + joining * beta <= probes.sum_limit(contract)


def bound_of(contract: DataContract, case: Case, inputs: Inputs) -> Bound:
    computation, numerics = contract.computation, contract.numerics
    # Only the deep level's own probe holds a kernel to subnormal numbers.
    may_flush = numerics.flush or not case.probe.startswith("subnormal")
    bits, is_exact = probes.sum_bits(contract), _sums_are_exact(contract, case, inputs)
    relative = floor = 0.0
    if bits is not None and not is_exact:
        roundings = inputs.terms * computation.acc.parts + case.split_k + _EXTRA_ROUNDINGS
        relative = math.expm1(min(roundings * (2.0**-bits + REFERENCE_STEP), 50))
        narrowest = (computation.acc.number, numerics.partial.number)
        floor = roundings * max(_underflow(number, bits, may_flush) for number in narrowest)
        floor /= min(abs(case.alpha), 1) or 1
    d_relative = relative
    for factor in computation.factors:
        if factor.dtype.number.has_unused_bits and not is_exact:
            relative += (1 + relative) * 2.0**-factor.dtype.number.precision
    epilogue, partial = numerics.epilogue_dtype.number, numerics.partial.number
    return Bound(
        relative=relative,
        floor=floor,
        sum_max=probes.sum_max(contract) / (1 if bits is None else max(abs(case.alpha), 1)),
        value_max=epilogue.max if partial.is_integer else min(epilogue.max, partial.max),
        d_relative=d_relative,
        step=2.0**-epilogue.precision + REFERENCE_STEP,
        tiny=_underflow(epilogue, epilogue.precision, may_flush),
        least_normal=math.ldexp(1, epilogue.min_exponent),
        function_error=numerics.function_error + REFERENCE_FUNCTION_ERROR,
        exact_bits=min(epilogue.precision, _TESTABLE_BITS),
        is_exact=is_exact,
        is_integer=epilogue.is_integer,
        may_flush=may_flush,
        may_truncate=numerics.rounding == "toward_zero",
        saturates=numerics.overflow == "saturate",
    )
