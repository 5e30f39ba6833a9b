"""Entering a sweep's jobs in its store and its plan: all, those that changed, or those that are left."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import zip_longest
from pathlib import Path
from typing import Any

import msgspec

from muster import Instance, MusterError
from muster.records import record
from muster.steps import CallStep
from muster_sweep.runs import schema
from muster_sweep.runs.plan import Plan
from muster_sweep.runs.preparing import Ready
from muster_sweep.runs.roster import Entry, Roster
from muster_sweep.runs.settings import Settings
from muster_sweep.runs.store import Store

_SETTLED = "INSERT INTO jobs (number, instance, test, verdict, reason) VALUES (?, ?, ?, ?, ?)"
_TO_RUN = "INSERT INTO jobs (number, instance, test, key) VALUES (?, ?, ?, ?)"
_CARRIED = (
    f"INSERT INTO jobs (number, instance, test, key, model, device, {schema.COUNTS}, verdict, carried) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'passed', 1)"
)
_SETTLE = "UPDATE jobs SET verdict = ?, reason = ? WHERE number = ?"
_START = "UPDATE jobs SET key = ?, verdict = NULL, reason = '' WHERE number = ?"
#: A job that two compilers' binaries have a part in is never carried.
_GO_ON = "UPDATE jobs SET key = NULL WHERE key != ? AND number = ?"
_PASSES = (
    f"SELECT model, device, {schema.COUNTS} FROM jobs WHERE key = ? AND model = ? AND verdict = 'passed'"
)


def enrol(roster: Roster, plan: Plan, settings: Settings, store: Store) -> None:
    """Write every instance and job. The caller commits them."""
    database = store.database
    methods = _methods(roster, settings)
    with schema.reading(settings.since) if settings.since else nullcontext() as earlier:
        for entry, state in plan.prepare(roster):
            instance, to_run = entry.instance, []
            row = entry.number, instance.pack, instance.name, instance.id, instance.target
            with schema.explained(store.folder):
                text = msgspec.json.encode(record(instance)).decode()
                database.execute("INSERT INTO instances VALUES (?, ?, ?, ?, ?, ?)", (*row, text))
                for job, test in entry.jobs:
                    numbers = job, entry.number, roster.tests[test].name
                    if not isinstance(state, Ready):
                        database.execute(_SETTLED, (*numbers, state.verdict, state.reason))
                        continue
                    key = _key(instance, state.instance, methods[test])
                    if earlier and (passed := _pass_in(earlier, key, state)):
                        database.execute(_CARRIED, (*numbers, key, *passed))
                    else:
                        database.execute(_TO_RUN, (*numbers, key))
                        to_run.append((job, test))
            if isinstance(state, Ready):
                plan.add(entry, state, to_run)


def _methods(roster: Roster, settings: Settings) -> list[str]:
    return [repr((settings.method(), bool(test.name), test.digest())) for test in roster.tests]


def _key(instance: Instance, built: Instance, method: str) -> bytes | None:
    """None for an instance with a Python step, since nothing tells what that depends on."""
    files = []
    if built is not instance:
        if any(isinstance(step, CallStep) for step in instance.all_steps()):
            return None
        files = [Path(str(binary)).name for binary in built.binaries()]  # These change with the compiler.
    return hashlib.blake2b(f"{instance.id} {files} {method}".encode(), digest_size=16).digest()


def _pass_in(earlier: sqlite3.Connection, key: bytes | None, ready: Ready) -> Any:
    rows = (earlier.execute(_PASSES, [key, place.model]).fetchone() for place in ready.places)
    return next(filter(None, rows), None)


def enrol_the_rest(roster: Roster, plan: Plan, settings: Settings, store: Store) -> list[str]:
    """Plan the jobs that a stored run has not finished, or could not start. Return why some cannot go on.

    Raises MusterError if its instances have changed.
    """
    methods, obstacles = _methods(roster, settings), dict[str, None]()
    with store.transaction() as database:
        rows = database.execute("SELECT number, verdict IS NULL FROM jobs WHERE cases IS NULL")
        is_unfinished = dict[int, int](rows)
        stored = database.execute("SELECT number, pack, name, id FROM instances")
        entries = (e for e in _unchanged(roster, stored, store) if any(j in is_unfinished for j, _ in e.jobs))
        for entry, state in plan.prepare(entries):
            jobs = [pair for pair in entry.jobs if pair[0] in is_unfinished]
            for job, test in jobs:
                if isinstance(state, Ready):
                    key = _key(entry.instance, state.instance, methods[test])
                    database.execute(_GO_ON if is_unfinished[job] else _START, (key, job))
                elif is_unfinished[job]:
                    obstacles[f"{state.verdict}: {state.reason}"] = None
                elif state.verdict.failed:
                    database.execute(_SETTLE, (state.verdict, state.reason, job))
            if isinstance(state, Ready):
                plan.add(entry, state, jobs)
    return list(obstacles)


def _unchanged(roster: Roster, stored: sqlite3.Cursor, store: Store) -> Iterator[Entry]:
    for entry, row in zip_longest(roster, stored):
        now = entry and (entry.number, entry.instance.pack, entry.instance.name, entry.instance.id)
        if now != row:
            if now and row and now[:3] == row[:3]:
                raise not_resumable(store, f"the binary or contract of {row[2]} has changed")
            names = (f"{found[2]!r}" if found else "nothing" for found in (row, now))
            raise not_resumable(store, "it selected {} where this sweep selects {}".format(*names))
        yield entry


def not_resumable(store: Store, cause: str) -> MusterError:
    return MusterError(
        f"the run in {store.folder} cannot be resumed: {cause}; to keep its passes, name it in --since"
    )
