"""Handing out a plan's items, storing what comes back, and going on without the devices that are lost."""

import pickle
import time
from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from muster.terminal import Status, counted
from muster_sweep.batches.records import Update
from muster_sweep.planning.hosts import LOCAL, Host
from muster_sweep.planning.plan import Plan
from muster_sweep.planning.pool import Place
from muster_sweep.store.writing import Store
from muster_sweep.workers import shipping

#: How often an item is handed out again after its worker was killed.
_RETRIES = 8


class Dispatch:
    def __init__(self, plan: Plan, store: Store) -> None:
        self.plan, self.items, self.sender = plan, plan.items, shipping.Sender()
        #: The items that have not come to their end, in order.
        self.waiting = dict.fromkeys(range(len(plan.items)))
        #: Failures that are no instance's.
        self.errors: list[str] = []
        self._store = store
        self._lost: set[Place] = set()
        self._working_on: dict[int, Place] = {}
        #: The files of each job in the item that a seat holds.
        self._files: dict[int, dict[int, dict[str, str]]] = {}
        self._cut_short: set[int] = set()
        self._crashes: Counter[int] = Counter()
        self.status, self._started, self._tally = Status(), time.monotonic(), Counter[str]()

    def usable(self, places: Iterable[Place]) -> list[Place]:
        return [place for place in places if place not in self._lost]

    def can_run(self, item: int) -> bool:
        return bool(self.usable(self.items[item].places))

    @property
    def has_work(self) -> bool:
        return any(map(self.can_run, self.waiting))

    def take(self, seat: int, pending: list[int]) -> tuple[int, bytes] | None:
        """The first pending item that a seat can run, and what is left to do of it, for its worker."""
        places = self.usable(self.plan.seats[seat])
        found = ((i, place) for place in places for i in pending if place in self.items[i].places)
        if not (choice := next(found, None)):
            return None
        item, place = choice
        self._working_on[seat] = place
        self._cut_short.discard(seat)
        batches = []
        for parcel in self.items[item].parcels:
            progress = self._store.progress(job for job, _ in parcel.jobs)
            if jobs := tuple(pair for pair in parcel.jobs if pair[0] in progress):
                begun = {job: made for job, made in progress.items() if made.done}
                batches.append(self.plan.batch(replace(parcel, jobs=jobs), place, begun))
        fingerprints, instances = self.plan.fingerprints, [i for batch in batches for i in batch.instances]
        jobs_of_item = (job for batch in batches for job in batch.jobs)
        self._files[seat] = dict(zip(jobs_of_item, map(fingerprints.files, instances), strict=True))
        digests = {} if place.host.name == LOCAL else self.sender.list(instances, fingerprints)
        return item, pickle.dumps((self.plan.specs[place], batches, digests))

    def receive(self, seat: int, update: Update) -> None:
        place, tally = self._working_on[seat], self._tally
        # Before the results, so that no kill can leave them standing for bytes that did not run.
        files = {path for job in update.jobs for path in self._files[seat][job]}
        self._store.spoil(self.plan.fingerprints.changed(sorted(files)))
        self._store.add(update, str(place), place.model)
        tally.update(
            cases=update.cases,
            done=len(update.finished),
            failed=sum(verdict.failed for _, verdict, _ in update.finished),
        )
        self.status.show(
            f"{tally['done']:,} of {self.plan.jobs:,} done, {tally['failed']:,} failed; "
            f"{counted(tally['cases'], 'case')} in {time.monotonic() - self._started:.0f} s"
        )

    def retire(self, seat: int, cause: str) -> None:
        """The seat's device has failed its health check."""
        self._cut_short.add(seat)
        if (place := self._working_on[seat]) not in self._lost:
            self._lost.add(place)
            self.plan.notes.append(f"{place} failed its health check, and was retired: {cause}")

    def finish(self, seat: int, item: int) -> bool:
        """False if the item must go to another device."""
        if seat not in self._cut_short:
            del self.waiting[item]
        return seat not in self._cut_short

    def may_retry(self, item: int) -> bool:
        """Count a worker's death against the item that it held."""
        self._crashes[item] += 1
        if self._crashes[item] > _RETRIES:
            del self.waiting[item]
        return item in self.waiting

    def lose(self, host: Host, fate: str) -> None:
        self._lost.update(place for place in self.plan.specs if place.host is host)
        self.plan.notes.append(f"the host {host.name} {fate}")

    def drop_silent_hosts(self) -> bool:
        """Whether any was found."""
        hosts = dict.fromkeys(place.host for place in self.usable(self.plan.specs))
        silent = [host for host in hosts if not host.answers()]
        for host in silent:
            self.lose(host, "was lost during the sweep")
        return bool(silent)
