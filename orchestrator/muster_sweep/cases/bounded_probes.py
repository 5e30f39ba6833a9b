"""The probes whose values use every bit of their dtypes. docs/checking.md gives the reasons behind them."""

import math

from msgspec.structs import replace

from muster import Layout
from muster.model.tensors import Tensor
from muster_sweep.cases import precision
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.fills import Fill, Inputs, ordinary

#: Powers of two that values stay below the top of the range in which they are computed. A kernel may add two
#: of them, or multiply one by a complex alpha, before anything makes them smaller.
_HEADROOM = 3

#: The least and the greatest exponent.
Exponents = tuple[int, int]


def real(contract: DataContract, case: Case, _: str) -> Inputs | None:
    computation, bits = contract.computation, precision.sum_bits(contract)
    depth = case.size(computation.operation.summed)
    if bits is not None and depth + case.split_k > 2**bits / 4:
        return None  # The bound would let anything through.
    integer_bits = max((30 - depth.bit_length()) // len(computation.factors), 7)
    if narrowed := contract.numerics.operand_dtype:
        integer_bits = min(integer_bits, narrowed.number.max_exponent - _HEADROOM)
    fills: dict[str, Fill | None] = {
        factor.name: ordinary(factor.dtype.number, factor.dtype.number.fraction_bits, integer_bits)
        for factor in computation.factors
    }
    for d in computation.epilogue_inputs:
        fills[d.name] = ordinary(d.dtype.number, d.dtype.number.precision, 27)
    return Inputs(fills, depth, False)


def over_range(contract: DataContract, case: Case, name: str) -> Inputs | None:
    """One factor over its dtype's range, and the ds over theirs along the other axis."""
    computation, inputs = contract.computation, real(contract, case, "")
    wide = computation.by_name[name]
    if inputs is None or wide.dtype.number.is_integer:
        return None
    fills = {name: fill for name, fill in inputs.fills.items() if fill}
    by_row = wide is computation.factors[0]
    ds = [d for d in computation.epilogue_inputs if _can_spread(d, not by_row)]
    if precision.scales_of(contract):
        ranges = _shared_ranges(contract, fills, inputs.terms, wide, ds)
    else:
        ranges = {name: _make_room(contract, fills, inputs.terms, wide)}
        ceiling = contract.numerics.epilogue_dtype.number.max_exponent - _HEADROOM
        for d in ds:
            ranges[d.name] = d.dtype.number.min_exponent, min(d.dtype.number.max_exponent, ceiling)
    for spreading, (bottom, top) in ranges.items():
        fill = fills[spreading]
        if top < computation.by_name[spreading].dtype.number.max_exponent:
            top -= fill.jitter  # At the dtype's own top, the jitter gives its largest value instead.
        fills[spreading] = replace(
            fill,
            exponent=bottom - (fill.low.bit_length() - 1),
            spread=max(top - bottom + 1, 1),
            by_row=by_row == (spreading == name),
        )
    return replace(inputs, fills=dict(fills))


def _can_spread(d: Tensor, by_row: bool) -> bool:
    varies = not d.is_broadcast or d.layout is (Layout.per_row if by_row else Layout.per_col)
    return varies and not d.dtype.number.is_integer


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
        if not other.dtype.number.is_integer:
            needed = math.ceil(top + 1 + math.log2(fill.largest) - room)
            shift = max(min(needed, -3 - precision.least_exponent(contract, other)), 0)
            fills[other.name] = fill = replace(fill, exponent=fill.exponent - shift)
        room -= math.log2(fill.largest)
    return bottom, top if room >= top + 1 or not others else int(room) - 1


def _shared_ranges(
    contract: DataContract, fills: dict[str, Fill], terms: int, wide: Tensor, ds: list[Tensor]
) -> dict[str, Exponents]:
    """Ranges in which no product of some of the factors and scales overflows, or comes near to underflow."""
    numerics, scales = contract.numerics, precision.scales_of(contract)
    formats = [*precision.sum_formats(contract), *precision.finished_formats(contract)]
    formats += [numerics.operand_dtype.number] if numerics.operand_dtype else []
    floats = [number for number in formats if not number.is_integer]
    multiplied = [fills[tensor.name] for tensor in (*contract.computation.factors, *scales)]
    # The room is counted in powers of two beyond the ordinary values, whose exponents are -3 to 0.
    largest = terms * math.prod(fill.largest for fill in multiplied)
    least = math.prod(fill.least for fill in multiplied)
    above = min(number.max_exponent for number in formats) - _HEADROOM - math.ceil(math.log2(largest))
    below = int(math.log2(least)) - max(number.min_exponent + number.precision for number in floats)
    own = {wide.name: _own_range(contract, wide)}
    own |= {d.name: (d.dtype.number.min_exponent, d.dtype.number.max_exponent) for d in ds}
    sharing = sorted([wide.name, *(d.name for d in ds if d in scales)], key=lambda name: own[name][1])
    ranges = {}
    for index, name in enumerate(sharing):  # The narrowest come first, and leave what they cannot use.
        down = max(min(-3 - own[name][0], below // (len(sharing) - index)), 0)
        up = max(min(own[name][1], above // (len(sharing) - index)), 0)
        ranges[name], below, above = (-3 - down, up), below - down, above - up
    bottom, top = ranges[wide.name]
    return {d.name: (max(own[d.name][0], bottom), min(own[d.name][1], top)) for d in ds} | ranges


def subnormal(contract: DataContract, case: Case, name: str) -> Inputs | None:
    computation, inputs = contract.computation, real(contract, case, "")
    tiny, scales = computation.by_name[name], precision.scales_of(contract)
    if inputs is None or contract.numerics.flush or tiny.dtype.number.is_integer:
        return None
    if contract.numerics.operand_dtype or any(f.dtype.number.has_unused_bits for f in computation.factors):
        return None
    fills = dict(inputs.fills)
    for tensor in (tiny, *(d for d in computation.epilogue_inputs if d not in scales)):
        if not (number := tensor.dtype.number).is_integer:
            fills[tensor.name] = Fill(1, (1 << number.precision) - 1, number.min_exponent - number.precision)
    return replace(inputs, fills=fills)
