"""A bench run, and a comparison of two, in every format but HTML."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from muster.terminal import counted
from muster_sweep.reporting import junit
from muster_sweep.reporting.data import csv_lines, json_lines
from muster_sweep.reporting.markdown import FAILURES_SHOWN, Budget, code, fenced, message, title
from muster_sweep.timing import text
from muster_sweep.timing.comparing import Change, Comparison
from muster_sweep.timing.results import BenchRun, Entry, Ranking, rows


def _failures(run: BenchRun) -> list[tuple[Ranking, Entry]]:
    return [(r, e) for r in run.rankings for e in r.entries if e.verdict.failed and e.role != "baseline"]


def mean_speedup(run: BenchRun) -> float | None:
    """Of the best instances over the baseline, as a geometric mean."""
    ratios = [r.speedup(r.best) for r in run.rankings if r.best and r.best.role == "candidate"]
    return statistics.geometric_mean(filter(None, ratios)) if any(ratios) else None


def tally(run: BenchRun) -> str:
    timed = len({entry.label for entry in run.candidates() if entry.samples})
    failed = len({entry.label for _, entry in _failures(run)})
    problems = counted(len({ranking.problem for ranking in run.rankings}), "problem")
    words = f"{counted(timed, 'instance')} timed on {problems}" + f", {failed:,} failed" * bool(failed)
    mean = mean_speedup(run)
    return words + (f"; the best reach {mean:.2f}× the baseline as a geometric mean" if mean else "")


def device_names(run: BenchRun) -> list[str]:
    return [f"{device} ({device.name})" for device in run.devices]


def bench_text(run: BenchRun) -> Iterator[str]:
    yield text.as_text(run)


def bench_json(run: BenchRun) -> Iterator[str]:
    facts = {"kind": "bench", "exit_status": run.exit_status, "devices": device_names(run)}
    keys = ("level", "seconds", "errors", "notes")
    return json_lines(facts | {key: getattr(run, key) for key in keys}, timings=rows(run))


def bench_csv(run: BenchRun) -> Iterator[str]:
    def table() -> Iterator[Sequence[object]]:
        for number, row in enumerate(rows(run)):
            if not number:
                yield list(row)
            yield list(row.values())

    return csv_lines(table())


def _place(ranking: Ranking, entry: Entry) -> str:
    return f"{ranking.problem}" + f" split_k={entry.split_k}" * (entry.split_k > 1)


def bench_junit(run: BenchRun) -> Iterator[str]:
    idle = ["NOTHING RAN" + "".join(f" on {t}" for t in run.idle_targets)] * (run.exit_status > 1)

    def entries() -> Iterator[junit.Entry]:
        yield from junit.run_errors([*run.errors, *idle])
        for ranking, entry in ((r, e) for r in run.rankings for e in r.entries if e.role != "baseline"):
            yield junit.Entry(
                f"{entry.pack}.{ranking.device}",
                f"{entry.name}[{_place(ranking, entry)}]",
                junit.outcome_of(entry.verdict),
                entry.verdict,
                f"{entry.verdict}: {entry.reason}".partition("\n")[0],
                "\n".join(filter(None, (entry.reason, entry.repro.replace("\n", "\\n")))),
                {"seconds": entry.seconds, "tflops": ranking.tflops(entry)} if entry.samples else {},
            )

    return junit.junit_lines("muster bench", run.seconds, entries)


def _failure_block(ranking: Ranking, entry: Entry) -> str:
    lines = [f"#### {code(entry.label)}\n", f"{entry.verdict} at {code(_place(ranking, entry))}\n"]
    lines += [message(entry.reason)] * bool(entry.reason)
    lines += [fenced(entry.repro.replace("\n", "\\n"), "sh")] * bool(entry.repro)
    return "\n".join(lines) + "\n"


def _best_row(ranking: Ranking) -> Sequence[str]:
    place = code(ranking.signature), code(ranking.problem)
    if not (best := ranking.best):
        return *place, "none was timed", "", "", "", ""
    name = code(best.label) + f", split_k {best.split_k}" * (best.split_k > 1)
    rates = (f"{rate:,.4g}" for rate in (ranking.tflops(best), ranking.gbps(best)))
    speedup = ranking.speedup(best)
    return *place, name, text.duration(best.seconds), *rates, f"{speedup:.2f}×" if speedup else ""


def bench_markdown(run: BenchRun) -> Iterator[str]:
    budget = Budget()
    yield title("bench", run.exit_status)
    yield f"{tally(run)}. {code(', '.join(device_names(run)))}"
    if run.idle_targets:
        yield f"\nNothing was timed on {code(', '.join(run.idle_targets))}."
    yield from budget.blocks("Errors", run.errors)
    if failed := _failures(run):
        yield f"\n### {counted(len(failed), 'failure')}\n"
        yield from budget.take((_failure_block(*pair) for pair in failed), len(failed), FAILURES_SHOWN)
    if run.rankings:
        yield "\n### The best instances\n"
        header = ("Signature", "Problem", "Best", "Median", "TFLOP/s", "GB/s", "Against the baseline")
        yield from budget.table(header, map(_best_row, run.rankings), len(run.rankings))
    yield from budget.blocks("Notes", run.notes)


def _comparison_text(comparison: Comparison) -> Iterator[str]:
    yield text.comparison_text(comparison)


def _regressions(comparison: Comparison) -> int:
    return sum(change.is_regression for change in comparison.changes) + len(comparison.errors)


def _comparison_json(comparison: Comparison) -> Iterator[str]:
    facts = {"kind": "benches", "regressions": _regressions(comparison), "compared": comparison.compared}
    changes = (msgspec.structs.asdict(change) | {"ratio": change.ratio} for change in comparison.changes)
    return json_lines(facts | {"new_errors": comparison.errors, "notes": comparison.notes}, changes=changes)


def _change_row(change: Change) -> Sequence[str]:
    amount = f"{change.ratio - 1:+.1%} (noise {change.noise:.1%})" if change.ratio else ""
    kind = f"**{change.kind}**" if change.is_regression else change.kind
    times = text.duration(change.old), text.duration(change.new)
    return kind, code(change.instance), code(change.problem), *times, amount, code(change.detail)


def _comparison_markdown(comparison: Comparison) -> Iterator[str]:
    budget, changes = Budget(), comparison.changes
    failed = f"❌ {counted(_regressions(comparison), 'regression')}"
    yield title("diff", comparison.exit_status, ("✅ no regression", failed, "⚠️ nothing to compare"))
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in Counter(c.kind for c in changes).items())
    yield f"{counted(comparison.compared, 'timing')} compared: {kinds or 'no change beyond the noise'}.\n"
    if changes:
        header = ("Change", "Instance", "Problem", "Old", "New", "Time", "Detail")
        yield from budget.table(header, map(_change_row, changes), len(changes))
    yield from budget.blocks("Errors in the new run", comparison.errors)
    yield from budget.blocks("Notes", comparison.notes)


COMPARISON_WRITERS = {"text": _comparison_text, "json": _comparison_json, "markdown": _comparison_markdown}
