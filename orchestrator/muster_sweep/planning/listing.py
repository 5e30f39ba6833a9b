"""The cases that a sweep would give an instance, for `muster show`. None of its code runs."""

from collections.abc import Sequence
from typing import Any

from muster import Device, Instance, Manifest, Problem, Unavailable, Unsupported
from muster.launch.binding import accepted_values
from muster.model.signature import COUNTS
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import data_contract
from muster_sweep.cases.derive import Deriver, cases_for_problem
from muster_sweep.planning.settings import Settings

#: What is assumed of a GPU that is not present.
_SM_COUNT, _MEMORY = 132, 80 << 30


def listed_cases(
    manifest: Manifest, instance: Instance, problems: Sequence[Problem], **options: Any
) -> dict[str, Any]:
    """`options` may give the level and the seed."""
    settings, contract = Settings(**options), data_contract(instance)
    try:
        device = manifest.devices.running(instance)[0]
        basis = f"for {device}"
    except Unavailable:
        device = Device("", 0, "", instance.target, _SM_COUNT, _MEMORY)
        basis = f"for a device with {_SM_COUNT} multiprocessors, since none here can run it"
    if instance.decides_at_run_time:
        basis += "; a sweep first moves the sizes to the multiples that its `supports` wants"
    cases: dict[Case, None] = {}
    for problem in problems or [Problem()]:
        try:
            pinned = accepted_values(instance, contract.parameters, problem.given())
        except Unsupported:
            continue
        if all(size in pinned for size in contract.computation.operation.sizes):
            cases |= dict.fromkeys(cases_for_problem(contract, pinned, settings.level, settings.seed))
        else:
            deriver = Deriver(instance, contract, device, pinned)
            cases |= dict.fromkeys(deriver.derive(settings.level, settings.seed).cases)
    return {
        "cases": list(map(str, cases)),
        "derived": f"at the {settings.level} level with the seed {settings.seed}, {basis}",
        "largest": {name: max((case.size(name) for case in cases), default=0) for name in COUNTS},
    }
