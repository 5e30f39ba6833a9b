"""What the exact probes do for a mean or a norm, in which a term counts the less the more there are."""

import math
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from muster.model.dtypes import DType
from muster.model.outputs import Reduction
from muster_sweep.cases import epilogue_traits, precision, scaling, small_numbers
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.fills import Fill, Inputs
from muster_sweep.cases.windows import window_of

#: From the first number of terms, a divisor that is off by one shows only if none cancel. From the second,
#: an f32 sum may be further off than that.
_LONG, _TOO_LONG = 256, 1 << 13
#: An i8 output still holds a mean of this.
_WHOLE = 127
#: A whole result of this many terms gets values that rise in so many steps, to at most the last number.
_RISING, _STEPS, _HIGHEST = 32, 4, 1 << 16

Probe = Callable[[DataContract, Case, str], Inputs]


def magnified(
    contract: DataContract, fills: dict[str, Fill], typical: float, depth: int, terms: int
) -> dict[str, Fill]:
    """Values whose loss no function, d or rounding of a mean hides. `terms` of the `depth` are not zero."""
    computation, number = contract.computation, contract.computation.factors[0].dtype.number
    shown = 2 * depth * window_of(contract).step
    if epilogue_traits.flattens(computation.epilogue):  # Bring the mean to where it bends.
        gain = max(3 * depth / typical / (math.sqrt(terms) if number.is_signed else terms), shown / 2)
        if gain < 1:
            return scaling.scaled_down(contract, fills, math.ceil(-math.log2(gain)))
    elif len(computation.epilogue_inputs) > len(precision.scales_of(contract)):
        gain = max(depth, shown)
    else:
        gain = max(depth / 16 if precision.sum_max(contract) <= DType.f16.number.max else 1, shown)
    return enlarged(contract, fills, gain, terms)


def enlarged(contract: DataContract, fills: dict[str, Fill], gain: float, terms: int) -> dict[str, Fill]:
    """The values times up to `gain`, as far as nothing overflows."""
    (factor,) = contract.computation.factors
    number, fill, most = factor.dtype.number, fills[factor.name], _largest(contract, terms)
    if number.has_range:
        exponent = max(int(min(most / 4 / fill.largest, gain)).bit_length() - 1, 0)
        return fills | {factor.name: replace(fill, exponent=exponent)}
    low = 1 << max(int(min(most + 1, gain * fill.largest)).bit_length() - 2, 0)
    if number.is_integer and 2 * low > fill.largest:  # Equal values would all round alike.
        return fills | {factor.name: replace(fill, low=low, mask=low - 1)}
    return fills


def _largest(contract: DataContract, terms: int) -> float:
    """The largest value that overflows neither its dtypes nor the sum."""
    sum_max, (factor,) = precision.sum_max(contract), contract.computation.factors
    if precision.scales_of(contract):  # A kernel may apply those before it divides.
        sum_max = min(sum_max, *(own.max for own in precision.finished_formats(contract)))
    share = sum_max / terms
    share = math.sqrt(share) / 2 if contract.computation.reduction is Reduction.norm2 else share
    most = min(share, *(own.max for own in precision.factor_formats(contract, factor)))
    return most / small_numbers.scale_gain(contract)


def with_passes(probe: Probe, contract: DataContract, case: Case, name: str) -> Inputs:
    """A long mean or norm gets further passes without signs."""
    inputs = probe(contract, case, name)
    if contract.computation.reduction not in (Reduction.mean, Reduction.norm2):
        return inputs
    more = [*filter(None, (_level(contract, case, inputs), *_rising(contract, case, inputs)))]
    chosen = more[case.part - inputs.parts] if 0 <= case.part - inputs.parts < len(more) else inputs
    return replace(chosen, parts=inputs.parts + len(more))


def _level(contract: DataContract, case: Case, inputs: Inputs) -> Inputs | None:
    """A mean's bound grows with the terms' magnitudes, so a wrong divisor shows best where none cancel.

    An integer sum's mean may be rounded either way, so its values are all equal, and the mean is whole.
    """
    computation, (factor,) = contract.computation, contract.computation.factors
    fill, terms, is_integer = inputs.fills[factor.name], inputs.terms, precision.sum_bits(contract) is None
    assert fill
    is_long = case.k >= _LONG and (case.k < _TOO_LONG or is_integer)
    if not is_long or computation.reduction is not Reduction.mean:
        return None
    if is_integer:
        most = 1 if epilogue_traits.flattens(computation.epilogue) else _WHOLE
        fill, terms = Fill(max(int(min(_largest(contract, case.k), most)), 1), 0), case.k
    return replace(inputs, fills=inputs.fills | {factor.name: replace(fill, is_signed=False)}, terms=terms)


def _rising(contract: DataContract, case: Case, inputs: Inputs) -> Iterator[Inputs]:
    """Rounded to a whole number, the mean of a part of some random values is mostly the mean of them all.

    Each row or column has its own scale, since the epilogue may make the mean larger or smaller. If it hides
    small ones, as a clamp at a zero point does, a second pass starts from three quarters of the top.
    """
    computation, (factor,) = contract.computation, contract.computation.factors
    window = window_of(contract)
    if case.k * min(window.step, 1) < _RISING:
        return
    shown = min(window.reach, computation.output.dtype.number.max * max(window.step, 1)) * max(case.m, case.n)
    shown /= math.sqrt(case.k) if computation.reduction is Reduction.norm2 else 1
    highest = int(min(_largest(contract, case.k) + 1, shown + 1, _HIGHEST))
    for low in (0, 3 * _STEPS)[: 1 + (window.step > 2 and highest >= 4 * _STEPS)]:
        fill = Fill(low, 1, spread=(highest // (low + _STEPS)).bit_length(), by_row=case.m > case.n)
        fill = replace(fill, is_signed=False, precision=factor.dtype.number.precision)
        fill = replace(fill, lift=1, depth=case.k, steps=_STEPS)
        yield Inputs(inputs.fills | {factor.name: fill}, case.k, False)
