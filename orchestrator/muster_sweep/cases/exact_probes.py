"""The probes whose sums are exact. docs/checking.md gives the reasons behind them."""

import math
from functools import lru_cache

from msgspec.structs import replace

from muster.model.dtypes import Specials
from muster.model.tensors import Tensor
from muster_sweep.cases import epilogue_traits, precision
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.fills import Fill, Inputs, NonFinite
from muster_sweep.cases.periods import core_of
from muster_sweep.cases.visibility import shows_product

#: The ds are whole numbers up to this.
D_AMPLITUDE = 4
#: Up to this many sparse passes give every element every k. More only give every k to some elements.
_FULL_PASSES = 8
#: The periodic probe has no more sparse passes than come to this many multiply-adds, but at least one.
_PERIODIC_WORK = 1 << 22


@lru_cache(maxsize=4096)
def has_signed_products(contract: DataContract) -> bool:
    return any(factor.dtype.number.is_signed for factor in contract.computation.factors)


@lru_cache(maxsize=4096)
def scale_gain(contract: DataContract) -> int:
    """How much the scales enlarge the terms, in a kernel that applies them before the sum is finished."""
    if precision.sum_bits(contract) is None and not contract.numerics.operand_dtype:
        return 1
    return math.prod(D_AMPLITUDE * scale.dtype.parts for scale in precision.scales_of(contract))


def exact_limit(contract: DataContract, factor: Tensor) -> int:
    """The largest whole number up to which a factor's values reach the multiplier unchanged."""
    limit, narrowed = factor.dtype.number.exact_limit, contract.numerics.operand_dtype
    return min(limit, narrowed.number.exact_limit // scale_gain(contract)) if narrowed else limit


@lru_cache(maxsize=4096)
def _budget(contract: DataContract, alpha: complex, beta: complex) -> int:
    """What the products' magnitudes may add up to. Half of the limit is left for ds that join the sum."""
    widening = math.prod(factor.dtype.parts for factor in contract.computation.factors) * scale_gain(contract)
    units = max(precision.scalar_units(contract, alpha, beta)[0], 1)
    return int(precision.sum_limit(contract) / 2 / units / widening)


def _scaled(contract: DataContract, fills: dict[str, Fill], shift: int) -> dict[str, Fill]:
    """Divide the products by up to 2^shift, as far as everything stays a normal number."""
    shift = min(shift, -max(number.min_exponent for number in precision.sum_formats(contract)) - 2)
    scaled = {}
    for factor in contract.computation.factors:
        fill, taken = fills[factor.name], 0
        if not factor.dtype.number.is_integer:
            taken = max(min(shift, fill.low.bit_length() - 1 - precision.least_exponent(contract, factor)), 0)
        scaled[factor.name] = replace(fill, exponent=-taken)
        shift -= taken
    return scaled


def _with_small_ds(contract: DataContract, fills: dict[str, Fill]) -> dict[str, Fill | None]:
    return {**fills, **{d.name: Fill(1, D_AMPLITUDE - 1) for d in contract.computation.epilogue_inputs}}


def _typical_product(amplitude: int, factors: int) -> float:
    return math.sqrt((amplitude + 1) * (2 * amplitude + 1) / 6) ** factors


@lru_cache(maxsize=4096)
def _most_terms(contract: DataContract, budget: int) -> dict[int, int]:
    """For each amplitude, from the largest down, how many terms a sum may have for a lost one to show."""
    factors, out = contract.computation.factors, contract.computation.output.dtype.number
    wraps = out.is_integer and contract.numerics.overflow == "wrap"
    visible = min(number.exact_limit for number in precision.finished_formats(contract) + [out] * (not wraps))
    limit, most = precision.sum_limit(contract), max(min(exact_limit(contract, f) for f in factors), 1)
    terms = {}
    for amplitude in (amplitude for amplitude in (4, 2, 1) if amplitude <= most):
        product = amplitude ** len(factors)
        # With a scalar such as 0.3 nothing is exact, so keep the bound on the sum's error below one product.
        exact_terms = budget // product if budget >= 4 else math.sqrt(limit / 8 / product) - 4
        visible_terms = visible / product
        if has_signed_products(contract):  # They cancel, so a sum grows only as the root of their number.
            visible_terms = max(visible_terms, (visible / 4 / _typical_product(amplitude, len(factors))) ** 2)
        terms[amplitude] = max(int(min(exact_terms, visible_terms)), 0)
    return terms


def _small_numbers(contract: DataContract, case: Case) -> tuple[dict[str, Fill], int]:
    """Values for the factors, and the period at which a sum's terms may be other than zero."""
    computation = contract.computation
    depth = case.size(computation.operation.summed)
    most_terms = _most_terms(contract, _budget(contract, case.alpha, case.beta))
    amplitude = next((amplitude for amplitude, terms in most_terms.items() if terms >= depth), 1)
    terms, typical = most_terms[amplitude], _typical_product(amplitude, len(computation.factors))
    period = max(-(-depth // max(terms, 1)), 1)
    fills = {factor.name: Fill(1, amplitude - 1) for factor in computation.factors}
    if depth and epilogue_traits.flattens(computation.epilogue):
        # Bring sums to where the function bends, or it would flatten a lost product away.
        fills = _scaled(contract, fills, math.ceil(math.log2(typical * math.sqrt(-(-depth // period)) / 3)))
    return fills, period


def _stagger(factor: Tensor, summed: str, case: Case) -> tuple[dict[str, int], int]:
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
    summed, sparse = contract.computation.operation.summed, contract.computation.factors[0]
    fills, period = _small_numbers(contract, case)
    if period == 1 or summed not in sparse.axes or case.is_empty:
        return Inputs(_with_small_ds(contract, fills), case.size(summed), True)
    weights, lines = _stagger(sparse, summed, case)
    step = 1 if period <= _FULL_PASSES else lines
    fills[sparse.name] = replace(
        fills[sparse.name], period=period, phase=case.part * step % period, **weights
    )
    return Inputs(_with_small_ds(contract, fills), -(-case.size(summed) // period), True, -(-period // step))


def periodic(contract: DataContract, case: Case, _: str) -> Inputs:
    """The exact probe for large problems. Its sparse passes are few, and start from the last k."""
    computation, summed = contract.computation, contract.computation.operation.summed
    fills, period = _small_numbers(contract, case)
    depth, core = case.size(summed), core_of(computation, case) or case
    if period == 1 or case.is_empty:
        return Inputs(_with_small_ds(contract, fills), depth, True)
    staggers = {f.name: _stagger(f, summed, core) for f in computation.factors if summed in f.axes}
    sparse = max(staggers, key=lambda name: staggers[name][1])
    weights, lines = staggers[sparse]
    phase = (case.part * lines + 1 - depth) % period
    fills[sparse] = replace(fills[sparse], period=period, phase=phase, **weights)
    affordable = max(min(_PERIODIC_WORK // case.work(computation), _FULL_PASSES), 1)
    return Inputs(
        _with_small_ds(contract, fills), -(-depth // period), True, min(-(-period // lines), affordable)
    )


def heavy(contract: DataContract, case: Case, _: str) -> Inputs | None:
    """The largest positive whole numbers whose sums are exact. A narrower partial sum cannot hold them."""
    computation = contract.computation
    factors, depth = computation.factors, case.size(computation.operation.summed)
    spare = (_budget(contract, case.alpha, case.beta) // depth).bit_length() - 1
    if spare < 2 * len(factors):
        return None
    fills = {}
    for index, factor in enumerate(sorted(factors, key=lambda factor: factor.dtype.number.precision)):
        bits = min(spare // (len(factors) - index), (exact_limit(contract, factor) + 1).bit_length() - 1)
        if bits < 1:
            return None
        fills[factor.name] = Fill(1 << (bits - 1), (1 << (bits - 1)) - 1, is_signed=False)
        spare -= bits
    largest = depth * math.prod(fill.largest for fill in fills.values())
    formats = (computation.output.dtype.number, *precision.finished_formats(contract))
    room = min(number.max for number in formats) / 16
    scaled = _scaled(contract, fills, math.ceil(math.log2(largest / room)))
    return Inputs(_with_small_ds(contract, scaled), depth, True)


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
    kind = case.probe.partition("_")[0]
    formats = (computation.output.dtype.number, numerics.partial.number, numerics.epilogue_dtype.number)
    return (
        kind in keeps
        and keeps[kind](computation.epilogue)
        and shows_product(computation.epilogue, case.alpha, case.beta)
        and numerics.overflow != "saturate"
        and not any(number.is_integer for number in formats)
        and max(factor.dtype.parts for factor in computation.factors) == computation.acc.parts
    )


def _non_finite(contract: DataContract, case: Case, name: str, kind: NonFinite) -> Inputs | None:
    """Small whole numbers but in some of a's rows or b's columns. None is zero, which a kernel may skip."""
    computation = contract.computation
    fills, period = _small_numbers(contract, case)
    if period > 1 or contract.numerics.finite_only or computation.by_name[name].dtype.number.is_integer:
        return None
    by_row = name == computation.factors[0].name
    axis = computation.by_name[name].axes[-2 if by_row else -1]
    has_clean_sums = axis in computation.operation.output and case.size(axis) > 1
    if not has_clean_sums and not keeps_non_finite(contract, case):
        return None
    if kind is NonFinite.infinity:  # With one sign in each sum, infinities do not cancel to NaN.
        fills = {other: replace(fill, is_signed=False) for other, fill in fills.items()}
    fills[name] = replace(fills[name], non_finite=kind, by_row=by_row)
    return Inputs(_with_small_ds(contract, fills), case.size(computation.operation.summed), True)
