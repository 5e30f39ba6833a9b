"""Each probe's input values. docs/checking.md gives the reasons behind them."""

import hashlib
import math
from collections.abc import Callable
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from muster import DType, Layout
from muster.model import epilogues
from muster.model.dtypes import Format
from muster.model.tensors import Tensor
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract

#: The exact probe's ds are whole numbers up to this.
D_AMPLITUDE = 4
#: Up to this many sparse passes give every element every k. More only give every k to some elements.
_FULL_PASSES = 8
_CURVES = {"sigmoid", "tanh", "exp", "phi", "min", "select", "div"}


class Fill(Struct, frozen=True):
    """An operand's values: ±(low + random bits under `mask`) · 2^e, clamped to the dtype.

    e is `exponent`, plus random bits under `jitter`, plus a number below `spread` for each row or column.
    """

    low: int
    mask: int
    exponent: int = 0
    jitter: int = 0
    spread: int = 0
    spread_by_row: bool = False
    is_signed: bool = True
    #: A value is zero unless the weighted sum of its indices, plus `phase`, is a multiple of `period`.
    period: int = 1
    phase: int = 0
    plane_weight: int = 0
    row_weight: int = 0
    column_weight: int = 0
    seed: int = 0

    @property
    def largest(self) -> float:
        """The largest magnitude, where there is no spread."""
        return math.ldexp(self.low + self.mask, self.exponent + self.jitter)


class Inputs(Struct, frozen=True):
    #: None stands for poison: an operand that must have no effect.
    fills: dict[str, Fill | None]
    #: The most products in one sum that are not zero.
    terms: int
    #: Whether the values of a and b are whole multiples of 2^exponent.
    is_integral: bool
    #: How many cases, with `part` 0, 1, …, make up the probe.
    parts: int = 1


def sum_bits(contract: DataContract) -> int | None:
    """The fraction bits that every partial sum keeps, or None if sums are integers."""
    acc, numerics = contract.computation.acc.number, contract.numerics
    bits = [number.precision for number in (acc, numerics.partial.number) if not number.is_integer]
    if numerics.acc_bits < acc.precision:
        bits.append(numerics.acc_bits)
    return min(bits, default=None)


def sum_limit(contract: DataContract) -> int:
    """Sums of whole numbers are exact, in any order, while their magnitudes add up to no more than this."""
    bits = sum_bits(contract)
    limits = (contract.computation.acc.number.exact_limit, contract.numerics.partial.number.exact_limit)
    return min(*limits, 2 << (50 if bits is None else min(bits, 50)))


def sum_max(contract: DataContract) -> float:
    return min(contract.computation.acc.number.max, contract.numerics.partial.number.max)


def scalar_units(contract: DataContract, case: Case) -> tuple[float, float]:
    """|alpha| and |beta| as multiples of the largest power of two, up to 1, that divides both."""
    used = epilogues.variables(contract.computation.epilogue)
    scalars = [getattr(case, name) if name in used else 1 for name in ("alpha", "beta")]
    parts = [float(part) for value in scalars for part in (value.real, value.imag)]
    unit = float(min(max(part.as_integer_ratio()[1] for part in parts), 1 << 64))
    return (abs(parts[0]) + abs(parts[1])) * unit, (abs(parts[2]) + abs(parts[3])) * unit


@lru_cache(maxsize=4096)
def _unseeded(contract: DataContract, case: Case) -> Inputs | None:
    kind, _, operand = case.probe.partition("_")
    if operand and operand not in _factors(contract):
        return None
    inputs = _PROBES[kind](contract, case, operand)
    return inputs and _without_negatives(contract, inputs)


def _without_negatives(contract: DataContract, inputs: Inputs) -> Inputs:
    """An unsigned tensor gets the magnitudes that a signed one would."""
    fills = dict(inputs.fills)
    for tensor in contract.computation.inputs:
        if not tensor.dtype.number.is_signed and (fill := fills[tensor.name]):
            fills[tensor.name] = replace(fill, is_signed=False)
    return replace(inputs, fills=fills)


def has_signed_products(contract: DataContract) -> bool:
    return any(factor.dtype.number.is_signed for factor in contract.computation.factors)


def shape_of_inputs(contract: DataContract, case: Case) -> Inputs | None:
    """A case's inputs but for their seeds, or None if its probe can tell nothing about this problem."""
    plain = Case(
        case.m, case.n, case.k, case.batch, case.split_k, case.alpha, case.beta, case.probe, case.part
    )
    return _unseeded(contract, plain)


def inputs_of(contract: DataContract, case: Case) -> Inputs | None:
    """A case's inputs. They depend on its identity alone, and not on its padding, fences or poison."""
    if (inputs := shape_of_inputs(contract, case)) is None:
        return None
    identity = (case.m, case.n, case.k, case.batch, case.probe, case.part, case.place, case.seed)
    seed = int.from_bytes(hashlib.blake2b(repr(identity).encode(), digest_size=7).digest())
    fills = {
        name: fill and replace(fill, seed=seed * 16 + index)
        for index, (name, fill) in enumerate(inputs.fills.items())
    }
    return replace(inputs, fills=fills | dict.fromkeys(contract.computation.unread(case.beta)))


def _factors(contract: DataContract) -> dict[str, DType]:
    return {tensor.name: tensor.dtype for tensor in contract.computation.factors}


def _ds(contract: DataContract) -> dict[str, DType]:
    return {tensor.name: tensor.dtype for tensor in contract.computation.epilogue_inputs}


def _depth(contract: DataContract, case: Case) -> int:
    return case.size(contract.computation.operation.summed)


def _budget(contract: DataContract, case: Case) -> int:
    """What the products' magnitudes may add up to. Half of the limit is left for ds that join the sum."""
    widening = math.prod(dtype.parts for dtype in _factors(contract).values())
    return int(sum_limit(contract) / 2 / max(scalar_units(contract, case)[0], 1) / widening)


def _scaled(contract: DataContract, fills: dict[str, Fill], shift: int) -> dict[str, Fill]:
    """Divide the products by up to 2^shift, as far as everything stays a normal number."""
    narrowest = max(
        contract.numerics.partial.number.min_exponent, contract.computation.acc.number.min_exponent
    )
    shift = min(shift, -narrowest - 2)
    scaled = {}
    for name, dtype in _factors(contract).items():
        room = 0 if dtype.number.is_integer else fills[name].low.bit_length() - 1 - dtype.number.min_exponent
        taken = max(min(shift, room), 0)
        scaled[name] = replace(fills[name], exponent=-taken)
        shift -= taken
    return scaled


def _with_small_ds(contract: DataContract, fills: dict[str, Fill]) -> dict[str, Fill | None]:
    return {**fills, **{name: Fill(1, D_AMPLITUDE - 1) for name in _ds(contract)}}


def _exact(contract: DataContract, case: Case, _: str) -> Inputs:
    """Small whole numbers, so that sums are exact and the loss of one product shows in the output."""
    computation, depth = contract.computation, _depth(contract, case)
    count, out = len(_factors(contract)), computation.output.dtype.number
    wraps = out.is_integer and contract.numerics.overflow == "wrap"
    visible = min(contract.numerics.epilogue_dtype.number.exact_limit, math.inf if wraps else out.exact_limit)
    budget = _budget(contract, case)
    for amplitude in (4, 2, 1):
        product = amplitude**count
        typical = math.sqrt((amplitude + 1) * (2 * amplitude + 1) / 6) ** count
        # With a scalar such as 0.3 nothing is exact, so keep the bound on the sum's error below one product.
        exact_terms = budget // product if budget >= 4 else math.sqrt(sum_limit(contract) / 8 / product) - 4
        visible_terms = visible / product
        if has_signed_products(contract):  # They cancel, so a sum grows only as the root of their number.
            visible_terms = max(visible_terms, (visible / 4 / typical) ** 2)
        terms = max(int(min(exact_terms, visible_terms)), 0)
        if terms >= depth:
            break
    period = -(-depth // max(terms, 1))
    terms = -(-depth // period)
    fills = {name: Fill(1, amplitude - 1) for name in _factors(contract)}
    if any(instruction in _CURVES for instruction, _ in epilogues.program(computation.epilogue)):
        # Bring sums to where the function bends, or it would flatten a lost product away.
        fills = _scaled(contract, fills, math.ceil(math.log2(typical * math.sqrt(terms) / 3)))
    parts = 1
    sparse = computation.factors[0]
    if period > 1 and computation.operation.summed in sparse.axes:
        weights, lines = _stagger(sparse, computation.operation.summed, case)
        step = 1 if period <= _FULL_PASSES else lines
        parts = -(-period // step)
        phase = case.part * step % period
        fills[sparse.name] = replace(fills[sparse.name], period=period, phase=phase, **weights)
    else:
        terms = depth
    return Inputs(_with_small_ds(contract, fills), terms, True, parts)


def _stagger(factor: Tensor, summed: str, case: Case) -> tuple[dict[str, int], int]:
    """Weights that start each of a factor's sums at another k, and the number of those sums."""
    weights, sums = {summed: 1}, 1
    for axis in reversed(factor.axes):
        if axis not in (summed, "1"):
            weights[axis] = sums
            sums *= case.size(axis)
    *stack, row, column = (weights.get(axis, 0) for axis in factor.axes)
    return {"plane_weight": stack[0] if stack else 0, "row_weight": row, "column_weight": column}, sums


def _heavy(contract: DataContract, case: Case, _: str) -> Inputs | None:
    """The largest positive whole numbers whose sums are exact. A narrower partial sum cannot hold them."""
    factors, depth = _factors(contract), _depth(contract, case)
    spare = (_budget(contract, case) // depth).bit_length() - 1
    if spare < 2 * len(factors):
        return None
    fills = {}
    by_precision = sorted(factors.items(), key=lambda item: item[1].number.precision)
    for index, (name, dtype) in enumerate(by_precision):
        bits = min(
            spare // (len(factors) - index),
            dtype.number.exact_limit.bit_length() - (not dtype.number.is_integer),
        )
        fills[name] = Fill(1 << (bits - 1), (1 << (bits - 1)) - 1, is_signed=False)
        spare -= bits
    largest = depth * math.prod(fill.largest for fill in fills.values())
    room = min(contract.computation.output.dtype.number.max, contract.numerics.epilogue_dtype.number.max) / 16
    return Inputs(
        _with_small_ds(contract, _scaled(contract, fills, math.ceil(math.log2(largest / room)))), depth, True
    )


def _ordinary(number: Format, fraction_bits: int, integer_bits: int) -> Fill:
    """Floats from 1/8 to 2 with every fraction bit in use, or integers over their range."""
    if number.is_integer:
        # An unsigned byte's top bit must be in use at any k, or it could be taken for a sign unnoticed.
        bits = integer_bits if number.is_signed else max(integer_bits, 8)
        return Fill(1, (1 << min(number.precision, bits)) - 1)
    return Fill(1 << fraction_bits, (1 << fraction_bits) - 1, -3 - fraction_bits, jitter=3)


def _real(contract: DataContract, case: Case, _: str) -> Inputs | None:
    depth, bits, factors = _depth(contract, case), sum_bits(contract), _factors(contract)
    if bits is not None and depth + case.split_k > 2**bits / 4:
        return None  # The bound would let anything through.
    integer_bits = max((30 - depth.bit_length()) // len(factors), 7)
    fills: dict[str, Fill | None] = {
        name: _ordinary(dtype.number, dtype.number.fraction_bits, integer_bits)
        for name, dtype in factors.items()
    }
    fills |= {
        name: _ordinary(dtype.number, dtype.number.precision, 27) for name, dtype in _ds(contract).items()
    }
    return Inputs(fills, depth, False)


def _over_range(fill: Fill, number: Format, top: int, by_row: bool) -> Fill:
    """Give each row or column its own exponent, from the least normal one up to `top`."""
    fraction_bits = fill.low.bit_length() - 1
    spread = max(top - number.min_exponent + 1, 1)
    return replace(fill, exponent=number.min_exponent - fraction_bits, spread=spread, spread_by_row=by_row)


def _range(contract: DataContract, case: Case, wide: str) -> Inputs | None:
    """One factor over its dtype's range, extremes included, and the ds over theirs along the other axis."""
    factors, inputs = _factors(contract), _real(contract, case, "")
    number = factors[wide].number
    if inputs is None or number.is_integer:
        return None
    fills = {name: fill for name, fill in inputs.fills.items() if fill}
    room = math.log2(sum_max(contract)) - math.log2(4 * inputs.terms)
    for name, dtype in factors.items():
        if name != wide:  # Make the other factor small enough that the sums do not overflow.
            needed = math.ceil(number.max_exponent + 1 + math.log2(fills[name].largest) - room)
            shift = 0 if dtype.number.is_integer else max(min(needed, -3 - dtype.number.min_exponent), 0)
            fills[name] = replace(fills[name], exponent=fills[name].exponent - shift)
            room -= math.log2(fills[name].largest)
    fits = room >= number.max_exponent + 1 or len(factors) == 1
    top = number.max_exponent if fits else int(room) - 4
    by_row = wide == contract.computation.factors[0].name
    fills[wide] = _over_range(fills[wide], number, top, by_row)
    for tensor in contract.computation.epilogue_inputs:
        varies = tensor.layout is (Layout.per_col if by_row else Layout.per_row)
        if (varies or not tensor.is_broadcast) and not (number := tensor.dtype.number).is_integer:
            fills[tensor.name] = _over_range(fills[tensor.name], number, number.max_exponent, not by_row)
    return replace(inputs, fills=dict(fills))


def _subnormal(contract: DataContract, case: Case, tiny: str) -> Inputs | None:
    dtypes, inputs = {tiny: _factors(contract)[tiny], **_ds(contract)}, _real(contract, case, "")
    if inputs is None or contract.numerics.flush or dtypes[tiny].number.is_integer:
        return None
    if any(dtype.number.has_unused_bits for dtype in _factors(contract).values()):
        return None
    fills = dict(inputs.fills)
    for name, dtype in dtypes.items():
        if not (number := dtype.number).is_integer:
            fills[name] = Fill(1, (1 << number.precision) - 1, number.min_exponent - number.precision)
    return replace(inputs, fills=fills)


_PROBES: dict[str, Callable[[DataContract, Case, str], Inputs | None]] = {
    "exact": _exact,
    "heavy": _heavy,
    "real": _real,
    "range": _range,
    "subnormal": _subnormal,
}
