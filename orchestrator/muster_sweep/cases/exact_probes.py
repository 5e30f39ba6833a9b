"""The probes whose sums are exact. docs/checking.md gives the reasons behind them."""

import math
from collections.abc import Mapping
from functools import lru_cache

from msgspec.structs import replace

from muster.model.computation import Computation
from muster.model.dtypes import DType, Specials
from muster.model.outputs import Reduction
from muster.model.tensors import Tensor, split_axis
from muster_sweep.cases import epilogue_traits, precision
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.dequantized import Dequantized, dequantized, is_shifted
from muster_sweep.cases.fills import Fill, Inputs, NonFinite
from muster_sweep.cases.periods import core_of
from muster_sweep.cases.visibility import shows_product

#: The ds are whole numbers up to this.
D_AMPLITUDE = 4
#: Up to this many sparse passes give every element every k. More only give every k to some elements.
_FULL_PASSES = 8
#: The periodic probe has no more sparse passes than come to this many multiply-adds, but at least one.
_PERIODIC_WORK = 1 << 22
#: Zero points and offsets are whole numbers up to this, and so are the stored numbers beside them.
_SHIFT_AMPLITUDE = 4
#: Beside an offset, all take fewer values if terms are exact only up to this.
_CRAMPED_TERM = 64
#: Block scales take four powers of two if sums are exact up to this, and otherwise two.
_ROOMY_SUM = 1 << 16
_F32_LIMIT = DType.f32.number.exact_limit


@lru_cache(maxsize=4096)
def has_signed_products(contract: DataContract) -> bool:
    return contract.computation.reduction is not Reduction.norm2 and any(
        factor.dtype.number.is_signed or (factor.quantization and factor.quantization.zero)
        for factor in contract.computation.factors
    )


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
    narrowed, gain = (
        contract.numerics.operand_dtype,
        1 if _has_even_scales(contract) else scale_gain(contract),
    )
    return narrowed.number.exact_limit // gain if narrowed else math.inf


def _shift_amplitude(contract: DataContract) -> int:
    factors = contract.computation.factors
    has_offset = any("offset" in contract.computation.parts_of(own) for own in factors)
    limit = min(operand_limit(contract), precision.sum_limit(contract) / scale_gain(contract))
    is_cramped = limit <= _CRAMPED_TERM if has_offset else operand_limit(contract) < 2 * _SHIFT_AMPLITUDE
    return _SHIFT_AMPLITUDE // 2 if is_cramped and any(map(is_shifted, factors)) else _SHIFT_AMPLITUDE


def has_two_constant_zeros(contract: DataContract) -> bool:
    """Their product is in every term, so no choice of values keeps long sums exact if it is factored out."""
    fills = small_fills(contract, 1)
    return sum(bool(fills[factor.name].centre) for factor in contract.computation.factors) == 2


@lru_cache(maxsize=4096)
def subtracts_zero_first(contract: DataContract) -> bool:
    """Whether a kernel must subtract constant zero points before it rounds, lest the bound hide any fault.

    It must if there are two, or if its narrow dtypes could not hold even one term that still has one.
    """
    if has_two_constant_zeros(contract):
        return True
    computation = contract.computation
    values = [dequantized(computation, small_fills(contract, 1), factor) for factor in computation.factors]
    if not any(own.stored.centre for own in values):
        return False
    is_narrow = precision.sum_bits(contract) is not None and precision.sum_limit(contract) < _F32_LIMIT
    is_too_long = is_narrow and math.prod(own.units for own in values) > _budget(contract, 2, 1)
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
    share = 0 if has_two_constant_zeros(contract) else min(precision.sum_limit(contract) / _F32_LIMIT, 1)
    return max(narrow, whole * share)


def _stored_limit(contract: DataContract, factor: Tensor) -> int:
    """How far stored numbers may lie from their centre, for their values to stay exact."""
    amplitude = _shift_amplitude(contract)
    small = dequantized(contract.computation, small_fills(contract, amplitude), factor)
    own = factor.dtype.number.exact_limit - abs(small.stored.centre)
    return int(min(own, operand_limit(contract) * amplitude / small.significand))


@lru_cache(maxsize=4096)
def small_fills(contract: DataContract, amplitude: int) -> dict[str, Fill]:
    """For the factors and their parts. Scales are powers of two, and offsets multiples of the least."""
    computation, fills, shift = contract.computation, {}, _shift_amplitude(contract)
    jitter = 3 if precision.sum_limit(contract) >= _ROOMY_SUM and shift == _SHIFT_AMPLITUDE else 1
    for factor in computation.factors:
        zero = factor.quantization.constant_zero if factor.quantization else 0
        centre = zero if abs(zero) + shift <= factor.dtype.number.exact_limit or _is_whole(factor) else 0
        fills[factor.name] = Fill(1, (shift if is_shifted(factor) else amplitude) - 1, centre=centre)
        parts = computation.parts_of(factor)
        exponent = -(jitter + 1) // 2 * _has_fractions(parts)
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


def _has_fractions(parts: dict[str, Tensor]) -> bool:
    """Whether a factor's scales, and its offsets with them, can be below 1."""
    return "scale" in parts and not any(_is_whole(parts[part]) for part in parts.keys() - {"zero"})


@lru_cache(maxsize=4096)
def _budget(contract: DataContract, alpha: complex, beta: complex) -> int:
    """What the products' magnitudes may add up to. Half of the limit is left for ds that join the sum."""
    if precision.rounds_any_sum(contract):
        return 0
    widening = math.prod(factor.dtype.parts for factor in contract.computation.factors) * scale_gain(contract)
    units = max(precision.scalar_units(contract, alpha, beta)[0], 1)
    return int(precision.sum_limit(contract) / 2 / units / widening)


def _scaled(contract: DataContract, fills: dict[str, Fill], shift: int) -> dict[str, Fill]:
    """Divide the products by up to 2^shift, as far as everything stays a normal number."""
    least = max(number.min_exponent for number in precision.sum_formats(contract))
    shift = min(
        shift, sum(fills[scale.name].exponent for scale in precision.block_scales_of(contract)) - least - 2
    )
    computation, result = contract.computation, dict(fills)
    for factor in computation.factors:
        parts = computation.parts_of(factor)
        moved = [] if _is_whole(factor) or factor.quantization else [factor]
        moved = [parts[part] for part in parts.keys() - {"zero"}] if _has_fractions(parts) else moved
        room = (
            fills[own.name].exponent
            + fills[own.name].low.bit_length()
            - 1
            - precision.least_exponent(contract, own)
            for own in moved
        )
        taken = max(min(shift, min(room, default=0)), 0)
        result |= {
            own.name: replace(fills[own.name], exponent=fills[own.name].exponent - taken) for own in moved
        }
        shift -= taken
    return result


def with_small_ds(contract: DataContract, fills: dict[str, Fill]) -> dict[str, Fill | None]:
    """Whole numbers, unless the products' unit is so small that a narrow sum could not take one in."""
    computation, scales = contract.computation, precision.scales_of(contract)
    added = [d for d in computation.epilogue_inputs if d not in scales]
    scale = Fill(1, 0, jitter=1) if _has_even_scales(contract) else Fill(1, D_AMPLITUDE - 1)
    ds = dict.fromkeys((d.name for d in scales), scale)
    unit = sum(dequantized(computation, fills, factor).exponent for factor in computation.factors)
    room = precision.sum_limit(contract) // (4 * D_AMPLITUDE * scale_gain(contract) * max(len(added), 1))
    exponent = min(unit + max(room.bit_length() - 1, 0), 0)
    for d in added:
        number = d.dtype.number
        own = max(exponent, number.min_exponent) if number.has_range else 0
        ds[d.name] = Fill(1, D_AMPLITUDE - 1, own)
    return {**fills, **{d.name: ds[d.name] for d in computation.epilogue_inputs}}


def _typical_product(contract: DataContract, amplitude: int) -> float:
    """A scale counts as 2. A product under the least one then shows in many of the elements that lose it."""
    shift = _shift_amplitude(contract)
    amplitudes = (shift if is_shifted(f) else amplitude for f in contract.computation.factors)
    stored = math.prod(math.sqrt((own + 1) * (2 * own + 1) / 6) for own in amplitudes)
    return stored * 2.0 ** len(precision.block_scales_of(contract))


def _units(contract: DataContract, fills: dict[str, Fill]) -> int:
    """The largest magnitude of a product, as a multiple of the least."""
    product = term_units(contract, fills)
    return math.ceil(product**2 if contract.computation.reduction is Reduction.norm2 else product)


@lru_cache(maxsize=4096)
def _most_terms(contract: DataContract, budget: int) -> dict[int, int]:
    """For each amplitude, from the largest down, how many terms a sum may have for a lost one to show."""
    factors, out = contract.computation.factors, contract.computation.output.dtype.number
    wraps = out.is_integer and contract.numerics.overflow == "wrap"
    visible = min(number.exact_limit for number in precision.finished_formats(contract) + [out] * (not wraps))
    limit, most = precision.sum_limit(contract), max(min(_stored_limit(contract, f) for f in factors), 1)
    # A root halves what a lost term changes, and the bound allows for a rounding to `sum_dtype` in any case.
    margin = 4 if contract.computation.reduction is Reduction.norm2 else 1
    margin *= 2 if contract.numerics.sum_dtype else 1
    terms = {}
    for amplitude in (amplitude for amplitude in (4, 2, 1) if amplitude <= most):
        product = _units(contract, small_fills(contract, amplitude))
        # With a scalar such as 0.3 nothing is exact, so keep the bound on the sum's error below one product.
        exact_terms = budget // product if budget >= 4 else math.sqrt(limit / 8 / product) - 4
        if precision.rounds_any_sum(contract):  # Each term may be scaled before it is narrowed.
            exact_terms = min(exact_terms, operand_limit(contract) / 8 / product)
        visible_terms = visible / product / margin
        if has_signed_products(contract):  # They cancel, so a sum grows only as the root of their number.
            visible_terms = max(visible_terms, (visible / 4 / _typical_product(contract, amplitude)) ** 2)
        terms[amplitude] = max(int(min(exact_terms, visible_terms)), 0)
    return terms


def shows_every_term(contract: DataContract, case: Case) -> bool:
    """Whether the loss of one product shows even if none is zero."""
    most_terms = _most_terms(contract, _budget(contract, case.alpha, case.beta))
    return most_terms[1] >= case.size(contract.computation.operation.summed)


def _small_numbers(contract: DataContract, case: Case) -> tuple[dict[str, Fill], int]:
    """Values for the factors, and the period at which a sum's terms may be other than zero."""
    computation = contract.computation
    depth = case.size(computation.operation.summed)
    most_terms = _most_terms(contract, _budget(contract, case.alpha, case.beta))
    amplitude = next((amplitude for amplitude, terms in most_terms.items() if terms >= depth), 1)
    terms, typical = most_terms[amplitude], _typical_product(contract, amplitude)
    period = max(-(-depth // max(terms, 1)), 1) if may_be_thinned(computation) else 1
    fills = dict(small_fills(contract, amplitude))
    for scale in precision.block_scales_of(contract) if case.is_periodic else ():
        if fills[scale.name].jitter == 1 and not fills[scale.name].is_signed:
            # A chequerboard of only two values would hide an index that is off by an even number.
            fills[scale.name] = replace(fills[scale.name], alternates=False)
    if depth and epilogue_traits.flattens(computation.epilogue):
        # Bring sums to where the function bends, or it would flatten a lost product away.
        fills = _scaled(contract, fills, math.ceil(math.log2(typical * math.sqrt(-(-depth // period)) / 3)))
    elif computation.reduction is Reduction.mean and precision.sum_max(contract) <= DType.f16.number.max:
        fills = _lifted(contract, fills, depth, -(-depth // period))
    return fills, period


def _lifted(contract: DataContract, fills: dict[str, Fill], depth: int, terms: int) -> dict[str, Fill]:
    """A kernel may divide each term of a mean by their number, and a narrow sum may then flush it."""
    (factor,) = contract.computation.factors
    if factor.quantization or not factor.dtype.number.has_range:
        return fills
    most = min(precision.sum_max(contract), *(own.max for own in precision.factor_formats(contract, factor)))
    room = most / 4 / max(terms, 1) / fills[factor.name].largest / scale_gain(contract)
    exponent = max(int(min(room, depth / 16)).bit_length() - 1, 0)
    return fills | {factor.name: replace(fills[factor.name], exponent=exponent)}


def may_be_thinned(computation: Computation) -> list[Tensor]:
    """The factors in which a stored 0 takes a term out of the sum."""
    return [factor for factor in computation.factors if not is_shifted(factor)]


def stagger(factor: Tensor, summed: str, case: Case) -> tuple[dict[str, int], int]:
    """Weights that start each of a factor's sums at another k, and the number of those sums."""
    weights, sums = {summed: 1}, 1
    for axis in reversed(factor.axes):
        if axis not in (summed, "1"):
            weights[axis] = sums
            sums *= case.size(axis)
    *stack, row, column = (weights.get(axis, 0) for axis in factor.axes)
    return {"plane_weight": stack[0] if stack else 0, "row_weight": row, "column_weight": column}, sums


def exact(contract: DataContract, case: Case, _: str) -> Inputs:
    """Small whole numbers, so that sums are exact and the loss of one product shows in the output."""
    summed = contract.computation.operation.summed
    fills, period = _small_numbers(contract, case)
    if period == 1 or summed not in (sparse := may_be_thinned(contract.computation)[0]).axes or case.is_empty:
        return Inputs(with_small_ds(contract, fills), case.size(summed), True)
    weights, lines = stagger(sparse, summed, case)
    step = 1 if period <= _FULL_PASSES else lines
    fills[sparse.name] = replace(
        fills[sparse.name], period=period, phase=case.part * step % period, **weights
    )
    return Inputs(with_small_ds(contract, fills), -(-case.size(summed) // period), True, -(-period // step))


def periodic(contract: DataContract, case: Case, _: str) -> Inputs:
    """The exact probe for large problems. Its sparse passes are few, and start from the last k."""
    computation, summed = contract.computation, contract.computation.operation.summed
    fills, period = _small_numbers(contract, case)
    depth, core = case.size(summed), core_of(computation, case) or case
    thinned = [factor for factor in may_be_thinned(computation) if summed in factor.axes]
    if period == 1 or case.is_empty or not thinned:
        return Inputs(with_small_ds(contract, fills), depth, True)
    staggers = {factor.name: stagger(factor, summed, core) for factor in thinned}
    sparse = max(staggers, key=lambda name: staggers[name][1])
    weights, lines = staggers[sparse]
    phase = (case.part * lines + 1 - depth) % period
    fills[sparse] = replace(fills[sparse], period=period, phase=phase, **weights)
    affordable = max(min(_PERIODIC_WORK // case.work(computation), _FULL_PASSES), 1)
    return Inputs(
        with_small_ds(contract, fills), -(-depth // period), True, min(-(-period // lines), affordable)
    )


def heavy(contract: DataContract, case: Case, _: str) -> Inputs | None:
    """The largest positive whole numbers whose sums are exact. A narrower partial sum cannot hold them."""
    computation = contract.computation
    factors, depth = computation.factors, case.size(computation.operation.summed)
    fills = dict(small_fills(contract, amplitude := _shift_amplitude(contract)))
    fills |= {s.name: replace(fills[s.name], is_signed=False) for s in precision.block_scales_of(contract)}
    gain = _units(contract, fills) / amplitude ** len(factors)
    spare = int(_budget(contract, case.alpha, case.beta) // depth / gain).bit_length() - 1
    if spare < 2 * len(factors):
        return None
    for index, factor in enumerate(sorted(factors, key=lambda factor: factor.dtype.number.precision)):
        bits = min(spare // (len(factors) - index), (_stored_limit(contract, factor) + 1).bit_length() - 1)
        if bits < 1:
            return None
        low = 1 << (bits - 1)
        fills[factor.name] = replace(fills[factor.name], low=low, mask=low - 1, is_signed=False)
        spare -= bits
    largest = depth * math.prod(dequantized(computation, fills, factor).largest for factor in factors)
    formats = (computation.output.dtype.number, *precision.finished_formats(contract))
    room = min(number.max for number in formats) / 16
    fills = _scaled(contract, fills, math.ceil(math.log2(largest / room)))
    return Inputs(with_small_ds(contract, fills), depth, True)


def nan(contract: DataContract, case: Case, name: str) -> Inputs | None:
    return _non_finite(contract, case, name, NonFinite.nan)


def infinity(contract: DataContract, case: Case, name: str) -> Inputs | None:
    if contract.computation.by_name[name].dtype.number.specials is not Specials.ieee:
        return None
    return _non_finite(contract, case, name, NonFinite.infinity)


def keeps_non_finite(contract: DataContract, case: Case) -> bool:
    """Whether every correct kernel stores an infinity or NaN where its sum is one."""
    computation, numerics = contract.computation, contract.numerics
    keeps = {"nan": epilogue_traits.keeps_nan, "inf": epilogue_traits.keeps_infinity}
    kind, _, name = case.probe.partition("_")
    # A kernel may skip a product with 0.
    has_zeros = any(f.sparsity or is_shifted(f) for f in computation.factors if f.name != name)
    formats = (computation.output.dtype.number, numerics.partial.number, numerics.epilogue_dtype.number)
    return (
        kind in keeps
        and not has_zeros
        and computation.reduction is Reduction.sum
        and not computation.gate
        and not computation.output.value
        and keeps[kind](computation.epilogue)
        and shows_product(computation.epilogue, case.alpha, case.beta)
        and numerics.overflow != "saturate"
        and all(number.has_range for number in formats)
        and max(factor.dtype.parts for factor in computation.factors) == computation.acc.parts
    )


def _non_finite(contract: DataContract, case: Case, name: str, kind: NonFinite) -> Inputs | None:
    """Small whole numbers but in some of a's rows or b's columns. None is zero, which a kernel may skip."""
    computation = contract.computation
    fills, period = _small_numbers(contract, case)
    if period > 1 or contract.numerics.finite_only or not computation.by_name[name].dtype.number.has_range:
        return None
    by_row = name == computation.factors[0].name
    axis = split_axis(computation.by_name[name].axes[-2 if by_row else -1])[0]
    has_clean_sums = axis in computation.operation.output and case.size(axis) > computation.sums_per_result
    has_clean_sums &= any(split_axis(own)[0] == axis for output in computation.outputs for own in output.axes)
    if not has_clean_sums and not keeps_non_finite(contract, case):
        return None
    if kind is NonFinite.infinity:  # With one sign in each sum, infinities do not cancel to NaN.
        fills = {other: replace(fill, is_signed=False) for other, fill in fills.items()}
    fills[name] = replace(fills[name], non_finite=kind, by_row=by_row)
    return Inputs(with_small_ds(contract, fills), case.size(computation.operation.summed), True)
