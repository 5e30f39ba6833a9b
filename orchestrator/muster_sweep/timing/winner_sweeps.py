"""The default sweep that a winner must pass, since a selection also runs it on shapes that were not timed."""

from collections.abc import Callable

from muster import Device, Instance, Manifest, Problem
from muster_sweep.batches.check import BatchCheck
from muster_sweep.batches.records import Batch
from muster_sweep.execution.health import require_health
from muster_sweep.execution.supervisor import Supervisor
from muster_sweep.planning.specs import make_spec
from muster_sweep.timing.verifying import blaming_the_device
from muster_sweep.verdicts import Verdict


class WinnerSweeps:
    """Sweeps one instance at a time, each in an executor of its own."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._supervisors: dict[Device, Supervisor] = {}

    def failure(self, manifest: Manifest, built: Instance, device: Device, split_k: int | None) -> str | None:
        """Why an instance does not pass its derived cases, or those at one split_k. Raises ExecutorError."""
        if device not in self._supervisors:
            self._supervisors[device] = Supervisor(make_spec(manifest, device, None, 1, self._note))
        supervisor = self._supervisors[device]
        supervisor.replace_executor()
        batch = Batch((0,), (built,), (Problem(split_k=split_k),), "default", 0, None)
        with blaming_the_device(device):
            updates = list(BatchCheck(batch, supervisor).updates())
            ((_, verdict, reason),) = (finished for update in updates for finished in update.finished)
            if verdict is Verdict.passed:
                return None
            require_health(supervisor)
        findings = {finding.verdict: finding for update in updates for _, finding in update.findings}
        if finding := findings.get(verdict):
            reason = f"{finding.message} ({finding.repro})"
        at = f" at split_k={split_k}" if split_k else ""
        return f"its verdict is {verdict} in a default sweep{at}: {reason}"

    def close(self) -> None:
        for supervisor in self._supervisors.values():
            supervisor.close()
