"""GitHub's Markdown. Users' text is always set as code, where it is neither markup nor a mention."""

import re
from collections.abc import Iterable, Iterator, Sequence

from muster.terminal import counted, one_line, printable
from muster_sweep.reporting import text
from muster_sweep.store.results import Result, Run
from muster_sweep.verdicts import Verdict, numerics_line

#: GitHub refuses a comment past 65,536 characters, and a job's summary past 1 MiB.
MAX_BYTES = 60_000
#: The bytes that lists may not use. They are for headings, and for the counts of what is left out.
_RESERVE = 5_000
_LONGEST_SPAN = 400
_LONGEST_MESSAGE = 2_000
FAILURES_SHOWN = 25
_ROWS_SHOWN = 100
_TARGET_COLUMNS = ("Failed", "Passed", "Known", "Not run", "Carried", "Cases")
_TICKS = re.compile("`+")


def _clipped(words: str, length: int) -> str:
    return words if len(words) <= length else words[: length - 1] + "…"


def _ticks(words: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in _TICKS.findall(words))])


def code(value: object) -> str:
    # GitHub's parser gives up on a span that more than 80 backticks delimit.
    words = re.sub("`{40,}", "`" * 40 + "…", _clipped(one_line(value), _LONGEST_SPAN))
    ticks, space = _ticks(words, 1), " " * ("`" in words)
    return words.strip() and f"{ticks}{space}{words}{space}{ticks}"


def fenced(words: str, language: str = "text") -> str:
    # GitHub counts a fence's backticks only up to 255, so a longer fence is no protection. Instead, lines
    # that could close the fence are indented by four spaces.
    safe = re.sub("(?m)^(?= *```)", "    ", printable(words))
    return f"```{language}\n{safe}\n```"


def message(words: str) -> str:
    return fenced(_clipped(words, _LONGEST_MESSAGE))


def title(
    command: str, status: int, words: Sequence[str] = ("✅ passed", "❌ failed", "⚠️ nothing ran")
) -> str:
    return f"## Muster {command}: {words[min(status, 2)]}\n"


def row(*cells: object) -> str:
    return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |"


class Budget:
    """Cuts lists short, so that a whole document stays under `MAX_BYTES`."""

    def __init__(self) -> None:
        self._left = MAX_BYTES - _RESERVE

    def take(self, items: Iterable[str], total: int, most: int = _ROWS_SHOWN) -> Iterator[str]:
        """A list gets at most half of what is left, so later ones are never crowded out."""
        room, shown = self._left // 2, 0
        for _, item in zip(range(most), items, strict=False):
            if (size := len(item.encode()) + 1) <= room:
                room, self._left, shown = room - size, self._left - size, shown + 1
                yield item
        if shown < total:
            yield f"\n… and {total - shown:,} more."

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]], total: int) -> Iterator[str]:
        yield row(*header)
        yield "|" + "---|" * len(header)
        yield from self.take((row(*cells) for cells in rows), total)

    def blocks(self, heading: str, messages: Sequence[str]) -> Iterator[str]:
        if messages:
            yield f"\n### {heading}\n"
            yield from self.take(map(message, messages), len(messages))


def failure_block(result: Result, lead: str = "") -> str:
    lines = [f"#### {code(result.name)}\n"]
    lines.append(f"{lead}{text.outcome(result)} ({code(result.pack)}, {code(result.target)})\n")
    for finding in result.findings:
        lines.append(message(f"{text.finding_title(finding)}:\n{finding.message}"))
        lines.append(fenced(one_line(finding.repro), "sh"))
    if result.numerics:
        lines += [f"{text.IMPRECISE}\n", fenced(numerics_line(result.numerics), "yaml")]
    if reason := text.own_reason(result):
        lines.append(message(reason))
    return "\n".join(lines) + "\n"


def sweep_markdown(run: Run) -> Iterator[str]:
    budget = Budget()
    yield title("sweep", run.exit_status)
    yield f"{text.tally(run)}. {code(text.setting(run))}"
    if reach := text.reach(run):
        yield f"\n{reach}"
    if run.idle_targets:
        yield f"\nNo case ran on {code(', '.join(run.idle_targets))}."
    yield from budget.blocks("Errors", run.errors)
    if failed := [result for result in text.failures(run) if not result.is_imprecise]:
        yield f"\n### {counted(len(failed), 'failure')}\n"
        yield from budget.take(map(failure_block, failed), len(failed), FAILURES_SHOWN)
    if imprecise := [(result, result.numerics or {}) for result in run.instances if result.is_imprecise]:
        yield f"\n### {counted(len(imprecise), 'instance')} right, but less precise than declared\n"
        declared = ((code(r.name), code(r.pack), code(numerics_line(numerics))) for r, numerics in imprecise)
        yield from budget.table(("Instance", "Pack", "Passes with"), declared, len(imprecise))
    if groups := text.neither_passed_nor_failed(run):
        yield "\n### Known failures, and instances that did not run\n"
        rows = (
            (verdict, code(names[0]) + f" and {len(names) - 1:,} more" * (len(names) > 1), code(reason))
            for verdict, reason, names in groups
        )
        yield from budget.table(("Verdict", "Instances", "Reason"), rows, len(groups))
    if targets := _by_target(run):
        yield "\n### Targets\n"
        cells = ((code(name), *(f"{n:,}" for n in targets[name].values())) for name in sorted(targets))
        yield from budget.table(("Target", *_TARGET_COLUMNS), cells, len(targets))
    yield from budget.blocks("Notes", run.notes)


def _column_of(verdict: Verdict) -> str:
    if verdict.failed:
        return "Failed"
    return {Verdict.passed: "Passed", Verdict.known: "Known"}.get(verdict, "Not run")


def _by_target(run: Run) -> dict[str, dict[str, int]]:
    targets: dict[str, dict[str, int]] = {}
    for result in run.instances:
        counts = targets.setdefault(result.target, dict.fromkeys(_TARGET_COLUMNS, 0))
        counts[_column_of(result.verdict)] += 1
        counts["Carried"] += result.carried
        counts["Cases"] += result.cases
    return targets
