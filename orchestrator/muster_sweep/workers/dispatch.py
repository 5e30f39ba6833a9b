"""Handing out a plan's items, storing what comes back, and going on without the devices that are lost."""

import os
import pickle
from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from muster import Instance
from muster.launch.opened_files import UNSEEN
from muster_sweep.batches.records import Update
from muster_sweep.planning.hosts import LOCAL, Host
from muster_sweep.planning.plan import Plan
from muster_sweep.planning.pool import PoolDevice
from muster_sweep.store.opened import OpenedTable
from muster_sweep.store.writing import Store
from muster_sweep.workers import shipping
from muster_sweep.workers.progress import Progress

#: How often an item is handed out again after its worker was killed.
_RETRIES = 8


class Dispatch:
    def __init__(self, plan: Plan, store: Store, progress: Progress, stops_at_failure: bool) -> None:
        self.plan, self.items, self.sender = plan, plan.items, shipping.Sender()
        #: The unfinished items, in order.
        self.waiting = dict.fromkeys(range(len(plan.items)))
        #: Failures that belong to no instance.
        self.errors: list[str] = []
        self._store = store
        self._lost: set[PoolDevice] = set()
        self._working_on: dict[int, PoolDevice] = {}
        #: The instance of each job in the item that a worker holds, and its files.
        self._instances: dict[int, dict[int, Instance]] = {}
        self._files: dict[int, dict[int, dict[str, str]]] = {}
        with store.transaction() as database:
            self._opened = OpenedTable(database)
        #: The workers whose device was retired in the middle of their item.
        self._cut_short: set[int] = set()
        self._crashes: Counter[int] = Counter()
        self._progress, self._stops_at_failure = progress, stops_at_failure

    def usable(self, devices: Iterable[PoolDevice]) -> list[PoolDevice]:
        return [device for device in devices if device not in self._lost]

    def can_run(self, item: int) -> bool:
        return bool(self.usable(self.items[item].devices))

    @property
    def has_work(self) -> bool:
        return not self.is_stopped and any(map(self.can_run, self.waiting))

    @property
    def is_stopped(self) -> bool:
        """Whether a failure ends the sweep, with work left."""
        return self._stops_at_failure and bool(self._progress.failed) and bool(self.waiting)

    def take(self, worker: int, pending: list[int]) -> tuple[int, bytes] | None:
        """The first pending item that a worker can run, and a message that holds its unfinished jobs."""
        devices = self.usable(self.plan.workers[worker])
        found = ((i, device) for device in devices for i in pending if device in self.items[i].devices)
        if not (choice := next(found, None)):
            return None
        item, device = choice
        self._working_on[worker] = device
        self._cut_short.discard(worker)
        batches = []
        for planned in self.items[item].batches:
            checkpoints = self._store.checkpoints(job for job, _ in planned.jobs)
            if jobs := tuple(pair for pair in planned.jobs if pair[0] in checkpoints):
                begun = {job: checkpoint for job, checkpoint in checkpoints.items() if checkpoint.done}
                batches.append(self.plan.batch(replace(planned, jobs=jobs), device, begun))
        fingerprints, instances = self.plan.fingerprints, [i for batch in batches for i in batch.instances]
        jobs_of_item = (job for batch in batches for job in batch.jobs)
        self._instances[worker] = by_job = dict(zip(jobs_of_item, instances, strict=True))
        self._files[worker] = {job: fingerprints.files(instance) for job, instance in by_job.items()}
        digests = {} if device.host.name == LOCAL else self.sender.list(instances, fingerprints)
        return item, pickle.dumps((self.plan.specs[device], batches, digests))

    def receive(self, worker: int, update: Update) -> None:
        device = self._working_on[worker]
        # Changed files are noted first. Otherwise a kill could leave passes for a binary that never ran.
        files = {path for job in update.jobs for path in self._files[worker][job]}
        self._store.record_changed_files(self.plan.fingerprints.changed(sorted(files)))
        if update.opened:
            self._record_opened(worker, update)
        self._store.add(update, str(device), device.model)
        self._progress.add(update)

    def _record_opened(self, worker: int, update: Update) -> None:
        files = [(os.fsdecode(path), digest) for path, digest in update.opened]
        if self._working_on[worker].host.name != LOCAL:
            files = [UNSEEN]
        fingerprints, instances = self.plan.fingerprints, self._instances[worker]
        openers = {
            (fingerprints.of(instances[job]), tuple(self._files[worker][job]))
            for job in update.openers
            if fingerprints.may_open_files(instances[job])
        }
        with self._store.transaction():
            for fingerprint, binaries in openers:
                self._opened.add(fingerprint, files, binaries)

    def retire(self, worker: int, cause: str) -> None:
        """The worker's device has failed its health check."""
        self._cut_short.add(worker)
        if (device := self._working_on[worker]) not in self._lost:
            self._lost.add(device)
            self.plan.notes.append(f"{device} failed its health check, and was retired: {cause}")

    def finish(self, worker: int, item: int) -> bool:
        """False if the item must go to another device."""
        if worker not in self._cut_short:
            del self.waiting[item]
        return worker not in self._cut_short

    def may_retry(self, item: int) -> bool:
        """Count a worker's death against the item that it held."""
        self._crashes[item] += 1
        if self._crashes[item] > _RETRIES:
            del self.waiting[item]
        return item in self.waiting

    def lose(self, host: Host, cause: str) -> None:
        self._lost.update(device for device in self.plan.specs if device.host is host)
        self.plan.notes.append(f"the host {host.name} {cause}")

    def drop_silent_hosts(self) -> bool:
        """Stop using the hosts that no longer answer. Return whether there were any."""
        hosts = dict.fromkeys(device.host for device in self.usable(self.plan.specs))
        silent = [host for host in hosts if not host.answers()]
        for host in silent:
            self.lose(host, "was lost during the sweep")
        return bool(silent)
