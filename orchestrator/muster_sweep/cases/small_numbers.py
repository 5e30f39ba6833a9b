"""The small numbers of the exact probes, and how much of them a contract's dtypes hold exactly."""

import math
from collections.abc import Mapping
from functools import lru_cache

from msgspec.structs import replace

from muster.model.dtypes import DType
from muster.model.outputs import Reduction
from muster.model.tensors import Tensor
from muster_sweep.cases import precision
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.dequantized import Dequantized, dequantized, is_shifted
from muster_sweep.cases.fills import Fill
from muster_sweep.cases.windows import window_of

#: The ds are whole numbers up to this.
D_AMPLITUDE = 4
#: Zero points and offsets are whole numbers up to this, and so are the stored numbers beside them.
_SHIFT_AMPLITUDE = 4
#: Beside an offset, all take fewer values if terms are exact only up to this.
_CRAMPED_TERM = 64
#: Block scales take four powers of two if sums are exact up to this, and otherwise two.
_ROOMY_SUM = 1 << 16
_F32_LIMIT = DType.f32.number.exact_limit


@lru_cache(maxsize=4096)
def scale_gain(contract: DataContract) -> int:
    """How much the scales enlarge the terms, in a kernel that applies them before the sum is finished."""
    if precision.sum_bits(contract) is None and not contract.numerics.operand_dtype:
        return 1
    return math.prod(D_AMPLITUDE * scale.dtype.parts for scale in precision.scales_of(contract))


def _has_even_scales(contract: DataContract) -> bool:
    """Whether the epilogue's scales are powers of two, since a shifted fp8 value has no bits to spare."""
    narrowed = contract.numerics.operand_dtype
    is_byte = narrowed is not None and narrowed.bits == 8 and narrowed.number.has_range
    return is_byte and any(map(is_shifted, contract.computation.factors))


def operand_limit(contract: DataContract) -> float:
    """The largest whole number up to which the factors' values reach the multiplier unchanged."""
    narrowed = contract.numerics.operand_dtype
    gain = 1 if _has_even_scales(contract) else scale_gain(contract)
    return narrowed.number.exact_limit // gain if narrowed else math.inf


@lru_cache(maxsize=4096)
def shift_amplitude(contract: DataContract) -> int:
    """How large zero points and offsets are, and the stored numbers beside them."""
    factors = contract.computation.factors
    has_offset = any("offset" in contract.computation.parts_of(own) for own in factors)
    limit = min(operand_limit(contract), precision.sum_limit(contract) / scale_gain(contract))
    is_cramped = limit <= _CRAMPED_TERM if has_offset else operand_limit(contract) < 2 * _SHIFT_AMPLITUDE
    return _SHIFT_AMPLITUDE // 2 if is_cramped and any(map(is_shifted, factors)) else _SHIFT_AMPLITUDE


def multiplies_constant_zero(contract: DataContract) -> bool:
    """Whether a constant zero point meets the other factor's zero points or offsets.

    Their product is in every term, so no choice of values keeps long sums exact if it is factored out.
    """
    fills, factors = small_fills(contract, 1), contract.computation.factors
    return sum(map(is_shifted, factors)) == 2 and any(fills[factor.name].centre for factor in factors)


@lru_cache(maxsize=4096)
def subtracts_zero_first(contract: DataContract) -> bool:
    """Whether a kernel must subtract constant zero points before it rounds, lest the bound hide any fault.

    It must if both factors are shifted, or if its narrow dtypes could not hold even one term that has one.
    """
    if multiplies_constant_zero(contract):
        return True
    computation = contract.computation
    values = [dequantized(computation, small_fills(contract, 1), factor) for factor in computation.factors]
    if not any(own.stored.centre for own in values):
        return False
    is_narrow = precision.sum_bits(contract) is not None and precision.sum_limit(contract) < _F32_LIMIT
    is_too_long = is_narrow and math.prod(own.units for own in values) > budget_of(contract, 2, 1)
    return is_too_long or any(own.significand > operand_limit(contract) for own in values)


def multiplied(contract: DataContract, fills: Mapping[str, Fill | None], factor: Tensor) -> Dequantized:
    """A factor's values, as large as a kernel may hold them in its narrow dtypes."""
    values = dequantized(contract.computation, fills, factor)
    return values.centred if subtracts_zero_first(contract) else values


def term_units(contract: DataContract, fills: Mapping[str, Fill | None]) -> float:
    """How much one term takes of the sums' limit. One zero point may still be factored out in f32."""
    computation = contract.computation
    narrow = math.prod(multiplied(contract, fills, factor).units for factor in computation.factors)
    whole = math.prod(dequantized(computation, fills, factor).units for factor in computation.factors)
    share = 0 if multiplies_constant_zero(contract) else min(precision.sum_limit(contract) / _F32_LIMIT, 1)
    return max(narrow, whole * share)


def product_units(contract: DataContract, fills: dict[str, Fill]) -> int:
    """The largest magnitude of a product, as a multiple of the least."""
    product = term_units(contract, fills)
    return math.ceil(product**2 if contract.computation.reduction is Reduction.norm2 else product)


def stored_limit(contract: DataContract, factor: Tensor) -> int:
    """How far stored numbers may lie from their centre, for their values to stay exact."""
    amplitude = shift_amplitude(contract)
    small = dequantized(contract.computation, small_fills(contract, amplitude), factor)
    own = factor.dtype.number.exact_limit - abs(small.stored.centre)
    return int(min(own, operand_limit(contract) * amplitude / small.significand))


@lru_cache(maxsize=4096)
def small_fills(contract: DataContract, amplitude: int) -> dict[str, Fill]:
    """For the factors and their parts. Scales are powers of two, and offsets multiples of the least."""
    computation, fills, shift = contract.computation, {}, shift_amplitude(contract)
    jitter = 3 if precision.sum_limit(contract) >= _ROOMY_SUM and shift == _SHIFT_AMPLITUDE else 1
    for factor in computation.factors:
        zero = factor.quantization.constant_zero if factor.quantization else 0
        centre = zero if abs(zero) + shift <= factor.dtype.number.exact_limit or _is_whole(factor) else 0
        fills[factor.name] = Fill(1, (shift if is_shifted(factor) else amplitude) - 1, centre=centre)
        parts = computation.parts_of(factor)
        exponent = -(jitter + 1) // 2 * has_fractions(parts)
        own = {
            "scale": Fill(1, 0, exponent, jitter, is_signed="scale" in parts and takes_sign(parts["scale"])),
            "zero": Fill(1, shift - 1, is_signed=factor.dtype.number.is_signed),
            "offset": Fill(1, shift - 1, exponent),
        }
        fills |= {tensor.name: replace(own[part], alternates=True) for part, tensor in parts.items()}
    return fills


def _is_whole(tensor: Tensor) -> bool:
    return tensor.dtype.number.is_integer


def takes_sign(scale: Tensor) -> bool:
    """Hardware takes a scale of 8 bits to be unsigned."""
    return scale.dtype.bits > 8


def has_fractions(parts: dict[str, Tensor]) -> bool:
    """Whether a factor's scales, and its offsets with them, can be below 1."""
    return "scale" in parts and not any(_is_whole(parts[part]) for part in parts.keys() - {"zero"})


@lru_cache(maxsize=4096)
def budget_of(contract: DataContract, alpha: complex, beta: complex) -> int:
    """What the products' magnitudes may add up to. Half of the limit is left for ds that join the sum."""
    if precision.rounds_any_sum(contract):
        return 0
    widening = math.prod(factor.dtype.parts for factor in contract.computation.factors) * scale_gain(contract)
    units = max(precision.scalar_units(contract, alpha, beta)[0], 1)
    return int(precision.sum_limit(contract) / 2 / units / widening)


def with_small_ds(contract: DataContract, fills: dict[str, Fill], depth: int = 1) -> dict[str, Fill | None]:
    """Whole numbers, unless the products' unit is so small that a narrow sum could not take one in."""
    computation, scales = contract.computation, precision.scales_of(contract)
    if not computation.epilogue_inputs:
        return {**fills}
    added = [d for d in computation.epilogue_inputs if d not in scales]
    scale = Fill(1, 0, jitter=1) if _has_even_scales(contract) else Fill(1, D_AMPLITUDE - 1)
    ds = dict.fromkeys((d.name for d in scales), scale)
    unit = sum(dequantized(computation, fills, factor).exponent for factor in computation.factors)
    room = precision.sum_limit(contract) // (4 * D_AMPLITUDE * scale_gain(contract) * max(len(added), 1))
    is_coarse = window_of(contract).step > 1
    if computation.reduction is Reduction.mean:  # Its unit is smaller by the number of terms.
        unit += fills[computation.factors[0].name].low.bit_length() - max(depth.bit_length(), 1)
        room = min(room, computation.output.dtype.number.exact_limit // (4 * D_AMPLITUDE))
    exponent = min(unit + max(room.bit_length() - 1, 0), 0)
    for d in added:
        number = d.dtype.number
        own = max(exponent, number.min_exponent) if number.has_range else 0
        if is_coarse:  # The output may round whole numbers away too.
            step = min(window_of(contract, d.name).step, number.max / D_AMPLITUDE)
            own = max(own, math.floor(math.log2(step)))
        ds[d.name] = Fill(1, D_AMPLITUDE - 1, own)
    return {**fills, **{d.name: ds[d.name] for d in computation.epilogue_inputs}}
