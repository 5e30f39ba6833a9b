"""A bench run, in every format but HTML."""

import statistics
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from muster.cli.main import EXIT_NOTHING_RAN
from muster.terminal import counted
from muster_sweep.reporting import junit
from muster_sweep.reporting.data import csv_lines, json_lines
from muster_sweep.reporting.markdown import FAILURES_SHOWN, Budget, code, fenced, message, title
from muster_sweep.timing import text
from muster_sweep.timing.results import BenchRun, Ranking, RankingEntry, rows


def _failures(run: BenchRun) -> list[tuple[Ranking, RankingEntry]]:
    return [(r, e) for r in run.rankings for e in r.entries if e.verdict.failed and e.role != "baseline"]


def sizes_text(ranking: Ranking) -> str:
    """Its problem without alpha and beta, whose defaults differ from one epilogue to the next."""
    return str(replace(ranking.problem, alpha=None, beta=None))


def tally(run: BenchRun) -> str:
    timed = len({entry.label for entry in run.candidates() if entry.samples})
    failed = len({entry.label for _, entry in _failures(run)})
    problems = counted(len(set(map(sizes_text, run.rankings))), "problem")
    words = f"{counted(timed, 'instance')} timed on {problems}" + f", {failed:,} failed" * bool(failed)
    if speedups := run.speedups():
        words += (
            f"; the best reach {statistics.geometric_mean(speedups):.2f}× the baseline as a geometric mean"
        )
    return words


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


def _problem_text(ranking: Ranking, entry: RankingEntry) -> str:
    return str(ranking.shown_problem) + f" split_k={entry.split_k}" * (entry.split_k > 1)


def bench_junit(run: BenchRun) -> Iterator[str]:
    errors = list(run.errors)
    if run.exit_status == EXIT_NOTHING_RAN:
        errors.append("NOTHING RAN" + "".join(f" on {target}" for target in run.idle_targets))

    def cases() -> Iterator[junit.JunitCase]:
        yield from junit.run_errors(errors)
        for ranking, entry in ((r, e) for r in run.rankings for e in r.entries if e.role != "baseline"):
            yield junit.JunitCase(
                f"{entry.pack}.{ranking.device}",
                f"{entry.name}[{_problem_text(ranking, entry)}]",
                junit.outcome_of(entry.verdict),
                entry.verdict,
                f"{entry.verdict}: {entry.reason}".partition("\n")[0],
                "\n".join(filter(None, (entry.reason, entry.repro.replace("\n", "\\n")))),
                {"seconds": entry.seconds, "tflops": ranking.tflops(entry)} if entry.samples else {},
            )

    return junit.junit_lines("muster bench", run.seconds, cases)


def _failure_block(ranking: Ranking, entry: RankingEntry) -> str:
    lines = [f"#### {code(entry.label)}\n", f"{entry.verdict} at {code(_problem_text(ranking, entry))}\n"]
    lines += [message(entry.reason)] * bool(entry.reason)
    lines += [fenced(entry.repro.replace("\n", "\\n"), "sh")] * bool(entry.repro)
    return "\n".join(lines) + "\n"


def _best_row(ranking: Ranking) -> Sequence[str]:
    workload = code(ranking.signature), code(ranking.shown_problem)
    if not (best := ranking.best):
        return *workload, "none was timed", "", "", "", ""
    name = code(best.label) + f", split_k {best.split_k}" * (best.split_k > 1)
    rates = (f"{rate:,.4g}" for rate in (ranking.tflops(best), ranking.gbps(best)))
    speedup = ranking.speedup(best)
    return *workload, name, text.duration(best.seconds), *rates, f"{speedup:.2f}×" if speedup else ""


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
