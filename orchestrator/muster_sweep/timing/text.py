"""Bench runs and their comparisons, for a terminal."""

import statistics
import textwrap
from collections import Counter
from collections.abc import Iterator

from muster.model.signature import COUNTS
from muster.terminal import counted, one_line, printable, table
from muster_sweep.timing.comparing import Comparison
from muster_sweep.timing.results import BenchRun, Ranking, RankingEntry

_REASONS_SHOWN = 3


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = (1e6, "us") if seconds < 0.01 else (1e3, "ms") if seconds < 10 else (1, "s")
    return f"{seconds * scale:,.{2 if seconds * scale < 100 else 1}f} {unit}"


def _rate(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if value >= 10 else f"{value:.3g}"


def _right_aligned(rows: list[list[str]], columns: range) -> str:
    for column in columns:
        width = max(len(row[column]) for row in rows)
        for row in rows:
            row[column] = row[column].rjust(width)
    return textwrap.indent(table(rows), "  ")


def _timings(ranking: Ranking, shown: int | None, names: dict[str, str]) -> Iterator[str]:
    """Each instance at its best split_k or, if all are to be shown, at every one."""
    entries = [entry for entry in ranking.entries if entry.samples]
    hidden, baseline = 0, ranking.baseline
    if shown is not None:
        bests = {entry.label: entry for entry in reversed(entries)}
        entries = [entry for entry in entries if bests[entry.label] is entry]
        kept = [entry for position, entry in enumerate(entries) if position < shown or entry is baseline]
        entries, hidden = kept, len(entries) - len(kept)
    if not entries:
        return
    has_split = any(entry.split_k > 1 for entry in entries)
    heads = ["median", "spread", "TFLOP/s", "GB/s", *([f"vs {baseline.pack}"] if baseline else [])]
    rows = [["instance", *["split_k"] * has_split, *heads, ""]]
    for entry in entries:
        rows.append(
            [
                names[entry.label],
                *[str(entry.split_k)] * has_split,
                duration(entry.seconds),
                "-" if entry.spread is None else f"{entry.spread:.1%}",
                _rate(ranking.tflops(entry)),
                _rate(ranking.gbps(entry)),
                *([f"{ranking.speedup(entry):.2f}x"] if baseline else []),
                "baseline" if entry.role != "candidate" else "" if entry.is_final else "dropped early",
            ]
        )
    yield _right_aligned(rows, range(1, len(rows[0]) - 1))
    if hidden:
        yield f"  and {hidden:,} slower"


def _failure(entry: RankingEntry, name: str) -> str:
    split = f" at split_k={entry.split_k}" * (entry.split_k > 1)
    lines = [f"{entry.verdict}: {one_line(name)}{split} was not timed", entry.reason, entry.repro]
    return "  " + printable("\n".join(filter(None, lines))).replace("\n", "\n    ")


def _ranking(ranking: Ranking, shown: int | None, names: dict[str, str]) -> Iterator[str]:
    yield one_line(f"{ranking.signature}: {ranking.shown_problem} on {ranking.device}")
    yield from _timings(ranking, shown, names)
    yield from (_failure(entry, names[entry.label]) for entry in ranking.entries if entry.verdict.failed)
    ran = {entry.label for entry in ranking.entries if entry.samples or entry.verdict.failed}
    idle = {entry.label: entry for entry in ranking.entries if entry.label not in ran}
    reasons = Counter((entry.verdict, entry.reason) for entry in idle.values())
    for (verdict, reason), count in reasons.most_common(None if shown is None else _REASONS_SHOWN):
        first = next(e for e in idle.values() if (e.verdict, e.reason) == (verdict, reason))
        yield one_line(
            f"  {verdict}: {names[first.label]}{f' and {count - 1:,} more' * (count > 1)}: {reason}"
        )


def _summary(run: BenchRun) -> Iterator[str]:
    ratios = run.speedups()
    if len(ratios) > 1:
        mean = statistics.geometric_mean(ratios)
        yield f"The best instances reach {mean:.2f}x the baseline: the geometric mean of {len(ratios):,}"
    yield from (f"note: {note}" for note in run.notes)
    yield from (f"error: {error}" for error in run.errors)
    yield from (f"Nothing was timed for the target {target}" for target in run.idle_targets)
    timed = {entry.label for entry in run.candidates() if entry.samples}
    failed = {entry.label for entry in run.candidates() if entry.verdict.failed}
    absent = {entry.label for entry in run.candidates() if entry.verdict == "no_device"}
    problems = {tuple(map(ranking.given.get, (*COUNTS, "groups", "group_sizes"))) for ranking in run.rankings}
    took = "" if run.seconds is None else f" in {run.seconds:.1f} s"
    yield (
        f"{counted(len(timed), 'instance')} timed on {counted(len(problems), 'problem')}"
        f"{f', {len(failed):,} failed' * bool(failed)}{f', {len(absent):,} with no device' * bool(absent)}"
        f"{took}; the run is in {run.folder}"
    )


def as_text(run: BenchRun, shown: int | None = None) -> str:
    """`shown` limits the timed instances of each ranking. Failures and the baseline are always shown."""
    short_names = {label: instance.record["name"] for label, instance in run.instances.items()}
    uses = Counter(short_names.values())
    names = {label: label if uses[name] > 1 else name for label, name in short_names.items()}
    present = [r for r in run.rankings if any(entry.verdict != "no_device" for entry in r.entries)]
    rankings = present if present and shown is not None else run.rankings
    blocks = ["\n".join(_ranking(ranking, shown, names)) for ranking in rankings]
    return "\n\n".join([*blocks, printable("\n".join(_summary(run)))])


def comparison_text(comparison: Comparison) -> str:
    rows = [["change", "instance", "problem", "old", "new", "time", "noise", ""]]
    for change in comparison.changes:
        amounts = [f"{change.ratio - 1:+.1%}", f"{change.noise:.1%}"] if change.ratio else ["-", "-"]
        times = duration(change.old), duration(change.new)
        rows.append(
            [change.kind, change.instance, change.problem, *times, *amounts, change.detail.split("\n")[0]]
        )
    counts = Counter(change.kind for change in comparison.changes)
    summary = ", ".join(f"{count:,} {kind}" for kind, count in counts.items()) or "no change beyond the noise"
    lines = [
        *([textwrap.dedent(_right_aligned(rows, range(3, 7))), ""] if comparison.changes else []),
        *(f"note: {note}" for note in comparison.notes),
        *(f"error: in the new run, {error}" for error in comparison.errors),
        f"{counted(comparison.compared, 'timing')} compared: {summary}",
    ]
    return printable("\n".join(lines))
