"""The run store: one SQLite file in a run's folder, written as results arrive."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from muster import MusterError
from muster.records import record
from muster_sweep.execution.batches import Update
from muster_sweep.runs.plan import Job

VERSION = 1
FILE = "run.sqlite"

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN;
PRAGMA user_version = {VERSION};
-- Facts about the whole run, each as JSON.
CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL);
-- `record` is the instance as `muster list --format json` prints it.
CREATE TABLE instances (
    number INTEGER PRIMARY KEY, pack TEXT NOT NULL, name TEXT NOT NULL, id TEXT NOT NULL,
    target TEXT NOT NULL, record TEXT NOT NULL);
-- An instance on the sweep's problems, or on one tuple of a suite. `verdict` is null until it has finished.
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY, instance INTEGER NOT NULL, test TEXT NOT NULL, verdict TEXT,
    reason TEXT NOT NULL);
-- Cases as `muster repro --case` takes them, by their hashes.
CREATE TABLE specs (hash INTEGER PRIMARY KEY, text TEXT NOT NULL);
-- A case that did not run has no launches.
CREATE TABLE cases (
    job INTEGER NOT NULL, spec INTEGER NOT NULL, launches INTEGER NOT NULL, verdict TEXT NOT NULL,
    detail TEXT NOT NULL, PRIMARY KEY (job, spec)) WITHOUT ROWID;
CREATE TABLE findings (
    job INTEGER NOT NULL, verdict TEXT NOT NULL, finding TEXT NOT NULL,
    PRIMARY KEY (job, verdict)) WITHOUT ROWID;
"""


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise MusterError(f"{folder / FILE}: {error}") from None


def refuse_existing(folder: Path) -> None:
    if (folder / FILE).exists():
        raise MusterError(f"{folder} already holds a run; name another folder, or remove this one")


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


class Store:
    """Writes a new run. Every update is one transaction, so a kill loses nothing that was stored."""

    def __init__(self, folder: Path, jobs: list[Job], facts: dict[str, Any]) -> None:
        self._folder = folder
        refuse_existing(folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / FILE).touch(exist_ok=False)  # Of two sweeps that start at once, one fails here.
        instances = {id(job.instance): job.instance for job in jobs}
        numbers = {key: number for number, key in enumerate(instances)}
        with explained(folder):
            self._database = database = sqlite3.connect(folder / FILE)
            database.executescript(_SCHEMA)
            database.executemany(
                "INSERT INTO instances VALUES (?, ?, ?, ?, ?, ?)",
                (
                    (n, i.pack, i.name, i.id, i.target, json.dumps(record(i)))
                    for n, i in enumerate(instances.values())
                ),
            )
            database.executemany(
                "INSERT INTO jobs VALUES (?, ?, ?, ?, ?)",
                (
                    (n, numbers[id(job.instance)], job.test, job.verdict, job.reason)
                    for n, job in enumerate(jobs)
                ),
            )
        self.note(**facts)

    def note(self, **facts: Any) -> None:
        with explained(self._folder), self._database as database:
            rows = [(key, json.dumps(value)) for key, value in facts.items()]
            database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)

    def add(self, update: Update) -> None:
        specs = {
            text: _hash(text) for text in (*(p[0] for p in update.passed), *(o[1] for o in update.others))
        }
        with explained(self._folder), self._database as database:
            database.executemany(
                "INSERT OR IGNORE INTO specs VALUES (?, ?)", zip(specs.values(), specs, strict=True)
            )
            # A batch is run again if its worker is killed. A pass then never replaces a failure.
            database.executemany(
                "INSERT OR IGNORE INTO cases VALUES (?, ?, ?, 'passed', '')",
                ((job, specs[text], launches) for text, launches, jobs in update.passed for job in jobs),
            )
            database.executemany(
                "INSERT OR REPLACE INTO cases VALUES (?, ?, ?, ?, ?)",
                ((job, specs[text], *rest) for job, text, *rest in update.others),
            )
            database.executemany(
                "INSERT OR IGNORE INTO findings VALUES (?, ?, ?)",
                ((job, f.verdict, msgspec.json.encode(f).decode()) for job, f in update.findings),
            )
            database.executemany(
                "UPDATE jobs SET verdict = ?, reason = ? WHERE number = ?",
                ((verdict, reason, job) for job, verdict, reason in update.finished),
            )

    def close(self) -> None:
        """Leave one plain file, which can be read where nothing can be written."""
        with explained(self._folder):
            self._database.execute("PRAGMA busy_timeout = 0")
            with suppress(sqlite3.OperationalError):  # Somebody is reading it. It is whole either way.
                self._database.execute("PRAGMA journal_mode = DELETE")
            self._database.close()
