"""Joining a sweep's shards into one run, once they are shown to be disjoint and complete."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from muster import MusterError
from muster.terminal import counted
from muster_sweep.runs import schema
from muster_sweep.runs.store import claimed

_NAMED = 5
_TABLES = ("instances", "jobs", "cases", "findings")


def merge(folders: Sequence[Path], output: Path) -> None:
    """Raises MusterError, naming everything that is missing, repeated or from another sweep."""
    shards: dict[int, list[Path]] = defaultdict(list)
    facts: dict[Path, dict[str, Any]] = {}
    faults: list[str] = []
    for folder in folders:
        try:
            facts[folder] = _finished_shard(folder, faults)
        except MusterError as error:
            faults.append(str(error))
    if facts:
        (first, model), *_ = facts.items()
        for folder in (folder for folder in folders if folder in facts):
            if difference := schema.difference(model["definition"], facts[folder]["definition"]):
                faults.append(f"{folder} is not of the same sweep as {first}: it differs in {difference}")
            else:
                shards[facts[folder]["shard"][0]].append(folder)
        count = model["shard"][1]
        if missing := [f"{number}/{count}" for number in range(1, count + 1) if number not in shards]:
            faults.append(f"missing: {'shards' if missing[1:] else 'shard'} {', '.join(missing)}")
        faults += [
            f"shard {number}/{count} is given more than once: {', '.join(map(str, given))}"
            for number, given in shards.items()
            if given[1:]
        ]
    if faults:
        raise MusterError("\n  ".join(["the shards cannot be merged:", *faults]))
    _join(facts, output)


def _finished_shard(folder: Path, faults: list[str]) -> dict[str, Any]:
    with schema.reading(folder) as database:
        facts = schema.facts(database)
        if not facts["shard"]:
            raise MusterError(f"{folder} is not a shard: it was swept without --shard")
        unfinished = database.execute(
            "SELECT name FROM instances WHERE number IN (SELECT instance FROM jobs WHERE verdict IS NULL)"
        ).fetchall()
    if unfinished or facts["seconds"] is None:
        names = ", ".join(name for (name,) in unfinished[:_NAMED]) + ", …" * bool(unfinished[_NAMED:])
        left = f", with {counted(len(unfinished), 'instance')} left ({names})" if unfinished else ""
        faults.append(
            "shard {}/{} in {} has not finished{}; add --resume".format(*facts["shard"], folder, left)
        )
    return facts


def _join(facts: dict[Path, dict[str, Any]], output: Path) -> None:
    first = next(iter(facts.values()))
    with claimed(output) as store:
        for folder in facts:
            with schema.reading(folder) as shard, store.transaction() as database:
                database.executemany(
                    "INSERT OR IGNORE INTO specs VALUES (?, ?)", shard.execute("SELECT * FROM specs")
                )
                for table in _TABLES:  # The primary keys refuse any overlap.
                    rows = shard.execute(f"SELECT * FROM {table}")
                    places = ", ".join("?" * len(rows.description))
                    database.executemany(f"INSERT INTO {table} VALUES ({places})", rows)
        expected = first["definition"]["number of instances"]
        if (found := store.database.execute("SELECT count(*) FROM instances").fetchone()[0]) != expected:
            raise MusterError(f"the shards hold {found:,} of the sweep's {counted(expected, 'instance')}")
        kept = {key: first[key] for key in ("planned", "muster", "definition", "targets", "known")}
        joined = {
            key: list(dict.fromkeys(line for shard in facts.values() for line in shard[key]))
            for key in ("errors", "notes")
        }
        latest = {key: max(shard[key] for shard in facts.values()) for key in ("today", "seconds")}
        store.note(**kept, **joined, **latest, shard=None)
