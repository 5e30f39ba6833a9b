"""One process's executors, kept from batch to batch."""

from collections.abc import Iterator

from muster import Device
from muster_sweep.execution.batches import Batch, BatchCheck, Update
from muster_sweep.execution.health import require_health
from muster_sweep.execution.runner import Site
from muster_sweep.execution.supervisor import ExecutorError, Supervisor


class Crew:
    def __init__(self) -> None:
        self._supervisors: dict[tuple[Device, str | None], Supervisor] = {}
        self._examined: set[Supervisor] = set()

    def supervisor(self, site: Site) -> Supervisor:
        key = site.device, site.checker
        if key not in self._supervisors:
            self._supervisors[key] = Supervisor(site)
        return self._supervisors[key]

    def check(self, batch: Batch, site: Site) -> Iterator[Update]:
        """A device must be healthy before its first batch, and just after each failure. Raises Unhealthy."""
        supervisor = self.supervisor(site)
        try:
            if supervisor not in self._examined:
                require_health(supervisor)
                self._examined.add(supervisor)
            try:
                for update in BatchCheck(batch, supervisor).updates():
                    if update.has_failure:
                        require_health(supervisor)
                    yield update
            except ExecutorError:
                supervisor.load(())
                require_health(supervisor)
                raise
        except BaseException:  # Its executor may be in the middle of a request.
            self._supervisors.pop((site.device, site.checker)).close()
            raise

    def close(self) -> None:
        while self._supervisors:
            self._supervisors.popitem()[1].close()
