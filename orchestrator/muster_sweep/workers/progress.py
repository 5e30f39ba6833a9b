"""What a sweep shows on stderr while it runs: each failure as it is found, above its progress."""

import time
from collections.abc import Iterable
from datetime import date

from muster.files.known import KnownFailure
from muster.terminal import Status, counted, one_line
from muster_sweep.batches.records import Update
from muster_sweep.store.known import KnownFailureCheck
from muster_sweep.store.writing import Store
from muster_sweep.verdicts import Verdict

_FAILURES_SHOWN = 50
_INSTANCE = (
    "SELECT pack, name, target FROM jobs JOIN instances ON instances.number = instance WHERE jobs.number = ?"
)
_SETTLED = "SELECT number, verdict, reason FROM jobs WHERE verdict NOT IN ('passed', 'no_device')"


class Progress:
    def __init__(self, store: Store, jobs: int, known: Iterable[KnownFailure]) -> None:
        #: The pack, name and target of each instance that has had a failure which is not a known one.
        self.failed: set[tuple[str, str, str]] = set()
        self._store, self._jobs = store, jobs
        self._known = KnownFailureCheck(entries, date.today()) if (entries := list(known)) else None
        self._status, self._started = Status(), time.monotonic()
        self._done = self._cases = 0

    def add_planned(self) -> None:
        """Take in the failures that a new run's planning found, such as a source that does not compile."""
        with self._store.transaction() as database:
            for job, verdict, reason in database.execute(_SETTLED):
                self._add_result(job, Verdict(verdict), reason)

    def add(self, update: Update) -> None:
        for job, finding in (*update.findings, *((job, found) for job, _, found in update.overturned)):
            self._add_result(job, finding.verdict, finding.message, finding.repro)
        for job, verdict, reason in update.finished:
            self._add_result(job, verdict, reason)
        self._done += len(update.finished)
        self._cases += update.cases
        self._status.show(
            f"{self._done:,} of {self._jobs:,} done, {len(self.failed):,} failed; "
            f"{counted(self._cases, 'case')} in {time.monotonic() - self._started:.0f} s",
            self._done / self._jobs,
        )

    def close(self) -> None:
        self._status.clear()

    def _add_result(self, job: int, verdict: Verdict, message: str, repro: str = "") -> None:
        if not verdict.failed:
            return
        pack, name, target = instance = self._store.database.execute(_INSTANCE, [job]).fetchone()
        if instance in self.failed or (self._known and self._known.reason(pack, name, target, [verdict])):
            return
        self.failed.add(instance)
        if len(self.failed) <= _FAILURES_SHOWN:
            fact = message.partition("\n")[0].rstrip(":")
            self._status.print(one_line(f"failed: {name} ({pack}, {target}): {verdict}: {fact}".rstrip(": ")))
            if repro:
                self._status.print(one_line(f"  $ {repro}"))
