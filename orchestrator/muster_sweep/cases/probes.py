"""A case's input values: which probe gives them, and their seeds."""

import hashlib
from collections.abc import Callable
from functools import lru_cache, partial

from msgspec.structs import replace

from muster.model.computation import Computation
from muster.model.tensors import Tensor
from muster_sweep.cases import (
    bounded_probes,
    exact_probes,
    heavy_probes,
    masked_probes,
    mean_probes,
    output_probes,
    peak_probes,
    shifted_probes,
)
from muster_sweep.cases.case import EXACT_PROBES, Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.fills import KEPT, Fill, Inputs


def _in_all_passes(probe: mean_probes.Probe) -> mean_probes.Probe:
    for module in (mean_probes, shifted_probes, output_probes):
        probe = partial(module.with_passes, probe)
    return probe


#: Each takes the name of the factor that follows its own in a case, as in `range_a`.
_PROBES: dict[str, Callable[[DataContract, Case, str], Inputs | None]] = {
    "exact": _in_all_passes(exact_probes.exact),
    "periodic": _in_all_passes(exact_probes.periodic),
    "heavy": heavy_probes.heavy,
    "periodic-heavy": heavy_probes.heavy,
    "periodic-real": bounded_probes.real,
    "nan": exact_probes.nan,
    "inf": exact_probes.infinity,
    "real": bounded_probes.real,
    "single": bounded_probes.single,
    "ends": bounded_probes.ends,
    "peak": peak_probes.results,
    "masked": masked_probes.masked,
    "range": bounded_probes.over_range,
    "subnormal": bounded_probes.subnormal,
}


@lru_cache(maxsize=4096)
def _unseeded(contract: DataContract, case: Case) -> Inputs | None:
    kind, _, name = case.probe.partition("_")
    if name and all(name != factor.name for factor in contract.computation.factors):
        return None
    if case.is_empty and kind not in ("exact", "periodic"):
        return None
    seeks_extreme = kind in EXACT_PROBES and not contract.computation.reduction.adds
    if seeks_extreme and not case.k:
        return None
    inputs = (peak_probes.partitions if seeks_extreme else _PROBES[kind])(contract, case, name)
    if inputs is None:
        return None
    computation = contract.computation
    pairs = inputs.fills.items()
    fills = {name: fill and as_allowed(computation, computation.by_name[name], fill) for name, fill in pairs}
    return replace(inputs, fills=fills)


def as_allowed(computation: Computation, tensor: Tensor, fill: Fill) -> Fill:
    """An unsigned tensor gets the magnitudes that a signed one would, and a sparse one gets its zeros."""
    if not tensor.dtype.number.is_signed and not fill.centre:
        fill = replace(fill, is_signed=False, is_negative=False)
    if tensor.sparsity:
        (kept, length), in_rows = KEPT[tensor.sparsity], tensor.axes[-1] == computation.operation.summed
        fill = replace(fill, kept=kept, place_length=length, is_sparse_in_rows=in_rows)
    return fill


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
