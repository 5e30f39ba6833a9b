"""A comparison of two bench runs, as text, JSON or Markdown."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from muster.terminal import counted
from muster_sweep.reporting.data import json_lines
from muster_sweep.reporting.markdown import Budget, code, title
from muster_sweep.timing import text
from muster_sweep.timing.comparing import Change, Comparison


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
