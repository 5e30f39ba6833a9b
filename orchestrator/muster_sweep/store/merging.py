"""Joining a sweep's shards into one run, once they are shown to be disjoint and complete."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from muster import MusterError
from muster.terminal import counted
from muster_sweep.store import schema
from muster_sweep.store.writing import claimed

#: The most unfinished instances, and the most missing shards, that a message names.
_NAMED = 5
_MISSING_NAMED = 1000
#: Each target with each reason why it had no device, and with NULL if some of its jobs had one.
_TARGET_DEVICES = (
    "SELECT DISTINCT target, CASE verdict WHEN 'no_device' THEN reason END "
    "FROM jobs JOIN instances ON instances.number = instance"
)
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
        first = next(iter(facts))
        for folder in (folder for folder in folders if folder in facts):
            if difference := schema.difference(facts[first]["definition"], facts[folder]["definition"]):
                faults.append(f"{folder} is not of the same sweep as {first}: it differs in {difference}")
            else:
                shards[facts[folder]["shard"][0]].append(folder)
        count = facts[first]["shard"][1]
        absent = (f"{number}/{count}" for number in range(1, count + 1) if number not in shards)
        if missing := list(islice(absent, _MISSING_NAMED)):
            more = ", …" * any(absent)
            faults.append(f"missing: {'shards' if len(missing) > 1 else 'shard'} {', '.join(missing)}{more}")
        faults += [
            f"shard {number}/{count} is given more than once: {', '.join(map(str, given))}"
            for number, given in shards.items()
            if len(given) > 1
        ]
    if faults := faults or _lacking_devices(facts):
        raise MusterError("\n  ".join(["the shards cannot be merged:", *faults]))
    _join(dict(sorted(facts.items(), key=lambda item: item[1]["shard"])), output)


def _lacking_devices(facts: dict[Path, dict[str, Any]]) -> list[str]:
    """A fault for each shard that lacked a device that another had, which the merged run would hide."""
    ran: dict[Path, set[str]] = {}
    unrun: dict[Path, set[tuple[str, str]]] = {}
    for folder in facts:
        with schema.reading(folder) as database:
            rows = database.execute(_TARGET_DEVICES).fetchall()
        ran[folder] = {target for target, reason in rows if reason is None}
        unrun[folder] = {(target, reason) for target, reason in rows if reason is not None}
    return [
        "shard {}/{} in {} ".format(*facts[folder]["shard"], folder)
        + f"had no device for {target}, though others had: {reason}; add --resume where there is one"
        for folder in facts
        for target, reason in sorted(unrun[folder])
        if target not in ran[folder]
        and any(target in ran[other] and (target, reason) not in unrun[other] for other in facts)
    ]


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
    """Copy the shards in one transaction, so that a merge that is stopped can be run again."""
    first = next(iter(facts.values()))
    with claimed(output) as store:
        database = store.database
        for folder in facts:
            with schema.reading(folder) as shard, schema.explained(output):
                database.executemany(
                    "INSERT OR IGNORE INTO specs VALUES (?, ?)", shard.execute("SELECT * FROM specs")
                )
                database.executemany("INSERT INTO opened VALUES (?, ?)", schema.opened_rows(shard))
                for table in _TABLES:  # The primary keys refuse any overlap.
                    rows = shard.execute(f"SELECT * FROM {table}")
                    marks = ", ".join("?" * len(rows.description))
                    database.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
        expected = first["definition"]["number of instances"]
        if (found := database.execute("SELECT count(*) FROM instances").fetchone()[0]) != expected:
            raise MusterError(f"the shards hold {found:,} of the sweep's {counted(expected, 'instance')}")
        kept = {key: first[key] for key in ("planned", "muster", "definition", "targets", "known")}
        joined = {
            key: list(dict.fromkeys(line for shard in facts.values() for line in shard[key]))
            for key in ("errors", "notes")
        }
        joined["errors"] += store.idle_tuples()
        latest = {key: max(shard[key] for shard in facts.values()) for key in ("today", "seconds")}
        store.note(**kept, **joined, **latest, variables=first.get("variables", {}), shard=None)
