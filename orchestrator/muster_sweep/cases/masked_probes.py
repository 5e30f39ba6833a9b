"""The probe that gives a reduction infinities, as a mask does. docs/checking.md gives its reasons."""

from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from muster.model.computation import Computation
from muster.model.dtypes import Layout
from muster.model.outputs import RESULT, Reduction
from muster.model.tensors import Role, Tensor
from muster_sweep.cases import epilogue_traits, precision, small_numbers
from muster_sweep.cases.candidate import Candidate
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.fills import MASKS, Inputs, NonFinite

_MASKINGS = {
    Layout.per_row: NonFinite.masked_rows,
    Layout.per_col: NonFinite.masked_columns,
    Layout.scalar: NonFinite.masked_matrix,
}
#: A tensor with fewer lines gets more passes, until they have had so many of the masks.
_FEWEST_MASKS = 6
#: Lines that take each mask several times, and the length of a long one.
_MANY, _LONG = 5 * MASKS + 1, 4099


def may_give_nan(computation: Computation, masked: Tensor) -> bool:
    """Whether its infinities are summed. Compensated sums and split products turn them into NaN."""
    return masked.role is Role.factor and bool(computation.operation.summed) and computation.reduction.adds


def _may_be_masked(computation: Computation, tensor: Tensor) -> bool:
    """A kernel may skip a product with 0, and may multiply each term by a scale, whatever its sign."""
    if tensor.role is Role.factor and any(f.quantization or f.sparsity for f in computation.factors):
        return False
    is_scale = any(tensor.name in epilogue_traits.scales(formula) for formula in computation.formulas)
    return tensor.dtype.number.has_infinity and not is_scale


def _reaches(computation: Computation, tensor: Tensor, statistic: Tensor) -> bool:
    names = frozenset(("acc", "acc0", "acc1") if tensor.role is Role.factor else (tensor.name,))
    names |= {RESULT} if epilogue_traits.carries_infinity(computation.epilogue, names) else set()
    return epilogue_traits.carries_infinity(statistic.value, names)


@lru_cache(maxsize=4096)
def _targets(contract: DataContract) -> tuple[tuple[Tensor, NonFinite], ...]:
    """For each way in which values are combined, the input to mask, and along which lines."""
    computation, first = contract.computation, contract.computation.factors[0]
    formats = precision.working_formats(contract)
    if contract.numerics.finite_only or computation.acc.parts == 2:
        return ()
    is_held, targets = all(number.has_infinity for number in formats), []
    if computation.reduction is not Reduction.sum and is_held and _may_be_masked(computation, first):
        targets.append((first, NonFinite.masked_stacks))
    for statistic in computation.statistics if contract.numerics.epilogue_dtype.number.has_infinity else ():
        factor = computation.factors[-1] if statistic.layout is Layout.per_col else first
        tensors = sorted(
            (*[factor] * is_held, *computation.epilogue_inputs), key=lambda t: may_give_nan(computation, t)
        )
        fit = [t for t in tensors if _may_be_masked(computation, t) and _reaches(computation, t, statistic)]
        targets += [(tensor, _MASKINGS[statistic.layout]) for tensor in fit[:1]]
    return tuple(dict.fromkeys(targets))


def _lines(tensor: Tensor, masking: NonFinite, case: Case) -> int:
    rows, columns = (1 if axis == "1" else case.size(axis) for axis in tensor.axes[-2:])
    counts = {NonFinite.masked_rows: rows, NonFinite.masked_columns: columns, NonFinite.masked_matrix: 1}
    return counts.get(masking, rows * columns)


def masked(contract: DataContract, case: Case, _: str) -> Inputs | None:
    """Small whole numbers, with infinities along the lines that are combined."""
    computation = contract.computation
    passes = [
        (tensor, masking, phase)
        for tensor, masking in _targets(contract)
        for phase in range(0, _FEWEST_MASKS, _lines(tensor, masking, case))
    ]
    if case.part >= len(passes):
        return None
    tensor, masking, phase = passes[case.part]
    fills = dict(small_numbers.small_fills(contract, 2))
    for other in computation.factors if tensor.role is Role.factor else ():
        # Products keep an infinity's sign, so that a sum does not meet both.
        fills[other.name] = replace(fills[other.name], is_signed=other is tensor)
    with_ds = small_numbers.with_small_ds(contract, fills)
    own, depth = with_ds[tensor.name], case.size(computation.operation.summed)
    assert own
    stacked = depth if masking is NonFinite.masked_stacks else 0
    with_ds[tensor.name] = replace(own, non_finite=masking, phase=phase, depth=stacked)
    return Inputs(with_ds, depth, True, len(passes))


def candidates(contract: DataContract, tm: int, tn: int, tk: int) -> Iterator[Candidate]:
    """Lines that end in a partial tile, and long ones, which may be cut into chunks that are all masked.

    The poison is finite, so that it cannot pass for a result.
    """
    usual = Candidate(tm + 1, tn + 3, 2, probe="masked", scalars=(1, 1), poison="large")
    for masking in dict.fromkeys(masking for _, masking in _targets(contract)):
        if masking is NonFinite.masked_stacks:
            yield from (usual, replace(usual, m=2, n=_MANY // 2, k=2 * tk + 1, batch=2, split_k=2))
            yield replace(usual, m=1, n=MASKS, k=_LONG)
        elif masking is NonFinite.masked_rows:
            yield from (replace(usual, m=max(usual.m, _MANY)), replace(usual, m=MASKS, n=_LONG))
        elif masking is NonFinite.masked_columns:
            yield from (replace(usual, n=max(usual.n, _MANY)), replace(usual, m=_LONG, n=MASKS))
        else:
            yield from (usual, replace(usual, m=2, n=_LONG))
