"""The exact probe with large whole numbers. docs/checking.md gives the reasons behind it."""

import math

from msgspec.structs import replace

from muster_sweep.cases import epilogue_traits, precision, scaling
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.dequantized import dequantized
from muster_sweep.cases.fills import Fill, Inputs
from muster_sweep.cases.small_numbers import (
    budget_of,
    product_units,
    shift_amplitude,
    small_fills,
    stored_limit,
    with_small_ds,
)
from muster_sweep.cases.windows import window_of

#: The range probes give sums beyond this, but not always much larger ones.
_FAR = 1 << 10


def heavy(contract: DataContract, case: Case, _: str) -> Inputs | None:
    """The largest positive whole numbers whose sums are exact. A narrower partial sum cannot hold them."""
    computation = contract.computation
    factors, depth = computation.factors, case.size(computation.operation.summed)
    fills = dict(small_fills(contract, amplitude := shift_amplitude(contract)))
    fills |= {s.name: replace(fills[s.name], is_signed=False) for s in precision.block_scales_of(contract)}
    gain = product_units(contract, fills) / amplitude ** len(factors)
    spare = int(budget_of(contract, case.alpha, case.beta) // depth / gain).bit_length() - 1
    if spare < 2 * len(factors):
        return None
    for index, factor in enumerate(sorted(factors, key=lambda factor: factor.dtype.number.precision)):
        bits = min(spare // (len(factors) - index), (stored_limit(contract, factor) + 1).bit_length() - 1)
        if bits < 1:
            return None
        low = 1 << (bits - 1)
        fills[factor.name] = replace(fills[factor.name], low=low, mask=low - 1, is_signed=False)
        spare -= bits
    largest = depth * math.prod(dequantized(computation, fills, factor).largest for factor in factors)
    formats = (computation.output.dtype.number, *precision.finished_formats(contract))
    room = min(number.max for number in formats) / 16
    passes = [scaling.scaled_down(contract, fills, math.ceil(math.log2(largest / room)))]
    passes += _past_clamp(contract, fills, largest, depth)
    return Inputs(with_small_ds(contract, passes[case.part % len(passes)]), depth, True, len(passes))


def _past_clamp(
    contract: DataContract, fills: dict[str, Fill], largest: float, terms: int
) -> list[dict[str, Fill]]:
    """Sums of either sign beyond where the epilogue or the output clamps them, if that is far off."""
    computation, reach = contract.computation, window_of(contract).reach
    clamps = contract.numerics.overflow == "saturate" or epilogue_traits.has_ceiling(computation.epilogue)
    if not clamps or not _FAR < reach < math.inf:
        return []
    shift = math.ceil(math.log2(8 * reach / largest))
    fills = scaling.scaled_up(contract, fills, shift, terms, computation.factors)
    signed = [f.name for f in computation.factors if f.dtype.number.is_signed or fills[f.name].centre]
    return [fills, *(fills | {name: replace(fills[name], is_negative=True)} for name in signed[:1])]
