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

    def supervisor(self, site: Site) -> Supervisor:
        key = site.device, site.checker
        if key not in self._supervisors:
            self._supervisors[key] = Supervisor(site)
        return self._supervisors[key]

    def check(self, batch: Batch, site: Site) -> Iterator[Update]:
        """A failure is passed on only if its device is healthy just after it. Raises Unhealthy if not."""
        supervisor = self.supervisor(site)
        try:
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
