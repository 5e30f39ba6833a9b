"""Carrying many passes at once, without making their instances.

A *stretch* is some consecutive instances that have the same target and binaries. If the packs and the
selection are those of the earlier run, only those binaries and what they depend on can have changed. The
first instance of a stretch shows that for all.
"""

import sqlite3
from collections.abc import Iterable

from muster import Instance
from muster.catalogue.view import View
from muster.launch.environment import hash_of
from muster.model.steps import KernelStep, LibraryStep
from muster.tables.table import PackTable
from muster_sweep.planning.coverage import Coverage
from muster_sweep.store import schema

#: The numbers of its first and its last instance, which are those of their jobs too.
Stretch = tuple[int, int]

_SHORTEST = 8
_JOB = f"number, instance, test, key, model, device, {schema.COUNTS}, standing, verdict"
_IN_STRETCH = "WHERE number BETWEEN ? AND ?"


def listing(coverage: Coverage) -> str:
    """A hash of all that decides the instances but their binaries, or "" unless that is only packs' text."""
    if not coverage.is_plain or not isinstance(coverage.instances, View):
        return ""
    parts = []
    for table, rows in coverage.instances.tables:
        if not isinstance(table, PackTable) or not table.stamp:
            return ""
        parts.append((table.stamp, table.plugin, list(rows)))
    return hash_of(parts)


class StretchFinder:
    def __init__(self) -> None:
        self.stretches: list[Stretch] = []
        self._first, self._last = 0, -1
        self._kind: object = None

    def add(self, number: int, instance: Instance) -> None:
        steps = [(type(s), s.binary) for s in instance.steps if isinstance(s, KernelStep | LibraryStep)]
        kind = (instance.target, steps) if len(steps) == len(instance.steps) else None
        if not kind or kind != self._kind or number != self._last + 1:
            self.close()
            self._first, self._kind = number, kind
        self._last = number

    def close(self) -> None:
        if self._last - self._first + 1 >= _SHORTEST:
            self.stretches.append((self._first, self._last))
        self._first, self._last = 0, -1


def has_passed(
    earlier: sqlite3.Connection, stretch: Stretch, first_key: bytes, models: Iterable[str]
) -> bool:
    """Whether its first job had this key, and all its jobs passed on one of these device models."""
    if earlier.execute("SELECT key FROM jobs WHERE number = ?", stretch[:1]).fetchone() != (first_key,):
        return False
    results = earlier.execute(f"SELECT DISTINCT verdict, model FROM jobs {_IN_STRETCH}", stretch)
    return set(results) <= {("passed", model) for model in models}


def carry(earlier: sqlite3.Connection, stretch: Stretch, database: sqlite3.Connection) -> None:
    instances = earlier.execute(f"SELECT * FROM instances {_IN_STRETCH}", stretch)
    database.executemany("INSERT INTO instances VALUES (?, ?, ?, ?, ?, ?)", instances)
    jobs = earlier.execute(f"SELECT {_JOB} FROM jobs {_IN_STRETCH}", stretch)
    marks = ", ".join("?" * len(jobs.description))
    database.executemany(f"INSERT INTO jobs ({_JOB}, carried) VALUES ({marks}, 1)", jobs)
