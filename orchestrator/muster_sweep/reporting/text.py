"""A sweep as text for a terminal, and the phrases that the other formats share with it."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from muster.cli.main import EXIT_NOTHING_RAN
from muster.terminal import counted, one_line, printable, table_lines
from muster_sweep.cases.case import parse_case
from muster_sweep.store.results import Result, Run
from muster_sweep.verdicts import Declaration, Finding, Verdict, numerics_line, sizes_of

IMPRECISE = "It is right, but less precise than it declares. All of its cases pass with:"
_REASONS_SHOWN = 5
_NEITHER = (Verdict.known, Verdict.no_device, Verdict.unsupported)


def failures(run: Run) -> list[Result]:
    """The gravest first, and those that have a finding before those that have none.

    The imprecise come last.
    """
    failed = (result for result in run.instances if result.verdict.failed)
    return sorted(
        failed, key=lambda result: (result.is_imprecise, not result.findings, -result.verdict.gravity)
    )


def finding_title(finding: Finding) -> str:
    if finding.verdict is Verdict.load_error:
        return finding.verdict
    return f"{finding.verdict} at {sizes_of(parse_case(finding.case))}"


def finding_text(finding: Finding) -> str:
    body = textwrap.indent(printable(finding.message), "  ")
    return f"{finding_title(finding)}:\n{body}\n  $ {one_line(finding.repro)}"


def declaration_text(declaration: Declaration) -> str:
    return f"{IMPRECISE}\n  {numerics_line(declaration)}"


def own_reason(result: Result) -> str:
    """A result's reason, unless one of its findings says the same."""
    return "" if any(result.reason == finding.message for finding in result.findings) else result.reason


def explanation(result: Result) -> str:
    measured = result.numerics and declaration_text(result.numerics)
    parts = (*map(finding_text, result.findings), measured or "", printable(own_reason(result)))
    return "\n".join(filter(None, parts))


def verdict_text(result: Result) -> str:
    return f"{result.verdict}{' (only imprecise)' * result.is_imprecise}"


def outcome(result: Result) -> str:
    counts = f", {result.failed:,} of {counted(result.cases, 'case')} failed" if result.failed else ""
    return f"{verdict_text(result)}{counts}{', carried' * result.carried}"


def failure_text(result: Result) -> str:
    heading = one_line(f"FAILED {result.name} ({result.pack}, {result.target}): {outcome(result)}")
    return f"{heading}\n{textwrap.indent(explanation(result), '  ')}".rstrip()


def neither_passed_nor_failed(run: Run) -> list[tuple[Verdict, str, list[str]]]:
    """The names of the known failures and of the instances that did not run, by verdict and reason."""
    groups: dict[tuple[Verdict, str], list[str]] = defaultdict(list)
    for result in run.instances:
        if result.verdict in _NEITHER:
            groups[result.verdict, result.reason].append(result.name)
    return sorted(
        ((verdict, reason, names) for (verdict, reason), names in groups.items()),
        key=lambda group: (group[0] is not Verdict.known, -len(group[2])),
    )


def cases_not_run(run: Run) -> list[str]:
    return [
        f"{counted(count, 'case')} not run: {reason.removeprefix('not run: ')}"
        for reason, count in run.not_run.items()
    ]


def remarks(run: Run) -> list[str]:
    """What passes do not cover."""
    return [f"{r.name}: {r.reason}" for r in run.instances if r.verdict is Verdict.passed and r.reason]


def setting(run: Run) -> str:
    shard = ", shard {}/{},".format(*run.shard) if run.shard else ""
    return f"Level {run.level}{shard} on {', '.join(run.devices) or 'no device'}"


def reach(run: Run) -> str:
    return f"Largest sizes reached: {largest}" if (largest := run.largest) else ""


def status_word(run: Run) -> str:
    status = run.exit_status
    if status == EXIT_NOTHING_RAN and run.cases:
        return f"NOTHING RAN on {', '.join(run.idle_targets)}"
    if not status and not any(result.verdict is Verdict.passed for result in run.instances):
        return "ONLY KNOWN FAILURES"
    return {0: "PASSED", 1: "FAILED"}.get(status, "NOTHING RAN")


def tally(run: Run) -> str:
    verdicts = Counter(result.verdict for result in run.instances)
    phrases = {each: f"{verdicts[each]:,} {each}" for each in reversed(Verdict) if verdicts[each]}
    if imprecise := sum(result.is_imprecise for result in run.instances):
        phrases[Verdict.wrong] += f" ({imprecise:,} only imprecise)"
    counts = ", ".join(phrases.values())
    carried = f"; {count:,} carried" if (count := sum(result.carried for result in run.instances)) else ""
    errors = f", {counted(len(run.errors), 'error')}" if run.errors else ""
    time = "; the sweep did not finish" if run.seconds is None else f" in {run.seconds:.1f} s"
    return f"{counts or 'no instance was selected'}{errors}{carried}; {counted(run.cases, 'case')}{time}"


def _first(lines: Sequence[str]) -> Iterator[str]:
    yield from map(one_line, lines[:_REASONS_SHOWN])
    if len(lines) > _REASONS_SHOWN:
        yield f"… and {counted(len(lines) - _REASONS_SHOWN, 'other reason')}"


def _summary(run: Run, most_failures: int | None) -> Iterator[str]:
    """Failures come first and the verdict last, where a terminal leaves it in view."""
    failed = [result for result in failures(run) if most_failures is None or not result.is_cut_short]
    for result in failed[:most_failures]:
        yield failure_text(result) + "\n"
    if most_failures is not None and (more := len(failed) - most_failures) > 0:
        yield f"… and {counted(more, 'more failure')}; `muster report` shows them all.\n"
    for error in run.errors:
        yield f"ERROR {printable(error)}\n"
    yield from _first(
        [
            f"{verdict}: {names[0] if len(names) == 1 else counted(len(names), 'instance')}: {reason}"
            for verdict, reason, names in neither_passed_nor_failed(run)
        ]
    )
    yield from _first(cases_not_run(run))
    yield from _first(remarks(run))
    yield from map(printable, run.notes)
    yield from filter(None, [reach(run)])
    yield one_line(f"{setting(run)}; stored in {run.folder}")
    yield one_line(f"{status_word(run)}: {tally(run)}")


def as_text(run: Run, most_failures: int | None = None) -> str:
    """What a sweep prints."""
    return "\n".join(_summary(run, most_failures))


def lines(run: Run) -> Iterator[str]:
    """Every instance, and then every failure."""

    def rows() -> Iterator[Sequence[str]]:
        yield "NAME", "PACK", "TARGET", "VERDICT", "CASES", "FAILED", "NOTE"
        for r in run.instances:
            notes = ["carried"] * r.carried + ["only imprecise"] * r.is_imprecise
            note = "; ".join(notes + [r.reason] * (r.verdict in _NEITHER))
            yield r.name, r.pack, r.target, r.verdict, f"{r.cases:,}", f"{r.failed:,}", note

    if len(run.instances):
        yield from table_lines(rows)
        yield ""
    yield from _summary(run, None)
