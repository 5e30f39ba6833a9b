"""A comparison of manifests or sweeps: as text for a terminal, Markdown for a pull request, or JSON."""

import json
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from muster.terminal import counted, one_line, printable
from muster_sweep.reporting import text
from muster_sweep.reporting.data import json_lines
from muster_sweep.reporting.diff.changes import Diff, Loss, Pair
from muster_sweep.reporting.diff.sides import InstanceSummary
from muster_sweep.reporting.markdown import FAILURES_SHOWN, Budget, code, failure_block
from muster_sweep.store.results import Result

_EDITS_SHOWN = 6
#: The lists of a `Diff` that hold changes of verdict, and their titles. Only the first holds regressions.
_VERDICT_LISTS = {
    "no_longer_run": "No longer run",
    "fixes": "Fixed",
    "now_known": "Now known",
    "still_failing": "Still failing",
}


def _label(instance: InstanceSummary | None) -> str:
    return f"{instance.pack}/{instance.name}" if instance else ""


def _result(pair: Pair) -> Result:
    assert pair.new.result
    return pair.new.result


def _was(pair: Pair) -> str:
    return f"was {pair.was}" if pair.was else "added"


def _now(pair: Pair) -> tuple[str, str]:
    """The change of verdict, and its reason."""
    result = _result(pair)
    change = f"{pair.was or 'added'} → {result.verdict}{', carried' * result.carried}"
    return change, "" if result.verdict.failed else result.reason


def _edits(pair: Pair) -> list[str]:
    edits = [f"{edit.key}: {json.dumps(edit.old)} → {json.dumps(edit.new)}" for edit in pair.edits]
    return edits or ["binary"]


def _loss(loss: Loss) -> str:
    remains = f"; it remains on {', '.join(loss.remaining)}" if loss.remaining else ""
    return f"{loss.signature} on {', '.join(loss.targets)}{remains}"


def _tally(diff: Diff) -> str:
    parts = [
        counted(len(items), noun)
        for items, noun in (
            (diff.new_failures, "new failure"),
            (diff.new_errors, "new error"),
            (diff.lost, "lost signature"),
        )
        if items
    ]
    lists = {title.lower(): getattr(diff, key) for key, title in _VERDICT_LISTS.items()}
    lists |= {key: getattr(diff, key) for key in ("added", "removed", "renamed", "changed")}
    parts += [f"{len(items):,} {word}" for word, items in lists.items() if items]
    return ", ".join([*parts, f"{diff.unchanged:,} unchanged"])


def diff_text(diff: Diff) -> Iterator[str]:
    """Regressions come last, where a terminal leaves them in view."""

    def section(title: str, items: Sequence[Any], lines: Iterator[str]) -> Iterator[str]:
        if items:
            yield f"{title} ({len(items):,}):"
            yield from ("  " + one_line(line) for line in lines)
            yield ""

    for title, sign, instances in (("Added", "+", diff.added), ("Removed", "-", diff.removed)):
        yield from section(title, instances, (f"{sign} {_label(i)} ({i.target})" for i in instances))
    yield from section("Renamed", diff.renamed, (f"{_label(p.old)} → {_label(p.new)}" for p in diff.renamed))
    yield from section(
        "Changed", diff.changed, (f"~ {_label(p.new)}: {'; '.join(_edits(p))}" for p in diff.changed)
    )
    for key, title in reversed(_VERDICT_LISTS.items()):
        pairs = getattr(diff, key)
        yield from section(title, pairs, (": ".join(filter(None, (_label(p.new), *_now(p)))) for p in pairs))
    yield from section("Signatures that lost their last instance", diff.lost, map(_loss, diff.lost))
    if diff.new_failures:
        yield f"New failures ({len(diff.new_failures):,}):"
    for pair in diff.new_failures:
        heading = one_line(f"{_label(pair.new)} ({_was(pair)}): {text.outcome(_result(pair))}")
        yield f"  {heading}\n{textwrap.indent(text.explanation(_result(pair)), '    ')}\n"
    yield from (f"ERROR {printable(error)}" for error in diff.new_errors)
    yield from (f"note: {one_line(note)}" for note in diff.notes)
    yield f"{'REGRESSED' if diff.regressions else 'No regression'}: {_tally(diff)}"


def diff_markdown(diff: Diff) -> Iterator[str]:
    budget = Budget()

    def section(
        title: str, items: Sequence[Any], header: Sequence[str], rows: Iterator[Sequence[str]]
    ) -> Iterator[str]:
        if items:
            yield f"\n### {title} ({len(items):,})\n"
            yield from budget.table(header, rows, len(items))

    verdict = f"❌ {counted(diff.regressions, 'regression')}" if diff.regressions else "✅ no regression"
    yield f"## Muster diff: {verdict}\n"
    yield f"From {code(diff.old.path)} to {code(diff.new.path)}: {_tally(diff)}."
    yield from budget.blocks("New errors", diff.new_errors)
    if failures := diff.new_failures:
        yield f"\n### New failures ({len(failures):,})\n"
        blocks = (failure_block(_result(pair), f"{_was(pair).capitalize()}; now ") for pair in failures)
        yield from budget.take(blocks, len(failures), FAILURES_SHOWN)
    yield from section(
        "Signatures that lost their last instance",
        diff.lost,
        ("Signature", "Lost on", "Remains on"),
        ((code(x.signature), code(", ".join(x.targets)), code(", ".join(x.remaining))) for x in diff.lost),
    )
    for key, title in _VERDICT_LISTS.items():
        pairs = getattr(diff, key)
        rows = ((code(_label(p.new)), _now(p)[0], code(_now(p)[1])) for p in pairs)
        yield from section(title, pairs, ("Instance", "Verdict", "Reason"), rows)
    for title, instances in (("Removed", diff.removed), ("Added", diff.added)):
        listed = ((code(_label(i)), code(i.target), code(i.signature)) for i in instances)
        yield from section(title, instances, ("Instance", "Target", "Signature"), listed)
    edits = ((code(_label(pair.new)), _edits_cell(_edits(pair))) for pair in diff.changed)
    yield from section("Changed", diff.changed, ("Instance", "What changed"), edits)
    names = ((code(_label(pair.old)), code(_label(pair.new))) for pair in diff.renamed)
    yield from section("Renamed", diff.renamed, ("From", "To"), names)
    yield from budget.blocks("Notes", diff.notes)


def _edits_cell(edits: list[str]) -> str:
    more = len(edits) - _EDITS_SHOWN
    return "<br>".join([*map(code, edits[:_EDITS_SHOWN]), *[f"and {more:,} more"] * (more > 0)])


def _plain(instance: InstanceSummary | None) -> dict[str, str]:
    return {key: getattr(instance, key) for key in ("name", "pack", "id", "target", "signature")}


def _judged(pair: Pair) -> dict[str, object]:
    found = {key: getattr(_result(pair), key) for key in ("verdict", "carried", "reason", "findings")}
    return {**_plain(pair.new), "was": pair.was, **found}


def diff_json(diff: Diff) -> Iterator[str]:
    facts = {
        "kind": "sweeps" if diff.old.run and diff.new.run else "manifests",
        "old": str(diff.old.path),
        "new": str(diff.new.path),
        "regressions": diff.regressions,
        "unchanged": diff.unchanged,
        "new_errors": diff.new_errors,
        "notes": diff.notes,
    }
    return json_lines(
        facts,
        added=map(_plain, diff.added),
        removed=map(_plain, diff.removed),
        renamed=({**_plain(pair.new), "old": _plain(pair.old)} for pair in diff.renamed),
        changed=({**_plain(p.new), "old_id": _plain(p.old)["id"], "edits": p.edits} for p in diff.changed),
        lost_signatures=diff.lost,
        **{key: map(_judged, getattr(diff, key)) for key in ("new_failures", *_VERDICT_LISTS)},
    )
