"""The sparse passes of the exact probes, for a GEMM in which both factors have zero points or offsets.

A stored 0 then takes no term out of a sum, so the usual values give exact sums only at a short k.
"""

from functools import lru_cache

from msgspec.structs import replace

from muster.model.tensors import Tensor
from muster_sweep.cases import exact_probes, small_numbers
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.fills import Fill, Inputs
from muster_sweep.cases.mean_probes import Probe

_ZEROS = Fill(0, 0)


def with_passes(probe: Probe, contract: DataContract, case: Case, name: str) -> Inputs:
    """The usual values come last. They show only gross faults, but have both factors' zero points."""
    usual, centres = probe(contract, case, name), _centres(contract)
    if not centres or case.is_empty or exact_probes.shows_every_term(contract, case):
        return usual
    counts = {factor: probe(_unshifted(contract, factor), case, name).parts for factor in centres}
    parts = sum(counts.values()) + 1
    part = case.part % parts
    for factor, count in counts.items():
        if part < count:
            own = probe(_unshifted(contract, factor), replace(case, part=part), name)
            fills = {tensor: own.fills.get(tensor, _ZEROS) for tensor in usual.fills}
            fills[factor.name] = replace(own.fills[factor.name] or _ZEROS, centre=centres[factor])
            return replace(own, fills=fills, parts=parts)
        part -= count
    return replace(
        _without_signs(contract, usual) if has_two_shift_matrices(contract) else usual, parts=parts
    )


def _without_signs(contract: DataContract, inputs: Inputs) -> Inputs:
    """The products of two zero points or offsets would otherwise cancel, to less than a long sum's bound."""
    computation, fills = contract.computation, dict(inputs.fills)
    for name in (part.name for own in computation.factors for part in computation.parts_of(own).values()):
        fills[name] = replace(fills[name] or _ZEROS, is_signed=False)
    return replace(inputs, fills=fills)


def has_two_shift_matrices(contract: DataContract) -> bool:
    """Whether only the last pass has both factors' zero points or offsets, and so their product."""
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
