"""What the exact probes do for a mean, whose terms are divided by their number."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from muster.model.dtypes import DType
from muster.model.outputs import Reduction
from muster_sweep.cases import epilogue_traits, precision, small_numbers
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.fills import Fill, Inputs

#: From the first number of terms, a divisor that is off by one shows only if none cancel. From the second,
#: an f32 sum may be further off than that.
_LONG, _TOO_LONG = 256, 1 << 13
#: An i8 output still holds a mean of this.
_WHOLE = 127

Probe = Callable[[DataContract, Case, str], Inputs]


def magnified(
    contract: DataContract, fills: dict[str, Fill], typical: float, depth: int, terms: int
) -> dict[str, Fill]:
    """Values whose loss no function, d or flushed narrow sum hides. `terms` of the `depth` are not zero."""
    computation, (factor,) = contract.computation, contract.computation.factors
    number, fill = factor.dtype.number, fills[factor.name]
    if flattens := epilogue_traits.flattens(computation.epilogue):  # Bring the mean to where it bends.
        gain = 3 * depth / typical / (math.sqrt(terms) if number.is_signed else terms)
        if gain < 1:
            return small_numbers.scaled_down(contract, fills, math.ceil(-math.log2(gain)))
    elif len(computation.epilogue_inputs) > len(precision.scales_of(contract)):
        gain = depth
    else:
        gain = depth / 16 if precision.sum_max(contract) <= DType.f16.number.max else 1
    most = _largest(contract, terms)
    if factor.quantization:
        return fills
    if number.has_range:
        exponent = max(int(min(most / 4 / fill.largest, gain)).bit_length() - 1, 0)
        return fills | {factor.name: replace(fill, exponent=exponent)}
    low = 1 << max(int(min(most + 1, gain * fill.largest)).bit_length() - 2, 0)
    if flattens and number.is_integer and 2 * low > fill.largest:  # Equal values would all round alike.
        return fills | {factor.name: replace(fill, low=low, mask=low - 1)}
    return fills


def _largest(contract: DataContract, terms: int) -> float:
    """The largest value that overflows neither its dtypes nor the sum."""
    sum_max, (factor,) = precision.sum_max(contract), contract.computation.factors
    if precision.scales_of(contract):  # A kernel may apply those before it divides.
        sum_max = min(sum_max, *(own.max for own in precision.finished_formats(contract)))
    most = min(sum_max / terms, *(own.max for own in precision.factor_formats(contract, factor)))
    return most / small_numbers.scale_gain(contract)


def with_passes(probe: Probe, contract: DataContract, case: Case, name: str) -> Inputs:
    """A long mean gets a last pass without signs, since its bound grows with the terms' magnitudes.

    An integer sum's mean may be rounded either way, so its values are all equal, and the mean is whole.
    """
    inputs, computation = probe(contract, case, name), contract.computation
    factor = computation.factors[0]
    if computation.reduction is not Reduction.mean or factor.quantization or case.k < _LONG:
        return inputs
    fill, terms = inputs.fills[factor.name], inputs.terms
    assert fill
    if precision.sum_bits(contract) is None:
        most = 1 if epilogue_traits.flattens(computation.epilogue) else _WHOLE
        fill, terms = Fill(max(int(min(_largest(contract, case.k), most)), 1), 0), case.k
    elif case.k >= _TOO_LONG:
        return inputs
    if case.part == inputs.parts:
        fills = inputs.fills | {factor.name: replace(fill, is_signed=False)}
        inputs = replace(inputs, fills=fills, terms=terms)
    return replace(inputs, parts=inputs.parts + 1)
