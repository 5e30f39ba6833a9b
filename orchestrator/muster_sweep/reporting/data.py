"""JSON and CSV, written a line at a time."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from muster.model.signature import COUNTS
from muster.terminal import printable
from muster_sweep.reporting.contracts import signature_of, tile_of
from muster_sweep.store.results import Run, records
from muster_sweep.verdicts import numerics_line

JSON_VERSION = 1
#: A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_RESULT_COLUMNS = ("name", "pack", "target", "verdict", "cases", "failed", "launches", "not_run", "carried")


def json_lines(facts: Mapping[str, Any], **arrays: Iterable[Any]) -> Iterator[str]:
    """A versioned object, with a line for each fact and for each item of its arrays."""
    yield f'{{"version": {JSON_VERSION},'
    for key, value in facts.items():
        yield f' "{key}": {json.dumps(msgspec.to_builtins(value))},'
    for number, (key, items) in enumerate(arrays.items(), 1):
        # Each line is held back until it is known whether a comma must end it.
        held, comma = f' "{key}": [', ""
        for item in items:
            yield held + comma
            held, comma = "  " + json.dumps(msgspec.to_builtins(item)), ","
        yield held + ("]," if number < len(arrays) else "]}")


class _Echo:
    """A file that returns what is written to it, so that `csv.writer` returns each line."""

    def write(self, line: str) -> str:
        return line


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = printable(value).replace("\n", " ")
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text


def csv_lines(rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """All text is quoted, because spreadsheets also split at bare semicolons."""
    writer = csv.writer(_Echo(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="")
    return (writer.writerow(map(_cell, row)) for row in rows)


def sweep_json(run: Run) -> Iterator[str]:
    facts = {
        "kind": "sweep",
        "cases": run.cases,
        "exit_status": run.exit_status,
        "verdicts": dict(Counter(result.verdict for result in run.instances)),
        "carried": sum(result.carried for result in run.instances),
        "imprecise": sum(result.is_imprecise for result in run.instances),
    }
    keys = ("largest", "level", "seed", "shard", "devices", "seconds", "errors", "notes", "not_run")
    return json_lines(facts | {key: getattr(run, key) for key in keys}, instances=run.instances)


def sweep_csv(run: Run) -> Iterator[str]:
    def rows() -> Iterator[Sequence[object]]:
        yield (
            *(*_RESULT_COLUMNS, "device", "id", "signature", "tile", "reason", "message", "case", "repro"),
            *("numerics", *(f"largest_{name}" for name in COUNTS)),
        )
        for result, record in zip(run.instances, records(run), strict=True):
            gravest = [(f.message, f.case, f.repro) for f in result.findings[:1]] or [("", "", "")]
            yield (
                *(getattr(result, key) for key in _RESULT_COLUMNS),
                *(result.device, result.id, signature_of(record), tile_of(record), result.reason),
                *gravest[0],
                numerics_line(result.numerics) if result.numerics else "",
                *(getattr(result.largest, name, "") for name in COUNTS),
            )

    return csv_lines(rows())
