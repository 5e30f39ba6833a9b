"""A run as text for a person, or as JSON for a program."""

import json
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from muster.terminal import counted, one_line, printable, table
from muster_sweep.cases.case import parse_case
from muster_sweep.runs.results import Result, Run
from muster_sweep.verdicts import Finding, Verdict, sizes_of

JSON_VERSION = 1
_REASONS_SHOWN = 5


def as_json(run: Run) -> str:
    report = {
        "version": JSON_VERSION,
        "cases": run.cases,
        "exit_status": run.exit_status,
        "verdicts": Counter(result.verdict for result in run.instances),
        **{
            key: getattr(run, key)
            for key in ("level", "seed", "devices", "seconds", "errors", "notes", "not_run")
        },
        "instances": msgspec.to_builtins(run.instances),
    }
    return json.dumps(report, indent=2)


def finding_text(finding: Finding) -> str:
    lead = "" if finding.verdict is Verdict.load_error else f" at {sizes_of(parse_case(finding.case))}"
    body = textwrap.indent(printable(finding.message), "  ")
    return f"{finding.verdict}{lead}:\n{body}\n  $ {one_line(finding.repro)}"


def _failure(result: Result) -> str:
    counts = f", {result.failed:,} of {counted(result.cases, 'case')} failed" if result.failed else ""
    lines = [finding_text(finding) for finding in result.findings]
    if result.reason and all(result.reason != finding.message for finding in result.findings):
        lines.append(printable(result.reason))
    heading = f"FAILED {result.name} ({result.pack}, {result.target}): {result.verdict}{counts}"
    return "\n".join([one_line(heading), *(textwrap.indent(line, "  ") for line in lines)])


def _not_run(run: Run) -> Iterator[str]:
    groups: dict[tuple[Verdict, str], list[str]] = defaultdict(list)
    for result in run.instances:
        if result.verdict in (Verdict.no_device, Verdict.unsupported):
            groups[result.verdict, result.reason].append(result.name)
    lines = [
        f"{verdict}: {names[0] if len(names) == 1 else counted(len(names), 'instance')}: {reason}"
        for (verdict, reason), names in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
    yield from _first(lines)
    yield from _first(
        [
            f"{counted(count, 'case')} not run: {reason.removeprefix('not run: ')}"
            for reason, count in run.not_run.items()
        ]
    )


def _first(lines: Sequence[str]) -> Iterator[str]:
    yield from map(one_line, lines[:_REASONS_SHOWN])
    if len(lines) > _REASONS_SHOWN:
        yield f"… and {counted(len(lines) - _REASONS_SHOWN, 'other reason')}"


def _last_line(run: Run) -> str:
    verdicts = Counter(result.verdict for result in run.instances)
    tally = ", ".join(
        f"{verdicts[verdict]:,} {verdict}" for verdict in reversed(Verdict) if verdicts[verdict]
    )
    errors = f", {counted(len(run.errors), 'error')}" if run.errors else ""
    time = "; the sweep did not finish" if run.seconds is None else f" in {run.seconds:.1f} s"
    word = {0: "PASSED", 1: "FAILED"}.get(run.exit_status, "NOTHING RAN")
    if run.exit_status > 1 and run.cases:
        word += f" on {', '.join(run.idle_targets)}"
    return f"{word}: {tally or 'no instance was selected'}{errors}; {counted(run.cases, 'case')}{time}"


def as_text(run: Run, most_failures: int | None = None, with_table: bool = False) -> str:
    """Failures come first and the verdict last, where a terminal leaves it in view."""
    failures = sorted(
        (r for r in run.instances if r.verdict.failed), key=lambda r: (not r.findings, -r.verdict.gravity)
    )
    blocks = []
    if with_table and run.instances:
        rows = [(r.name, r.pack, r.target, r.verdict, f"{r.cases:,}", f"{r.failed:,}") for r in run.instances]
        blocks.append(table([("NAME", "PACK", "TARGET", "VERDICT", "CASES", "FAILED"), *rows]))
    blocks += map(_failure, failures[:most_failures])
    if most_failures is not None and len(failures) > most_failures:
        blocks.append(
            f"… and {counted(len(failures) - most_failures, 'more failure')}; `muster report` shows them all."
        )
    blocks += [f"ERROR {printable(error)}" for error in run.errors]
    stored = one_line(f"Level {run.level} on {', '.join(run.devices) or 'no device'}; stored in {run.folder}")
    blocks.append("\n".join([*_not_run(run), *map(printable, run.notes), stored, _last_line(run)]))
    return "\n\n".join(blocks)
