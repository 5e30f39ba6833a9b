"""Reading a run's results from its store."""

import json
import os
import re
import sqlite3
import sys
from collections.abc import Iterator
from datetime import date
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from muster.catalogue.query import idle_targets
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster.files.known import KnownFailure
from muster_sweep.store import schema
from muster_sweep.store.extents import Extents, Sizes, largest_of
from muster_sweep.store.known import KnownFailureCheck
from muster_sweep.verdicts import Declaration, Finding, Verdict, gravest

_UNFINISHED = "the sweep ended before it had run all of its cases"

_MODELS = "SELECT DISTINCT model FROM jobs WHERE cases"
_TARGET_IN_MODEL = re.compile(r", (\S+), \d+ SMs, driver ")


class Result(Struct, frozen=True, kw_only=True, gc=False):
    """One instance's result in a run, over all of its jobs."""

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
    #: Why it did not run, why it stopped early, or why its failure is known.
    reason: str
    #: The gravest first.
    findings: tuple[Finding, ...]
    #: Where it ran.
    device: str = ""
    #: Whether `--since` took this result, with its counts, from an earlier run.
    carried: bool = False
    #: If it is right but less precise than it declares, the `numerics` under which all its cases pass.
    numerics: Declaration | None = None
    #: The largest of each size among the cases that ran.
    largest: Sizes | None = None

    @property
    def is_imprecise(self) -> bool:
        return self.verdict is Verdict.wrong and self.numerics is not None

    @property
    def is_cut_short(self) -> bool:
        """Whether its only fault is that the sweep ended first."""
        return self.verdict is Verdict.untested and self.reason == _UNFINISHED and not self.findings


class Run(Struct, frozen=True, kw_only=True):
    """A stored sweep."""

    folder: Path
    instances: tuple[Result, ...]
    #: Failures that belong to no instance, such as a broken plugin or a tuple that matches nothing.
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
    #: The shard's number, counted from 1, and the number of shards.
    shard: tuple[int, int] | None = None
    #: The targets of the devices on which cases ran.
    device_targets: tuple[str, ...] = ()

    @property
    def cases(self) -> int:
        return sum(result.cases for result in self.instances)

    @property
    def largest(self) -> Sizes | None:
        return largest_of(result.largest for result in self.instances)

    @property
    def idle_targets(self) -> list[str]:
        """Those of the targets asked for on which no case ran."""
        code_targets = {result.target for result in self.instances if result.cases}
        return idle_targets(self.targets, code_targets, self.device_targets)

    @property
    def exit_status(self) -> int:
        """1 for a failure; else 5 if no case ran, or none for a target that was asked for; else 0."""
        if self.errors or any(result.verdict.failed for result in self.instances):
            return EXIT_FAILURE
        return EXIT_NOTHING_RAN if not self.cases or self.idle_targets else 0


def open_run(folder: str | os.PathLike[str]) -> Run:
    """Read a run, finished or not. An instance that did not finish is `untested`, unless it has failed."""
    folder = Path(folder)
    with schema.reading(folder) as database:
        facts = schema.facts(database)
        entries = msgspec.convert(facts["known"], list[KnownFailure])
        known = KnownFailureCheck(entries, date.fromisoformat(facts["today"])) if entries else None
        instances = tuple(_results(database, known))
        is_whole = not facts["shard"] and facts["seconds"] is not None
        reasons = (
            "SELECT detail, count(*) FROM cases WHERE verdict = 'unsupported' GROUP BY 1 ORDER BY 2 DESC"
        )
        return Run(
            folder=folder,
            instances=instances,
            errors=(*facts["errors"], *(known.errors(is_whole) if known else ())),
            notes=tuple(facts["notes"]),
            not_run=dict(database.execute(reasons)),
            targets=tuple(facts["targets"]),
            level=facts["definition"]["level"],
            seed=facts["definition"]["seed"],
            devices=tuple(sorted({result.device for result in instances} - {""})),
            seconds=facts["seconds"],
            shard=facts["shard"] and tuple(facts["shard"]),
            device_targets=tuple(
                found[1]
                for (model,) in database.execute(_MODELS)
                if (found := _TARGET_IN_MODEL.search(model))
            ),
        )


def records(run: Run) -> Iterator[dict[str, Any]]:
    """Each of `run.instances` as `muster list --format json` printed it at the time."""
    with schema.reading(run.folder) as database:
        yield from (json.loads(text) for (text,) in database.execute("SELECT record FROM instances"))


def _results(database: sqlite3.Connection, known: KnownFailureCheck | None) -> Iterator[Result]:
    rows = database.execute(
        f"SELECT pack, name, id, target, jobs.number, verdict, reason, device, carried, standing, "
        f"{schema.COUNTS} FROM jobs JOIN instances ON instances.number = instance ORDER BY jobs.number"
    )
    extents, read_summary = Extents(database), cache(partial(msgspec.json.decode, type=schema.Summary))
    for (pack, name, identity, target), jobs in groupby(rows, itemgetter(slice(4))):
        reasons: dict[Verdict, str] = {}
        findings: dict[Verdict, Finding] = {}
        totals, carried_cases, last_device, is_finished = [0, 0, 0, 0], 0, "", True
        largest, numerics = [], None
        for job, word, reason, device, is_carried, standing, *counts in (row[4:] for row in jobs):
            summary = read_summary(standing) if word and standing else schema.Summary(extents.of(job))
            largest.append(summary.largest)
            numerics = numerics or summary.numerics
            if word is None:
                is_finished, word, reason = False, Verdict.untested, _UNFINISHED
                counts = database.execute(f"{schema.TALLY} WHERE job = ?", [job]).fetchone()
            verdict = Verdict(word)
            reasons.setdefault(verdict, sys.intern(reason))
            if verdict.failed:
                for (text,) in database.execute("SELECT finding FROM findings WHERE job = ?", [job]):
                    finding = msgspec.json.decode(text, type=Finding)
                    findings.setdefault(finding.verdict, finding)
                    reasons.setdefault(finding.verdict, "")
            totals = [total + (count or 0) for total, count in zip(totals, counts, strict=True)]
            if is_carried:
                carried_cases += counts[0] or 0
            last_device = device or last_device
        verdict = gravest(reasons)
        found = tuple(sorted(findings.values(), key=lambda finding: -finding.verdict.gravity))
        reason = reasons[verdict] or (found[0].message if found and verdict is Verdict.load_error else "")
        if verdict is not Verdict.wrong or Verdict.untested in reasons:
            numerics = None
        if known and is_finished and (known_reason := known.reason(pack, name, target, reasons)):
            verdict, reason = Verdict.known, known_reason
        cases, failed, launches, not_run = totals
        yield Result(
            name=name,
            verdict=verdict,
            cases=cases,
            failed=failed,
            launches=launches,
            not_run=not_run,
            pack=sys.intern(pack),
            id=identity,
            target=sys.intern(target),
            reason=reason,
            findings=found,
            device=sys.intern(last_device),
            carried=cases > 0 and carried_cases == cases,
            numerics=numerics,
            largest=largest_of(largest),
        )
