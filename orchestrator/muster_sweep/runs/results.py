"""Reading a run's results from its store."""

import json
import os
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from muster import MusterError
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster.query import glob_matcher
from muster_sweep.runs import store
from muster_sweep.verdicts import Finding, Verdict, gravest

_UNFINISHED = "the sweep ended before it had run all of its cases"


class Result(Struct, frozen=True, kw_only=True):
    """One instance's part in a run."""

    name: str
    verdict: Verdict
    #: Cases that ran and were checked, those of them that failed, and all of their launches.
    cases: int
    failed: int
    launches: int
    #: Cases that it does not support, or that were past a limit.
    not_run: int
    pack: str
    id: str
    target: str
    #: Why it did not run, or why it stopped early.
    reason: str
    #: The gravest first.
    findings: tuple[Finding, ...]
    #: Whether `--since` took this result from an earlier run.
    carried: bool = False


class Run(Struct, frozen=True, kw_only=True):
    """A stored sweep."""

    folder: Path
    instances: tuple[Result, ...]
    #: Failures that are no instance's: a broken plugin, or a tuple that matches nothing.
    errors: tuple[str, ...]
    notes: tuple[str, ...]
    #: Why cases were not run, and how many for each reason.
    not_run: dict[str, int]
    #: The targets that were asked for.
    targets: tuple[str, ...]
    level: str
    seed: int
    devices: tuple[str, ...]
    #: None if the sweep has not finished.
    seconds: float | None

    @property
    def cases(self) -> int:
        return sum(result.cases for result in self.instances)

    @property
    def idle_targets(self) -> list[str]:
        """Those of the targets asked for on which no case ran."""
        busy = {result.target for result in self.instances if result.cases}
        return [target for target in self.targets if not any(map(glob_matcher([target]), busy))]

    @property
    def exit_status(self) -> int:
        """1 for a failure; else 5 if no case ran, or none for a target that was asked for; else 0."""
        if self.errors or any(result.verdict.failed for result in self.instances):
            return EXIT_FAILURE
        return EXIT_NOTHING_RAN if not self.cases or self.idle_targets else 0


def open_run(folder: str | os.PathLike[str]) -> Run:
    """Read a run, finished or not. An instance that did not finish is `untested`, unless it has failed."""
    folder = Path(folder)
    if not (folder / store.FILE).is_file():
        raise MusterError(f"{folder} holds no run: it has no {store.FILE}")
    address = (folder / store.FILE).absolute().as_uri() + "?mode=ro"
    with store.explained(folder), closing(sqlite3.connect(address, uri=True)) as database:
        database.execute("BEGIN")
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) != store.VERSION:
            cause = f"is of version {version}, and this Muster reads version {store.VERSION}"
            raise MusterError(
                f"the run in {folder} {cause if version else 'was stopped before it stored its plan'}"
            )
        facts = {key: json.loads(value) for key, value in database.execute("SELECT * FROM facts")}
        reasons = (
            "SELECT detail, count(*) FROM cases WHERE verdict = 'unsupported' GROUP BY 1 ORDER BY 2 DESC"
        )
        return Run(
            folder=folder,
            instances=tuple(_results(database)),
            errors=tuple(facts["errors"]),
            notes=tuple(facts["notes"]),
            not_run=dict(database.execute(reasons)),
            targets=tuple(facts["targets"]),
            level=facts["level"],
            seed=facts["seed"],
            devices=tuple(f"{d['backend']}:{d['index']} ({d['name']})" for d in facts["devices"]),
            seconds=facts.get("seconds"),
        )


def records(run: Run) -> Iterator[dict[str, Any]]:
    """Each of `run.instances` as `muster list --format json` printed it at the time."""
    address = (run.folder / store.FILE).absolute().as_uri() + "?mode=ro"
    with store.explained(run.folder), closing(sqlite3.connect(address, uri=True)) as database:
        yield from (json.loads(text) for (text,) in database.execute("SELECT record FROM instances"))


def _results(database: sqlite3.Connection) -> list[Result]:
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    verdicts: dict[int, dict[Verdict, str]] = defaultdict(dict)
    findings: dict[int, dict[Verdict, Finding]] = defaultdict(dict)
    owners = {}
    for job, owner, verdict, reason in database.execute("SELECT number, instance, verdict, reason FROM jobs"):
        owners[job] = owner
        verdicts[owner].setdefault(Verdict(verdict or Verdict.untested), reason if verdict else _UNFINISHED)
    tally = "SELECT job, verdict, count(*), sum(launches) FROM cases GROUP BY job, verdict"
    for job, word, cases, launches in database.execute(tally):
        verdict = Verdict(word)
        verdicts[owners[job]].setdefault(verdict, "")
        if launches:
            counts[owners[job]].update(cases=cases, failed=cases * verdict.failed, launches=launches)
        elif verdict is Verdict.unsupported:
            counts[owners[job]].update(not_run=cases)
    for job, word, text in database.execute("SELECT * FROM findings"):
        findings[owners[job]].setdefault(Verdict(word), msgspec.json.decode(text, type=Finding))
    results = []
    for number, pack, name, identity, target in database.execute(
        "SELECT number, pack, name, id, target FROM instances"
    ):
        verdict = gravest(verdicts[number])
        numbers: dict[str, Any] = {
            key: counts[number][key] for key in ("cases", "failed", "launches", "not_run")
        }
        found = tuple(sorted(findings[number].values(), key=lambda finding: -finding.verdict.gravity))
        reason = verdicts[number][verdict] or (
            found[0].message if found and verdict is Verdict.load_error else ""
        )
        results.append(
            Result(
                name=name,
                verdict=verdict,
                pack=pack,
                id=identity,
                target=target,
                reason=reason,
                findings=found,
                **numbers,
            )
        )
    return results
