"""The stored format of a run."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec import Struct

from muster import MusterError
from muster_sweep.store.extents import Sizes
from muster_sweep.store.folders import SWEEP_FILE, remote_writer, why_without
from muster_sweep.verdicts import Declaration

VERSION = 1

TABLES = f"""
BEGIN;
PRAGMA user_version = {VERSION};
-- Facts about the whole run, each as JSON. `planned` is there once every instance and job is.
CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL);
-- `record` is the instance as `muster list --format json` prints it.
CREATE TABLE instances (
    number INTEGER PRIMARY KEY, pack TEXT NOT NULL, name TEXT NOT NULL, id TEXT NOT NULL,
    target TEXT NOT NULL, record TEXT NOT NULL);
-- An instance on the sweep's problems, or on the tuple that `test` names. Jobs follow their instances' order.
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY, instance INTEGER NOT NULL, test TEXT NOT NULL,
    -- `key` is a hash of all that the result depends on, apart from the device. `model` includes the driver.
    key BLOB, device TEXT NOT NULL DEFAULT '', model TEXT NOT NULL DEFAULT '',
    -- An unfinished job has no verdict or counts, and `standing` may hold its JobState, as JSON.
    -- That of a finished job may hold its Summary.
    verdict TEXT, reason TEXT NOT NULL DEFAULT '', standing TEXT,
    -- A job that could not be built, or had no device, has a verdict but no counts.
    cases INTEGER, failed INTEGER, launches INTEGER, not_run INTEGER,
    -- A carried job has the result of an earlier run, and its cases are stored only there.
    carried INTEGER NOT NULL DEFAULT 0);
CREATE INDEX passes ON jobs (key, model) WHERE verdict = 'passed';
-- Cases as `muster repro --case` takes them, by their hashes.
CREATE TABLE specs (hash INTEGER PRIMARY KEY, text TEXT NOT NULL);
-- A case that did not run has no launches.
CREATE TABLE cases (
    job INTEGER NOT NULL, spec INTEGER NOT NULL, launches INTEGER NOT NULL, verdict TEXT NOT NULL,
    detail TEXT NOT NULL, PRIMARY KEY (job, spec)) WITHOUT ROWID;
CREATE INDEX declined ON cases (detail) WHERE verdict = 'unsupported';
-- `finding` is a Finding, as JSON.
CREATE TABLE findings (
    job INTEGER NOT NULL, verdict TEXT NOT NULL, finding TEXT NOT NULL,
    PRIMARY KEY (job, verdict)) WITHOUT ROWID;
-- `files` is an OpenedFiles, as JSON. All the instances whose binaries have a fingerprint share its rows.
CREATE TABLE opened (fingerprint TEXT NOT NULL, files TEXT NOT NULL);
COMMIT;
"""

COUNTS = "cases, failed, launches, not_run"
#: Computes those counts, once a clause that picks a job's cases is added.
TALLY = """
SELECT count(nullif(launches, 0)), count(nullif(launches AND verdict != 'passed', 0)),
    coalesce(sum(launches), 0), count(nullif(verdict = 'unsupported', 0))
FROM cases"""


class Summary(Struct, frozen=True, omit_defaults=True):
    """What is known of a finished job beyond its counts."""

    largest: Sizes | None = None
    #: If it is only imprecise, the `numerics` under which all of its instance's jobs pass.
    numerics: Declaration | None = None


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Turn an error of SQLite's into a MusterError that names the file."""
    try:
        yield
    except sqlite3.Error as error:
        is_full = error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR"))
        advice = "; if the disk is full, make room and add --resume" * is_full
        raise MusterError(f"{folder / SWEEP_FILE}: {error}{advice}") from None


def is_blank(database: sqlite3.Connection, folder: Path) -> bool:
    """Whether nothing was ever stored. Raises MusterError if something other than a run of ours was."""
    version = database.execute("PRAGMA user_version").fetchone()[0]
    if version == VERSION:
        return False
    if version or database.execute("SELECT * FROM sqlite_master").fetchone():
        raise MusterError(
            f"the run in {folder} is of version {version}, and this Muster reads version {VERSION}"
        )
    return True


def facts(database: sqlite3.Connection) -> dict[str, Any]:
    return {key: json.loads(value) for key, value in database.execute("SELECT * FROM facts")}


def opened_rows(database: sqlite3.Connection) -> list[tuple[str, str]]:
    """A run of the first release lacks the table."""
    has_table = database.execute("SELECT * FROM sqlite_master WHERE name = 'opened'").fetchone()
    return database.execute("SELECT * FROM opened").fetchall() if has_table else []


def address(folder: Path) -> str:
    return (folder / SWEEP_FILE).absolute().as_uri() + "?mode=ro"


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """Open a snapshot of a planned run, even while a sweep writes to it."""
    if not (folder / SWEEP_FILE).is_file():
        raise MusterError(f"{folder} holds no run: {why_without(folder, SWEEP_FILE)}")
    # SQLite's write-ahead log is indexed in memory, which hosts do not share.
    if host := remote_writer(folder):
        raise MusterError(f"a sweep on {host} is writing to {folder}; read it there, or when that has ended")
    with explained(folder), closing(sqlite3.connect(address(folder), uri=True)) as database:
        database.execute("BEGIN")
        if is_blank(database, folder) or "planned" not in facts(database):
            raise MusterError(f"the run in {folder} has not stored its plan; if it was stopped, add --resume")
        yield database


def difference(first: dict[str, Any], second: dict[str, Any]) -> str:
    """A phrase for the first difference between two sweeps' definitions, or "". Hashes are not shown."""
    for key in first | second:
        one, other = first.get(key), second.get(key)
        if one != other:
            is_hash = any(isinstance(value, str) and len(value) == 16 for value in (one, other))
            return f"its {key}" if is_hash else f"its {key} ({one} and {other})"
    return ""
