"""Further exact passes for the outputs that round away what the first one shows."""

from bisect import bisect
from functools import lru_cache
from itertools import accumulate

from msgspec.structs import replace

from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.fills import Inputs
from muster_sweep.cases.mean_probes import Probe
from muster_sweep.cases.windows import window_of


def with_passes(probe: Probe, contract: DataContract, case: Case, name: str) -> Inputs:
    """Each gets the passes that it would get as the only output."""
    if not (coarser := _coarser(contract)):
        return probe(contract, case, name)
    contracts = (contract, *coarser)
    starts = list(accumulate((probe(own, case, name).parts for own in contracts), initial=0))
    index = bisect(starts, part := case.part % starts[-1]) - 1
    return replace(probe(contracts[index], replace(case, part=part - starts[index]), name), parts=starts[-1])


@lru_cache(maxsize=4096)
def _coarser(contract: DataContract) -> tuple[DataContract, ...]:
    computation, found = contract.computation, []
    for output in computation.outputs[1:]:
        tensors = tuple(own for own in computation.tensors if own == output or own not in computation.outputs)
        alone = replace(contract, computation=replace(computation, tensors=tensors))
        if (step := window_of(alone).step) >= 1 and step > window_of(contract).step:
            found.append(alone)
    return tuple(found)
