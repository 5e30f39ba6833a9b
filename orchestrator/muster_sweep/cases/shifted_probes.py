"""The sparse passes of the exact probes, for a GEMM in which both factors have zero points or offsets.

A stored 0 then takes no term out of a sum, so the usual values give exact sums only at a short k.
"""

import math
from functools import lru_cache

from msgspec.structs import replace

from muster.model.tensors import Tensor
from muster_sweep.cases import exact_probes, scaling, small_numbers
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.fills import Fill, Inputs
from muster_sweep.cases.mean_probes import Probe
from muster_sweep.cases.periods import core_of

_ZEROS = Fill(0, 0)
#: In the cancelling pass, about this many terms of a sum are not zero.
_UNCANCELLED = 4


def with_passes(probe: Probe, contract: DataContract, case: Case, name: str) -> Inputs:
    """The usual values come last. They show only gross faults, but have both factors' zero points."""
    usual, centres = probe(contract, case, name), _centres(contract)
    if not centres or case.is_empty or exact_probes.shows_every_term(contract, case):
        return usual
    counts = {factor: probe(_unshifted(contract, factor), case, name).parts for factor in centres}
    cancelling = _cancelling(contract, case)
    parts = sum(counts.values()) + bool(cancelling) + 1
    part = case.part % parts
    for factor, count in counts.items():
        if part < count:
            own = probe(_unshifted(contract, factor), replace(case, part=part), name)
            fills = {tensor: own.fills.get(tensor, _ZEROS) for tensor in usual.fills}
            sparse = replace(own.fills[factor.name] or _ZEROS, centre=centres[factor])
            while sparse.exponent > 0 and not scaling.is_held(factor, sparse):
                sparse = replace(sparse, exponent=sparse.exponent - 1)
            fills[factor.name] = sparse
            return replace(own, fills=fills, parts=parts)
        part -= count
    if cancelling and not part:
        return replace(cancelling, parts=parts)
    return replace(
        _without_signs(contract, usual) if has_two_shift_matrices(contract) else usual, parts=parts
    )


def _cancelling(contract: DataContract, case: Case) -> Inputs | None:
    """One factor's zero points and offsets cancel nearly all of its stored numbers, so the results are small.

    The other's values are only its zero points and offsets. Their product is then exact, in every term.
    """
    if not has_two_shift_matrices(contract):
        return None
    computation, (own, centre) = contract.computation, next(iter(_centres(contract).items()))
    shifts = {factor: len(computation.parts_of(factor).keys() - {"scale"}) for factor in computation.factors}
    units = math.prod(2 * count + 1 if factor == own else count for factor, count in shifts.items())
    depth, fills = case.size(summed := computation.operation.summed), {}
    if depth * units > small_numbers.budget_of(contract, case.alpha, case.beta):
        return None
    for factor in computation.factors:
        fills[factor.name] = Fill(0, 0, centre=small_numbers.small_fills(contract, 1)[factor.name].centre)
        for part, tensor in computation.parts_of(factor).items():
            is_signed = factor != own and part == "scale" and small_numbers.takes_sign(tensor)
            fills[tensor.name] = Fill(1, 0, is_signed=is_signed, is_negative=part == "offset")
    weights = exact_probes.stagger(own, summed, core_of(computation, case) or case)[0]
    period = max(depth // _UNCANCELLED, 1)
    fills[own.name] = replace(Fill(1, 0), centre=centre + shifts[own], period=period, **weights)
    others = (factor for factor in computation.factors if factor != own)
    fills = scaling.scaled_up(contract, fills, scaling.shortfall(contract, fills), depth, others)
    moved = [own, *(tensor for part, tensor in computation.parts_of(own).items() if part != "scale")]
    for exponent in range(1, scaling.shortfall(contract, fills) + 1):  # The centre grows with its shifts.
        larger = fills | {tensor.name: replace(fills[tensor.name], exponent=exponent) for tensor in moved}
        larger[own.name] = replace(larger[own.name], centre=centre + (shifts[own] << exponent))
        fills = larger if scaling.fits(contract, larger, depth) else fills
    return Inputs(small_numbers.with_small_ds(contract, fills), depth, True)


def _without_signs(contract: DataContract, inputs: Inputs) -> Inputs:
    """The products of two zero points or offsets would otherwise cancel, to less than a long sum's bound."""
    computation, fills = contract.computation, dict(inputs.fills)
    for name in (part.name for own in computation.factors for part in computation.parts_of(own).values()):
        fills[name] = replace(fills[name] or _ZEROS, is_signed=False)
    return replace(inputs, fills=fills)


def has_two_shift_matrices(contract: DataContract) -> bool:
    """Whether the sparse passes lack the product of the factors' zero points or offsets."""
    computation = contract.computation
    return sum(bool(computation.parts_of(own).keys() - {"scale"}) for own in computation.factors) == 2


@lru_cache(maxsize=4096)
def _centres(contract: DataContract) -> dict[Tensor, int]:
    """The factors that take turns to be sparse, each with the stored number that then stands for 0."""
    factors = contract.computation.factors
    if len(factors) < 2 or exact_probes.may_be_thinned(contract.computation):
        return {}
    centres = {own: small_numbers.small_fills(contract, 1)[own.name].centre for own in factors}
    return {
        own: at for own, at in centres.items() if own.quantization and own.quantization.constant_zero == at
    }


@lru_cache(maxsize=4096)
def _unshifted(contract: DataContract, factor: Tensor) -> DataContract:
    """The same contract, but that a factor has no zero points or offsets."""
    assert factor.quantization
    plain = replace(factor, quantization=replace(factor.quantization, zero=None, offset=None))
    tensors = tuple(plain if own == factor else own for own in contract.computation.tensors)
    return replace(contract, computation=replace(contract.computation, tensors=tensors))
