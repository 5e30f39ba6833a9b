"""The probes whose values use every bit of their dtypes. docs/checking.md gives the reasons behind them."""

import math

from msgspec.structs import replace

from muster import Layout
from muster.model.computation import Computation
from muster.model.dtypes import DType, Format, Specials
from muster.model.outputs import Reduction
from muster.model.tensors import Role, Tensor
from muster_sweep.cases import precision
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.dequantized import addends, dequantized, is_shifted
from muster_sweep.cases.exact_probes import may_be_thinned, stagger
from muster_sweep.cases.fills import Fill, Inputs, ordinary
from muster_sweep.cases.small_numbers import takes_sign

#: Powers of two that values stay below the top of the range in which they are computed. A kernel may add two
#: of them, or multiply one by a complex alpha, before anything makes them smaller.
_HEADROOM = 3
#: An `operand_dtype` with this exponent holds any difference of two bytes, times an ordinary scale.
_ROOMY_EXPONENT = 10
_INTEGER_SCALE_BITS = 3
#: The fraction bits in which values that nearly tie differ.
_NEAR_TIES = 0x3FF

#: The least and the greatest exponent.
Exponents = tuple[int, int]


def real(contract: DataContract, case: Case, _: str) -> Inputs | None:
    depth = case.size(contract.computation.operation.summed)
    fills = _ordinary_fills(contract, depth, case.split_k)
    return Inputs(_normalized(contract, fills), depth, False) if fills else None


def single(contract: DataContract, case: Case, _: str) -> Inputs | None:
    """Real values with one product in each sum. The bound is then tight at any k that `requires` asks for."""
    summed, fills = contract.computation.operation.summed, _ordinary_fills(contract, 1, case.split_k)
    sparse = next((factor for factor in may_be_thinned(contract.computation) if summed in factor.axes), None)
    if not fills or not sparse:
        return None
    weights = stagger(sparse, summed, case)[0]
    fills[sparse.name] = replace(fills[sparse.name], period=case.size(summed), **weights)
    return Inputs(_normalized(contract, fills), 1, False)


def ends(contract: DataContract, case: Case, _: str) -> Inputs | None:
    """What random values seldom or never hold. Its parts put integers and e8m0 scales at their ends."""
    computation, inputs = contract.computation, real(contract, case, "")
    if inputs is None:
        return None
    fills, parts = dict(inputs.fills), 1
    for factor in computation.factors:
        number, own, stored = factor.dtype.number, computation.parts_of(factor), fills[factor.name]
        assert stored
        is_high = bool(case.part // parts % 2)
        if number.is_integer and factor.quantization:
            parts *= 2
            fills[factor.name] = _at_end(stored, is_high)
            if (zero := own.get("zero")) and zero.dtype.number.is_integer and (fill := fills[zero.name]):
                fills[zero.name] = _at_end(fill, not is_high)
        elif number.is_integer and computation.is_quantized:  # Its sums correct for the other's zero points.
            parts *= 2
            largest = {"low": stored.low + stored.mask - 1, "mask": 1}
            fills[factor.name] = replace(stored, **largest, is_signed=False, is_negative=not is_high)
        elif not number.is_integer and number.specials is not Specials.fnuz:
            fills[factor.name] = replace(stored, has_negative_zeros=True)
            if has_index(computation) and number.has_range:  # Only near ties show what a comparison drops.
                close = {"mask": stored.mask & _NEAR_TIES, "jitter": 0, "is_signed": False}
                fills[factor.name] = replace(stored, **close, has_negative_zeros=True)
        if (scale := own.get("scale")) and (fill := fills[scale.name]):
            if "offset" in own and scale.dtype.number.precision:  # A block of equal values has the scale 0.
                fills[scale.name] = replace(fill, period=2, row_weight=1, column_weight=1, phase=case.part)
            elif scale.dtype.bits == 8 and _takes_subnormal_scales(contract, scale):
                fills[scale.name] = replace(_subnormals(scale.dtype.number), is_signed=False)
    least = (_with_least_scale(contract, inputs, factor) for factor in computation.factors)
    chosen = [*[fills] * parts, *filter(None, least)]
    return replace(inputs, fills=chosen[case.part % len(chosen)], parts=len(chosen))


def _with_least_scale(
    contract: DataContract, inputs: Inputs, factor: Tensor
) -> dict[str, Fill | None] | None:
    """An e8m0 scale of the byte 0, which is 2^-127. The other factor is made so large that products show."""
    computation, fills = contract.computation, dict(inputs.fills)
    if not (scale := computation.parts_of(factor).get("scale")) or scale.dtype is not DType.e8m0:
        return None
    formats = precision.working_formats(contract)
    largest = inputs.terms * math.prod(
        dequantized(computation, fills, f).largest for f in computation.factors
    )
    largest *= math.prod(fill.largest for d in precision.scales_of(contract) if (fill := fills[d.name]))
    fills[scale.name] = Fill(1, 0, scale.dtype.number.min_exponent - 1, is_signed=False)
    for other in (other for other in computation.factors if other is not factor):
        lifted = computation.parts_of(other).get("scale", other)
        top = min(number.max_exponent for number in (*formats, lifted.dtype.number))
        lift = max(top - 2 * _HEADROOM - math.ceil(math.log2(largest)), 0)
        if lifted.dtype.number.has_range and (fill := fills[lifted.name]):
            fills[lifted.name] = replace(fill, exponent=fill.exponent + lift)
    return fills


def has_index(computation: Computation) -> bool:
    reductions = (computation.reduction, *(output.reduction for output in computation.outputs))
    return any(reduction and reduction.is_index for reduction in reductions)


def _at_end(fill: Fill, is_high: bool) -> Fill:
    """The two least, or the two greatest, of `_integers`."""
    return replace(fill, low=(fill.mask - 1) * is_high, mask=1)


def _subnormals(number: Format) -> Fill:
    return Fill(1, (1 << number.precision) - 1, number.min_exponent - number.precision)


def _takes_subnormal_scales(contract: DataContract, scale: Tensor) -> bool:
    """Whether its subnormal numbers, and their products, are normal in all that a kernel computes in."""
    number, numerics = scale.dtype.number, contract.numerics
    formats = precision.working_formats(contract)
    is_roomy = all(own.min_exponent < 4 * number.min_exponent for own in formats)
    return number.has_range and number.precision > 0 and is_roomy and not numerics.flush


def _ordinary_fills(contract: DataContract, terms: int, split_k: int) -> dict[str, Fill] | None:
    computation, bits = contract.computation, precision.sum_bits(contract)
    terms = terms if computation.reduction.adds else 1
    if bits is not None and terms * math.prod(map(addends, computation.factors)) + split_k > 2**bits / 4:
        return None  # The bound would let anything through.
    integer_bits = max((30 - terms.bit_length()) // len(computation.factors), 7)
    if narrowed := contract.numerics.operand_dtype:
        integer_bits = min(integer_bits, narrowed.number.max_exponent - _HEADROOM)
    fills = {
        factor.name: ordinary(factor.dtype.number, factor.dtype.number.fraction_bits, integer_bits)
        for factor in computation.factors
    }
    for d in computation.epilogue_inputs:
        fills[d.name] = ordinary(d.dtype.number, d.dtype.number.precision, 27)
    for factor in computation.factors:
        fills |= _quantized_fills(contract, factor, fills[factor.name], integer_bits)
    return fills


def _quantized_fills(
    contract: DataContract, factor: Tensor, stored: Fill, integer_bits: int
) -> dict[str, Fill]:
    """Stored integers and zero points take every value of their dtypes, 0 included."""
    if not factor.quantization:
        return {}

    narrowed = contract.numerics.operand_dtype
    bits = (
        integer_bits if narrowed and narrowed.number.max_exponent < _ROOMY_EXPONENT else max(integer_bits, 8)
    )
    if factor.dtype.number.is_integer:
        stored = _integers(factor.dtype.number, bits)
    fills = {factor.name: stored}
    for part, tensor in contract.computation.parts_of(factor).items():
        number = tensor.dtype.number
        fill = ordinary(number, number.precision, _INTEGER_SCALE_BITS)
        if part == "zero" and number.is_integer:
            fill = _integers(number, bits)
        elif part == "zero":
            fill = replace(fill, exponent=fill.exponent + min(_octaves(stored), number.max_exponent))
        elif part == "scale":
            fill = replace(fill, is_signed=takes_sign(tensor))
        fills[tensor.name] = replace(fill, alternates=True)
    return fills


def _integers(number: Format, bits: int) -> Fill:
    """Every value that so many bits can hold, equally often."""
    half = 1 << (min(number.width, bits) - 1)
    return Fill(0, 2 * half - 1, is_signed=False, centre=-half * number.is_signed)


def _octaves(fill: Fill) -> int:
    """By how many powers of two a fill's values pass the ordinary ones."""
    return max(math.ceil(math.log2(fill.largest)) - 1, 0)


def _normalized(contract: DataContract, fills: dict[str, Fill]) -> dict[str, Fill | None]:
    """Scales that bring large stored numbers down to ordinary values, as far as all stay normal numbers."""
    computation, result = contract.computation, dict[str, Fill | None](fills)
    least_sum = max(number.min_exponent for number in precision.sum_formats(contract))
    for factor in computation.factors:
        if (scale := computation.parts_of(factor).get("scale")) and scale.dtype.number.has_range:
            fill = fills[scale.name]
            room = min(-precision.least_exponent(contract, scale) - 6, (-least_sum - 12) // 2)
            shift = max(min(_octaves(fills[factor.name]), room), 0)
            result[scale.name] = replace(fill, exponent=fill.exponent - shift)
    return result


def over_range(contract: DataContract, case: Case, name: str) -> Inputs | None:
    """One factor over its dtype's range, and the ds over theirs along the other axis."""
    computation, depth = contract.computation, case.size(contract.computation.operation.summed)
    factor, fills = computation.by_name[name], _ordinary_fills(contract, depth, case.split_k)
    parts = computation.parts_of(factor)
    own = (None if is_shifted(factor) else factor, parts.get("scale"))
    if not fills or not (wide := [tensor for tensor in own if tensor and tensor.dtype.number.has_range]):
        return None
    by_row = factor is computation.factors[0]
    ds = [d for d in computation.epilogue_inputs if _can_spread(d, not by_row)]
    if precision.scales_of(contract) or computation.is_quantized:
        ranges = _shared_ranges(contract, fills, depth, wide, ds)
        if (offset := parts.get("offset")) and offset.dtype.number.has_range:
            ranges[offset.name] = _within(offset, ranges[wide[-1].name])
    else:
        ranges = {name: _make_room(contract, fills, depth, factor)}
        is_rounded, epilogue = precision.rounds_bias(contract), contract.numerics.epilogue_dtype.number
        formats = precision.finished_formats(contract) if is_rounded else [epilogue]
        ceiling = min(number.max_exponent for number in formats) - _HEADROOM
        for d in ds:
            ranges[d.name] = d.dtype.number.min_exponent, min(d.dtype.number.max_exponent, ceiling)
    for spreading, (bottom, top) in ranges.items():
        fill = fills[spreading]
        if computation.gate or computation.reduction is Reduction.norm2:  # Two such values are multiplied.
            top = min(
                top, max(int(math.log2(precision.sum_max(contract))) // 2 - depth.bit_length() - _HEADROOM, 0)
            )
        if top < computation.by_name[spreading].dtype.number.max_exponent:
            top -= fill.jitter  # At the dtype's own top, the jitter gives its largest value instead.
        fills[spreading] = replace(
            fill,
            exponent=bottom - (fill.low.bit_length() - 1),
            spread=max(top - bottom + 1, 1),
            by_row=by_row == (computation.by_name[spreading].role is not Role.epilogue_input),
        )
    return Inputs(dict(fills), depth, False)


def _within(tensor: Tensor, exponents: Exponents) -> Exponents:
    number = tensor.dtype.number
    return max(number.min_exponent, exponents[0]), min(number.max_exponent, exponents[1])


def _can_spread(d: Tensor, by_row: bool) -> bool:
    varies = not d.is_broadcast or d.layout is (Layout.per_row if by_row else Layout.per_col)
    return varies and d.dtype.number.has_range


def _own_range(contract: DataContract, factor: Tensor) -> Exponents:
    number, narrowed = factor.dtype.number, contract.numerics.operand_dtype
    top = number.max_exponent
    if narrowed and narrowed.number.max < number.max:
        top = min(top, narrowed.number.max_exponent - 1)  # A value above that may round up to infinity.
    return precision.least_exponent(contract, factor), top


def _make_room(contract: DataContract, fills: dict[str, Fill], terms: int, wide: Tensor) -> Exponents:
    """The wide factor's range. The other factor is made small enough that their sums do not overflow."""
    bottom, top = _own_range(contract, wide)
    top = min(top, min(number.max_exponent for number in precision.sum_formats(contract)) - _HEADROOM)
    room = math.log2(precision.sum_max(contract)) - math.log2(4 * terms)
    others = [factor for factor in contract.computation.factors if factor is not wide]
    for other in others:
        fill = fills[other.name]
        if other.dtype.number.has_range:
            needed = math.ceil(top + 1 + math.log2(fill.largest) - room)
            shift = max(min(needed, -3 - precision.least_exponent(contract, other)), 0)
            fills[other.name] = fill = replace(fill, exponent=fill.exponent - shift)
        room -= math.log2(fill.largest)
    return bottom, top if room >= top + 1 or not others else int(room) - 1


def _shared_ranges(
    contract: DataContract, fills: dict[str, Fill], terms: int, wide: list[Tensor], ds: list[Tensor]
) -> dict[str, Exponents]:
    """Ranges in which no product of some of the factors and scales overflows, or comes near to underflow."""
    scales = precision.scales_of(contract)
    formats = precision.working_formats(contract)
    floats = [number for number in formats if not number.is_integer]
    factors = [dequantized(contract.computation, fills, factor) for factor in contract.computation.factors]
    later = [fills[scale.name] for scale in scales]
    # The room is counted in powers of two beyond the ordinary values, whose exponents are -3 to 0.
    largest = terms * math.prod(f.largest for f in factors) * math.prod(fill.largest for fill in later)
    least = math.prod(
        fill.least for fill in (*(f.stored for f in factors), *(f.scale for f in factors), *later)
    )
    above = min(number.max_exponent for number in formats) - _HEADROOM - math.ceil(math.log2(largest))
    below = int(math.log2(least)) - max(number.min_exponent + number.precision for number in floats)
    own = {tensor.name: _own_range(contract, tensor) for tensor in wide}
    own |= {d.name: (d.dtype.number.min_exponent, d.dtype.number.max_exponent) for d in ds}
    sharing = sorted(
        [t.name for t in (*wide, *(d for d in ds if d in scales))], key=lambda name: own[name][1]
    )
    ranges = {}
    for index, name in enumerate(sharing):  # The narrowest come first, and leave what they cannot use.
        down = max(min(-3 - own[name][0], below // (len(sharing) - index)), 0)
        up = max(min(own[name][1], above // (len(sharing) - index)), 0)
        ranges[name], below, above = (-3 - down, up), below - down, above - up
    return {d.name: _within(d, ranges[wide[-1].name]) for d in ds} | ranges


def subnormal(contract: DataContract, case: Case, name: str) -> Inputs | None:
    """One part for a factor's stored numbers, and one for its scales."""
    computation, numerics, inputs = contract.computation, contract.numerics, real(contract, case, "")
    tiny, scales = computation.by_name[name], precision.scales_of(contract)
    groups = []
    is_rounded = numerics.operand_dtype or any(f.dtype.number.has_unused_bits for f in computation.factors)
    if tiny.dtype.number.has_range and not numerics.flush and not is_rounded:
        groups.append([tiny, *(d for d in computation.epilogue_inputs if d not in scales)])
    if (scale := computation.parts_of(tiny).get("scale")) and _takes_subnormal_scales(contract, scale):
        groups.append([scale])
    least = _with_least_scale(contract, inputs, tiny) if inputs and not numerics.flush else None
    parts = len(groups) + bool(least and not numerics.operand_dtype)
    if inputs is None or not parts:
        return None
    if least and case.part % parts == len(groups):
        return replace(inputs, fills=least, parts=parts)
    fills = dict(inputs.fills)
    for tensor in groups[case.part % parts]:
        if (number := tensor.dtype.number).has_range:
            fills[tensor.name] = replace(_subnormals(number), is_signed=tensor is not scale)
    return replace(inputs, fills=fills, parts=parts)
