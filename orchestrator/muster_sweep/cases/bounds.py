"""The numbers behind each element's bound. docs/checking.md derives them."""

import math
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from muster.model.dtypes import DType, Format
from muster.model.outputs import Reduction
from muster.model.tensors import Tensor
from muster_sweep.cases import exact_probes, masked_probes, precision, small_numbers
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.dequantized import addends, dequantized
from muster_sweep.cases.fills import Fill, Inputs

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
    #: `sum_dtype`, or the division of an integer sum, adds this share of |acc| to that. An element is not
    #: judged if |acc| passes that dtype's maximum.
    finished_step: float
    finished_max: float
    #: Nor is it judged if any value in the epilogue passes this.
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
    #: Whether an element whose sum is not finite must not be finite. Otherwise it is not judged.
    keeps_non_finite: bool
    #: Whether a mask's infinities are followed to the outputs, and whether they may have become NaN by then.
    is_masked: bool
    may_give_nan: bool
    #: Whether sums are integers, so that a mean or a norm may be rounded to one.
    has_whole_sums: bool
    #: In a statistic, an addition's error is at most `statistic_step` · magnitude + `statistic_tiny`. There
    #: are `statistic_extra` beyond one for each value. Whole multiples of one unit add up exactly to
    #: `statistic_limit` units, and the statistic is not judged past `statistic_max`.
    statistic_step: float
    statistic_tiny: float
    statistic_extra: float
    statistic_limit: float
    statistic_max: float


def _underflow(number: Format, bits: int, may_flush: bool) -> float:
    return 0.0 if number.is_integer else math.ldexp(1, number.min_exponent - (0 if may_flush else bits))


def _sums_are_exact(contract: DataContract, case: Case, inputs: Inputs) -> bool:
    """Whether alpha·sum + beta·d is a whole number of units, within the limit, at every step."""
    if not inputs.is_integral or precision.rounds_any_sum(contract):
        return False
    total, exponent = inputs.terms * small_numbers.term_units(contract, inputs.fills), 0
    held = min(small_numbers.operand_limit(contract), contract.computation.acc.number.exact_limit)
    for factor in contract.computation.factors:
        values = small_numbers.multiplied(contract, inputs.fills, factor)
        if values.significand > held:
            return False
        total *= factor.dtype.parts
        exponent += values.exponent
    alpha, beta = precision.scalar_units(contract, case.alpha, case.beta)
    scales = precision.scales_of(contract)
    ds = {d: inputs.fills[d.name] for d in contract.computation.epilogue_inputs if d not in scales}
    added = sum(d.dtype.parts * 2.0 ** (fill.exponent if fill else 0) for d, fill in ds.items())
    finest = min([exponent, *(max(fill.exponent, 0) for fill in ds.values() if fill)])
    total, exponent = total * 2.0 ** (exponent - finest), finest
    joining = small_numbers.D_AMPLITUDE * added * 2.0**-exponent
    largest = (total * max(alpha, 1) + joining * beta) * small_numbers.scale_gain(contract)
    return largest <= precision.sum_limit(contract)


@lru_cache(maxsize=4096)
def _operand_error(contract: DataContract) -> float:
    """The relative error that a product gets from the rounding of its factors."""
    computation, factors, growth = contract.computation, contract.computation.factors, 1.0
    for tensor in (own for factor in factors for own in (factor, *computation.parts_of(factor).values())):
        number = tensor.dtype.number
        growth *= 1 + number.has_unused_bits * 2.0**-number.precision
    if dtype := contract.numerics.operand_dtype:
        narrowed = sum(_roundings(contract, factor, dtype.number) for factor in factors)
        growth *= (1 + 2.0**-dtype.number.precision) ** (narrowed + len(precision.scales_of(contract)))
    return growth ** (2 if computation.reduction is Reduction.norm2 else 1) - 1


def _extreme_error(contract: DataContract, bits: int) -> tuple[float, float]:
    """The relative and absolute error of a value that is only compared, in the dtype of the sums."""
    number, formats = contract.computation.factors[0].dtype.number, precision.sum_formats(contract)
    is_held = number.precision <= bits and (
        number.is_integer or all(own.min_exponent <= number.min_exponent for own in formats)
    )
    return (0.0, 0.0) if is_held else (2.0**-bits, max(_underflow(own, bits, True) for own in formats))


def _roundings(contract: DataContract, factor: Tensor, number: Format) -> int:
    """How often a value that is dequantised in a format rounds: in conversions, and in each step."""
    tensors = (factor, *contract.computation.parts_of(factor).values())
    steps = addends(factor) - 1 + ("scale" in contract.computation.parts_of(factor))
    return sum(tensor.dtype.number.precision > number.precision for tensor in tensors) + steps


def _early_scaling(contract: DataContract, inputs: Inputs) -> tuple[float, float]:
    """How much an underflow's error, and a sum, can grow in a kernel that applies its scales early.

    Scales that are spread over a range count for nothing, since their probe keeps clear of both ends.
    """
    computation = contract.computation
    scales = [fill for d in precision.scales_of(contract) if (fill := inputs.fills[d.name])]
    if not scales and not computation.is_quantized:
        return 1.0, 1.0
    factors = [dequantized(computation, inputs.fills, factor) for factor in computation.factors]
    unscaled = [max(factor.unscaled, 1.0) for factor in factors if not factor.stored.spread]
    # Two block scales may be multiplied with each other before either meets a stored number.
    later = math.prod(unscaled) if computation.is_quantized else max(unscaled, default=1.0)
    sum_gain = math.prod(fill.largest for fill in scales if not fill.spread)
    for scale in (factor.scale for factor in factors if not factor.scale.spread):
        # A sum that has not been scaled yet is larger by as much as the scale is small.
        later, sum_gain = later * max(scale.largest, 1), sum_gain / min(scale.least, 1)
    return later * 8.0 ** len(scales), sum_gain


def bound_of(contract: DataContract, case: Case, inputs: Inputs) -> Bound:
    """It does not depend on the output's size, nor on which values are drawn, so many cases share one."""
    fills = tuple((name, fill and replace(fill, seed=0, phase=0)) for name, fill in inputs.fills.items())
    plain = Case(split_k=case.split_k, alpha=case.alpha, beta=case.beta, probe=case.probe)
    return _shared_bound(contract, plain, fills, inputs.terms, inputs.is_integral)


@lru_cache(maxsize=4096)
def _shared_bound(
    contract: DataContract,
    case: Case,
    fills: tuple[tuple[str, Fill | None], ...],
    terms: int,
    is_integral: bool,
) -> Bound:
    inputs = Inputs(dict(fills), terms, is_integral)
    computation, numerics = contract.computation, contract.numerics
    # Only the deep level's own probe holds a kernel to subnormal numbers.
    may_flush = numerics.flush or not case.probe.startswith("subnormal")
    may_flush |= contract.atomics_flush and any(
        own.dtype.bits // own.dtype.parts == 32 for own in computation.outputs
    )
    bits, is_exact = precision.sum_bits(contract), _sums_are_exact(contract, case, inputs)
    underflow_gain, sum_gain = _early_scaling(contract, inputs)
    least_alpha, most_alpha = min(abs(case.alpha), 1) or 1, max(abs(case.alpha), 1)
    relative = floor = 0.0
    if bits is not None and not is_exact and not computation.reduction.adds:
        relative, floor = _extreme_error(contract, bits)
    elif bits is not None and not is_exact:
        terms = inputs.terms * computation.acc.parts * math.prod(map(addends, computation.factors))
        quantized = (factor for factor in computation.factors if factor.quantization)
        roundings = (
            terms + case.split_k + _EXTRA_ROUNDINGS + DIVISION_STEPS * precision.rounds_any_sum(contract)
        )
        roundings += sum(_roundings(contract, factor, computation.acc.number) for factor in quantized)
        relative = math.expm1(min(roundings * (2.0**-bits + REFERENCE_STEP), 50))
        flushes = may_flush or contract.atomics_flush
        floor = roundings * max(
            _underflow(number, bits, flushes) for number in precision.sum_formats(contract)
        )
        floor *= underflow_gain / least_alpha
    d_relative = relative
    if not is_exact:
        relative += (1 + relative) * _operand_error(contract)
    epilogue, partial = numerics.epilogue_dtype.number, numerics.partial.number
    sum_max = precision.sum_max(contract) / (1 if bits is None else most_alpha * sum_gain)
    if sum_gain > 1 and not epilogue.is_integer:
        sum_max = min(sum_max, epilogue.max / sum_gain)
    if is_exact and small_numbers.subtracts_zero_first(contract):  # Σ|a||b| then overstates its narrow sums.
        sum_max = max(sum_max, DType.f32.number.max)
    finished_step, finished_max = 0.0, math.inf
    if numerics.sum_dtype:
        finished = numerics.sum_dtype.number
        finished_step = 2.0**-finished.precision / (2 if numerics.rounding == "nearest" else 1)
        # A sum of stored numbers may be rounded before it is scaled.
        finished_max = finished.max / most_alpha / (max(sum_gain, 1) if computation.is_quantized else 1)
        floor += _underflow(finished, finished.precision, may_flush) / least_alpha
        if precision.rounds_bias(contract):  # The range probes keep the ds within the other half.
            d_relative, finished_max = d_relative + (1 + d_relative) * finished_step, finished_max / 2
    if bits is None and computation.reduction is Reduction.mean and not epilogue.is_integer:
        finished_step += DIVISION_STEPS * 2.0**-epilogue.precision  # Even a whole mean may take a reciprocal.
    combining = [epilogue] if partial.is_integer else [epilogue, partial]
    masked = [computation.by_name[name] for name, fill in fills if fill and fill.non_finite.is_mask]
    return Bound(
        relative=relative,
        floor=floor,
        sum_max=sum_max,
        finished_step=finished_step,
        finished_max=finished_max,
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
        keeps_non_finite=exact_probes.keeps_non_finite(contract, case),
        is_masked=bool(masked),
        may_give_nan=any(masked_probes.may_give_nan(computation, tensor) for tensor in masked),
        has_whole_sums=bits is None,
        statistic_step=2.0 ** -min(number.precision for number in combining) + REFERENCE_STEP,
        statistic_tiny=max(_underflow(number, number.precision, True) for number in combining),
        statistic_extra=case.split_k + _EXTRA_ROUNDINGS + DIVISION_STEPS,
        statistic_limit=min(min(number.exact_limit for number in combining), 2**50) / 2,
        statistic_max=min(number.max for number in combining),
    )
