"""The cases that a sweep would give an instance, for `muster show`. None of its code runs."""

from collections.abc import Sequence
from typing import Any

from muster import Device, Instance, Manifest, Problem, Unavailable
from muster.model.signature import COUNTS
from muster_sweep.batches.records import Batch
from muster_sweep.batches.trials import Trials
from muster_sweep.planning.settings import Settings

#: What is assumed of a GPU that is not present.
_SM_COUNT, _MEMORY = 132, 80 << 30


def listed_cases(
    manifest: Manifest, instance: Instance, problems: Sequence[Problem], **options: Any
) -> dict[str, Any]:
    """`options` may give the level and the seed."""
    settings = Settings(**options)
    try:
        device = manifest.devices.running(instance)[0]
        basis = f"for {device}"
    except Unavailable:
        device = Device("", 0, "", instance.target, _SM_COUNT, _MEMORY)
        basis = f"for a device with {_SM_COUNT} multiprocessors, since none here can run it"
    if instance.decides_at_run_time:
        basis += "; a sweep first moves the sizes to the multiples that its `supports` wants"
    batch = Batch((0,), (instance,), tuple(problems) or (Problem(),), settings.level, settings.seed, None)
    cases = dict.fromkeys(case for case, _ in Trials(batch, device, lambda *_: None).cases())
    return {
        "cases": list(map(str, cases)),
        "derived": f"at the {settings.level} level with the seed {settings.seed}, {basis}",
        "largest": {name: max((case.size(name) for case in cases), default=0) for name in COUNTS},
    }
