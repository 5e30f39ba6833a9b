"""Matching a run's failures with its known failures."""

import re
from collections.abc import Collection
from datetime import date

from muster.files.known import KnownFailure, KnownFailures
from muster_sweep.verdicts import Verdict


class KnownFailureCheck:
    """Call `reason` for every finished instance, and then `errors`."""

    def __init__(self, entries: list[KnownFailure], today: date) -> None:
        self._known, self._today = KnownFailures(entries), today
        self._passing: dict[KnownFailure, str] = {}
        self._failing: set[KnownFailure] = set()

    def reason(self, pack: str, name: str, target: str, verdicts: Collection[Verdict]) -> str:
        """Why an instance is known to fail, if unexpired entries cover all of its failures; otherwise ""."""
        entries = self._known.matching(pack, name, target)
        if not (failures := [verdict for verdict in verdicts if verdict.failed]):
            if Verdict.passed in verdicts:
                self._passing |= {entry: name for entry in entries if entry not in self._passing}
            return ""
        self._failing.update(entries)
        entries = [e for e in entries if not e.expired(self._today) and any(map(e.covers, failures))]
        if not all(any(entry.covers(verdict) for entry in entries) for verdict in failures):
            return ""
        return "; ".join(dict.fromkeys(f"{entry.reason} (until {entry.expires})" for entry in entries))

    def errors(self, is_whole: bool) -> list[str]:
        """An error for each entry that has expired, or whose instances no longer fail.

        An entry with a glob no longer fails only if none of its instances does. A shard or an unfinished
        run cannot show that.
        """
        errors, stale = [], self._passing.keys() - self._failing
        for entry in self._known.entries:
            lead = f"{entry.origin}: the known failure {entry.name!r}"
            if entry.expired(self._today):
                errors.append(f"{lead} expired on {entry.expires}: {entry.reason}")
            elif entry in stale and (is_whole or not re.search(r"[*?\[]", entry.name)):
                errors.append(f"{lead} no longer fails ({self._passing[entry]} passed); remove it")
        return errors
