"""Powers of two that move the exact probes' sums to where the output shows them."""

import math
from collections.abc import Iterable
from itertools import starmap

from msgspec.structs import replace

from muster.model.computation import Computation
from muster.model.tensors import Tensor
from muster_sweep.cases import precision
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.dequantized import dequantized
from muster_sweep.cases.fills import Fill
from muster_sweep.cases.small_numbers import has_fractions, multiplies_constant_zero, scale_gain
from muster_sweep.cases.windows import window_of

#: Floating-point sums stay this many times below overflow, which leaves room for alpha and the ds.
_SCALAR_ROOM = 8


def unit_of(computation: Computation, fills: dict[str, Fill]) -> int:
    """Every product is a whole multiple of 2 to this power."""
    return sum(dequantized(computation, fills, factor).exponent for factor in computation.factors)


def shortfall(contract: DataContract, fills: dict[str, Fill]) -> int:
    """By how many powers of two the least product is too small to show. Negative if it has some to spare."""
    return int(math.log2(window_of(contract).step)) - unit_of(contract.computation, fills)


def has_only_whole_values(computation: Computation) -> bool:
    return not any(_moved(computation, factor) for factor in computation.factors)


def scaled_down(contract: DataContract, fills: dict[str, Fill], shift: int) -> dict[str, Fill]:
    """Divide the products by up to 2^shift, as far as everything stays a normal number."""
    least = max(number.min_exponent for number in precision.sum_formats(contract))
    shift = min(
        shift, sum(fills[scale.name].exponent for scale in precision.block_scales_of(contract)) - least - 2
    )
    computation, result = contract.computation, dict(fills)
    for factor in computation.factors:
        moved = _moved(computation, factor)
        room = (
            fills[own.name].exponent
            + fills[own.name].low.bit_length()
            - 1
            - precision.least_exponent(contract, own)
            for own in moved
        )
        taken = max(min(shift, min(room, default=0)), 0)
        result |= _times(fills, moved, -taken)
        shift -= taken
    return result


def scaled_up(
    contract: DataContract, fills: dict[str, Fill], shift: int, terms: int, factors: Iterable[Tensor]
) -> dict[str, Fill]:
    """Multiply some factors by up to 2^shift in all, as far as neither they nor a sum overflow."""
    computation = contract.computation
    for factor in factors:
        parts = (own for part, own in computation.parts_of(factor).items() if part != "scale")
        moved = _moved(computation, factor) or [factor, *parts]
        while shift > 0 and fits(contract, doubled := fills | _times(fills, moved, 1), terms):
            fills, shift = doubled, shift - 1
    return fills


def fits(contract: DataContract, fills: dict[str, Fill], terms: int) -> bool:
    """Whether enlarged values are within their dtypes, and their sums as exact as those of small ones."""
    computation = contract.computation
    # A constant zero point must be a multiple of the unit, where it may be a term of a floating-point sum.
    if precision.sum_bits(contract) is not None and not multiplies_constant_zero(contract):
        zeros = {own.name: own.quantization.constant_zero for own in computation.factors if own.quantization}
        if any(zero % 2 ** max(fills[name].exponent, 0) for name, zero in zeros.items()):
            return False
    enlarged = ((computation.by_name[name], fill) for name, fill in fills.items() if fill.exponent > 0)
    return all(starmap(is_held, enlarged)) and not _overflows(contract, fills, terms)


def is_held(tensor: Tensor, fill: Fill) -> bool:
    """Whether a tensor's dtype holds an enlarged fill's values, on both sides of any centre."""
    number, reach = tensor.dtype.number, fill.largest - abs(fill.centre)
    if not number.is_integer and fill.centre % 2**fill.exponent:
        return False
    return fill.centre + reach <= number.max and (not fill.centre or fill.centre - reach >= number.min)


def _overflows(contract: DataContract, fills: dict[str, Fill], terms: int) -> bool:
    computation, narrowed, gain = contract.computation, contract.numerics.operand_dtype, scale_gain(contract)
    largest = [dequantized(computation, fills, factor).largest for factor in computation.factors]
    formats = (*precision.sum_formats(contract), *precision.finished_formats(contract))
    most = min(number.max / (1 if number.is_integer else _SCALAR_ROOM) for number in formats)
    is_too_wide = narrowed is not None and gain * max(largest) > narrowed.number.max
    return is_too_wide or gain * terms * math.prod(largest) > most


def _moved(computation: Computation, factor: Tensor) -> list[Tensor]:
    """The tensors whose exponents can make a factor's values fractions."""
    parts = computation.parts_of(factor)
    if has_fractions(parts):
        return [parts[part] for part in parts.keys() - {"zero"}]
    return [] if factor.dtype.number.is_integer or factor.quantization else [factor]


def _times(fills: dict[str, Fill], tensors: list[Tensor], shift: int) -> dict[str, Fill]:
    return {own.name: replace(fills[own.name], exponent=fills[own.name].exponent + shift) for own in tensors}
