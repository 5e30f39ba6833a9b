"""The probes whose sums are exact. docs/checking.md gives the reasons behind them."""

import math
from functools import lru_cache

from msgspec.structs import replace

from muster.model.computation import Computation
from muster.model.dtypes import Specials
from muster.model.outputs import Reduction
from muster.model.tensors import Tensor, split_axis
from muster_sweep.cases import epilogue_traits, mean_probes, precision, scaling
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.dequantized import is_shifted
from muster_sweep.cases.fills import Fill, Inputs, NonFinite
from muster_sweep.cases.periods import core_of
from muster_sweep.cases.small_numbers import (
    budget_of,
    operand_limit,
    product_units,
    shift_amplitude,
    small_fills,
    stored_limit,
    with_small_ds,
)
from muster_sweep.cases.visibility import shows_product
from muster_sweep.cases.windows import window_of

#: Up to this many sparse passes give every element every k. More only give every k to some elements.
_FULL_PASSES = 8
#: The periodic probe has no more sparse passes than come to this many multiply-adds, but at least one.
_PERIODIC_WORK = 1 << 22
#: A function's error may be this share of what one product changes in a sum of one term.
_FUNCTION_SHARE = 3 / 16
#: A clamped byte has no more levels than this.
_FEW_LEVELS = 1 << 10


@lru_cache(maxsize=4096)
def has_signed_products(contract: DataContract) -> bool:
    return contract.computation.reduction is not Reduction.norm2 and any(
        factor.dtype.number.is_signed or (factor.quantization and factor.quantization.zero)
        for factor in contract.computation.factors
    )


def _drifts(contract: DataContract) -> bool:
    """Whether sums soon level off, since only a row's or a column's zero point gives their terms a sign."""
    window, factors = window_of(contract), contract.computation.factors
    cancel = any(f.dtype.number.is_signed or small_fills(contract, 1)[f.name].centre for f in factors)
    return has_signed_products(contract) and not cancel and window.reach / window.step <= _FEW_LEVELS


def _typical_product(contract: DataContract, amplitude: int) -> float:
    """A scale counts as 2. A product under the least one then shows in many of the elements that lose it."""
    shift = shift_amplitude(contract)
    amplitudes = (shift if is_shifted(f) else amplitude for f in contract.computation.factors)
    stored = math.prod(math.sqrt((own + 1) * (2 * own + 1) / 6) for own in amplitudes)
    return stored * 2.0 ** len(precision.block_scales_of(contract))


def _visible(contract: DataContract) -> int:
    """How many of the least products a sum may come to, before the output rounds them away or levels off."""
    window, computation = window_of(contract), contract.computation
    out, levels = computation.output.dtype.number, window.reach / window.step
    if not has_signed_products(contract) and computation.reduction is not Reduction.mean:
        levels = window.reach / max(window.step, scaling.has_only_whole_values(computation)) / 2
    if not (out.is_integer and contract.numerics.overflow == "wrap"):
        levels = min(levels, out.exact_limit)
    if computation.reduction is Reduction.sum:  # If no product can be as large as a step, it takes several.
        small = small_fills(contract, 1)
        fills = scaling.scaled_up(contract, small, scaling.shortfall(contract, small), 1, computation.factors)
        levels *= 2 ** max(scaling.shortfall(contract, fills), 0)
    return int(min(levels, *(number.exact_limit for number in precision.finished_formats(contract))))


@lru_cache(maxsize=4096)
def _most_terms(contract: DataContract, budget: int) -> dict[int, int]:
    """For each amplitude, from the largest down, how many terms a sum may have for a lost one to show."""
    factors, visible = contract.computation.factors, _visible(contract)
    function_error = contract.numerics.function_error
    if (is_norm := contract.computation.reduction is Reduction.norm2) and function_error:
        visible = min(visible, int(1 / function_error))
    limit, most = precision.sum_limit(contract), max(min(stored_limit(contract, f) for f in factors), 1)
    # A root halves what a lost term changes, and the bound allows for a rounding to `sum_dtype` in any case.
    margin = 4 if is_norm else 1
    margin *= 8 if is_norm and epilogue_traits.flattens(contract.computation.epilogue) else 1
    margin *= 2 if contract.numerics.sum_dtype else 1
    terms = {}
    for amplitude in (amplitude for amplitude in (4, 2, 1) if amplitude <= most):
        product = product_units(contract, small_fills(contract, amplitude))
        # With a scalar such as 0.3 nothing is exact, so keep the bound on the sum's error below one product.
        exact_terms = budget // product if budget >= 4 else math.sqrt(limit / 8 / product) - 4
        if precision.rounds_any_sum(contract):  # Each term may be scaled before it is narrowed.
            exact_terms = min(exact_terms, operand_limit(contract) / 8 / product)
            exact_terms /= 2 if contract.computation.epilogue_inputs else 1  # A d shares the sum's error.
        visible_terms = visible / product / margin
        if has_signed_products(contract):  # They cancel, so a sum grows only as the root of their number.
            visible_terms = max(visible_terms, (visible / 4 / _typical_product(contract, amplitude)) ** 2)
        if _drifts(contract):
            visible_terms = min(visible_terms, max(visible / _typical_product(contract, amplitude), 1))
        if function_error and any(map(epilogue_traits.has_function, contract.computation.formulas)):
            # Sums are scaled to where it bends, so a product shrinks with the root of their number.
            visible_terms = min(visible_terms, max((_FUNCTION_SHARE / function_error) ** 2, 1))
        terms[amplitude] = max(int(min(exact_terms, visible_terms)), 0)
    return terms


def shows_every_term(contract: DataContract, case: Case) -> bool:
    """Whether the loss of one product shows even if none is zero."""
    most_terms = _most_terms(contract, budget_of(contract, case.alpha, case.beta))
    return most_terms[1] >= case.size(contract.computation.operation.summed)


def _small_numbers(contract: DataContract, case: Case) -> tuple[dict[str, Fill], int]:
    """Values for the factors, and the period at which a sum's terms may be other than zero."""
    computation = contract.computation
    depth = case.size(computation.operation.summed)
    most_terms = _most_terms(contract, budget_of(contract, case.alpha, case.beta))
    amplitude = next((amplitude for amplitude, terms in most_terms.items() if terms >= depth), 1)
    terms, typical = most_terms[amplitude], _typical_product(contract, amplitude)
    period = max(-(-depth // max(terms, 1)), 1) if may_be_thinned(computation) else 1
    fills = dict(small_fills(contract, amplitude))
    for scale in precision.block_scales_of(contract) if case.is_periodic else ():
        if fills[scale.name].jitter == 1 and not fills[scale.name].is_signed:
            # A chequerboard of only two values would hide an index that is off by an even number.
            fills[scale.name] = replace(fills[scale.name], alternates=False)
    kept = -(-depth // period)
    if depth and computation.reduction is Reduction.mean:
        fills = mean_probes.magnified(contract, fills, typical, depth, kept)
    elif depth:
        fills = _in_window(contract, fills, typical, kept)
    return fills, period


def _in_window(contract: DataContract, fills: dict[str, Fill], typical: float, terms: int) -> dict[str, Fill]:
    """The values times a power of two, so that the output neither rounds a product away nor is flat."""
    computation, is_norm = contract.computation, contract.computation.reduction is Reduction.norm2
    size = typical * (math.sqrt(terms) if is_norm or has_signed_products(contract) else terms)
    size *= 1 if has_signed_products(contract) else 2  # No such sum is much smaller than another.
    excess = size * 2.0 ** scaling.unit_of(computation, fills) / window_of(contract).reach
    if epilogue_traits.flattens(computation.epilogue):  # Bring sums to where the function bends.
        excess = max(excess, typical * math.sqrt(terms) / 3)
    # A term moves a norm by only a share of itself.
    shortfall = scaling.shortfall(contract, fills) + is_norm * math.ceil(math.log2(2 * math.sqrt(terms)))
    if shortfall <= 0:
        return scaling.scaled_down(contract, fills, min(math.ceil(math.log2(max(excess, 1))), -shortfall))
    if is_norm:
        is_whole = scaling.has_only_whole_values(computation)  # Their least gets half of the gain.
        return mean_probes.enlarged(contract, fills, 2 ** (shortfall + is_whole), terms)
    return scaling.scaled_up(contract, fills, shortfall, terms, computation.factors)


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
    depth = case.size(summed := contract.computation.operation.summed)
    fills, period = _small_numbers(contract, case)
    if period == 1 or summed not in (sparse := may_be_thinned(contract.computation)[0]).axes or case.is_empty:
        return Inputs(with_small_ds(contract, fills, depth), depth, True)
    weights, lines = stagger(sparse, summed, case)
    step = 1 if period <= _FULL_PASSES else lines
    fills[sparse.name] = replace(
        fills[sparse.name], period=period, phase=case.part * step % period, **weights
    )
    return Inputs(with_small_ds(contract, fills, depth), -(-depth // period), True, -(-period // step))


def periodic(contract: DataContract, case: Case, _: str) -> Inputs:
    """The exact probe for large problems. Its sparse passes are few, and start from the last k."""
    computation, summed = contract.computation, contract.computation.operation.summed
    fills, period = _small_numbers(contract, case)
    depth, core = case.size(summed), core_of(computation, case) or case
    thinned = [factor for factor in may_be_thinned(computation) if summed in factor.axes]
    if period == 1 or case.is_empty or not thinned:
        return Inputs(with_small_ds(contract, fills, depth), depth, True)
    staggers = {factor.name: stagger(factor, summed, core) for factor in thinned}
    sparse = max(staggers, key=lambda name: staggers[name][1])
    weights, lines = staggers[sparse]
    phase = (case.part * lines + 1 - depth) % period
    fills[sparse] = replace(fills[sparse], period=period, phase=phase, **weights)
    affordable = max(min(_PERIODIC_WORK // case.work(computation), _FULL_PASSES), 1)
    parts = min(-(-period // lines), affordable)
    return Inputs(with_small_ds(contract, fills, depth), -(-depth // period), True, parts)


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
