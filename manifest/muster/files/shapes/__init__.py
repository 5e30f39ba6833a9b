"""Shape files: lists of problems, as people, spreadsheets and other GEMM tools write them."""

import csv
from collections.abc import Iterator
from pathlib import Path

from muster.errors import Invalid, MusterError
from muster.files import documents
from muster.files.shapes import bare, hipblaslt, logs, table
from muster.files.shapes.cells import Axes
from muster.files.shapes.lines import Lines
from muster.model import problems
from muster.model.problems import Problem

MAX_BYTES = 256 << 20


def read_shapes(path: Path) -> list[Problem]:
    """The distinct problems in a file, in its order."""
    text = documents.read_text(path, MAX_BYTES)
    if hipblaslt.is_document(text):
        with documents.parsed(path, text) as data:
            found = _distinct(hipblaslt.document(data))
    else:
        lines = Lines(text)
        try:
            found = _distinct(table.rows(lines) or logs.rows(lines) or bare.rows(lines))
        except (Invalid, csv.Error) as error:
            raise MusterError(f"{path}:{lines.number}: {error}") from None
    if not found:
        raise MusterError(f"{path}: no problem is listed; write a header such as m,n,k, then a row for each")
    return found


def _distinct(rows: Iterator[Axes]) -> list[Problem]:
    found: dict[Problem, None] = {}
    count = 0
    for axes in rows:
        problems.check_count(count := count + problems.combinations(axes))
        found.update(dict.fromkeys(problems.grid(axes)))
    return list(found)
