"""One process's executors, kept from batch to batch."""

from collections.abc import Iterator

from muster import Device
from muster_sweep.execution.batches import BatchCheck, Update
from muster_sweep.execution.supervisor import Supervisor
from muster_sweep.runs.plan import Assignment


class Crew:
    """Workers are numbered, and each takes the device of its own number among those that can run a batch."""

    def __init__(self, worker: str) -> None:
        self._number = int("".join(filter(str.isdecimal, worker)) or 0)
        self._supervisors: dict[tuple[Device, str | None], Supervisor] = {}

    def check(self, assignment: Assignment) -> Iterator[Update]:
        site = assignment.sites[self._number % len(assignment.sites)]
        key = site.device, site.checker
        if key not in self._supervisors:
            self._supervisors[key] = Supervisor(site)
        try:
            yield from BatchCheck(assignment.batch, self._supervisors[key]).updates()
        except BaseException:  # Its executor may be in the middle of a request.
            self._supervisors.pop(key).close()
            raise

    def close(self) -> None:
        while self._supervisors:
            self._supervisors.popitem()[1].close()
