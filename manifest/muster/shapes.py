"""Shape files: lists of problems in CSV, as spreadsheets, people and cutlass_profiler write them."""

import csv
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

from muster import documents, problems
from muster.errors import Invalid, MusterError
from muster.instance import SCALARS
from muster.problems import Problem

MAX_BYTES = 256 << 20

_SPELLINGS = {
    **{
        size: f"{size} problemsize{size} gemm{size} size{size} {size}size dim{size} {size}dim"
        for size in "mnk"
    },
    "batch": "batch batches batchcount batchsize l",
    "split_k": "splitk splitkslices kbatch",
    "alpha": "alpha epiloguealpha",
    "beta": "beta epiloguebeta",
}
_COLUMNS = {word: name for name, words in _SPELLINGS.items() for word in words.split()}
_SEPARATORS = ",;\t| "
_OPTION = re.compile(r"(?<![\w:-])([\w:-]+)=([^\s\"',;]+(?:,-?\d[^\s\"',;]*)*)")
#: How a spreadsheet saves a formula that failed.
_CELL_ERROR = re.compile(r"#[A-Z/0]+[!?]|#N/A")
#: Text that must not be passed over as a title.
_LIKE_SIZES = re.compile(r"^[-+(\[]?\d\S*$|\d ?[,;\t|x×] ?\d|\b\d+\s+\d+\b|\b[mM]=")
_TOTAL = re.compile(r"(?i)((grand |sub)?totals?|average|geomean):?")
_TRIPLE = re.compile(
    r"[\s(\[\"]*(\d+)[\s\"]*[,;x×X*|\s][\s\"]*(\d+)[\s\"]*[,;x×X*|\s][\s\"]*(\d+)[\s)\]\",;]*"
)

Axes = dict[str, Sequence[Any]]


def read_shapes(path: Path) -> list[Problem]:
    """The distinct problems in a file, in its order."""
    lines = _Lines(documents.read_text(path, MAX_BYTES))
    found: dict[Problem, None] = {}
    count = 0
    try:
        for axes in _rows(lines):
            problems.check_count(count := count + problems.combinations(axes))
            found.update(dict.fromkeys(problems.grid(axes)))
    except (Invalid, csv.Error) as error:
        raise MusterError(f"{path}:{lines.number}: {error}") from None
    if not found:
        raise MusterError(f"{path}: no problem is listed; write a header such as m,n,k, then a row for each")
    return list(found)


class _Lines:
    """A text's lines, with the number of the one that was last read."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.number = 0

    def after(self, count: int = 0) -> Iterator[str]:
        for number, line in enumerate(re.finditer(".+\n?|\n", self._text), 1):
            self.number = number
            if number > count:
                yield line[0]


def _rows(lines: _Lines) -> Iterator[Axes]:
    # A title can pass for a header whose separator is a space, so that one is tried last.
    for separators in (_SEPARATORS[:-1], " "):
        for line in lines.after():
            if re.search(r"(?i)m(?![a-z])|msize|mdim", line) and "m=" not in line:
                for separator in separators:
                    if separator in f"{line} " and _columns(next(_cells(iter([line]), separator), [])):
                        return _table(_cells(lines.after(lines.number - 1), separator), separator)
    return filter(None, map(_bare_row, lines.after()))


def _cells(lines: Iterator[str], separator: str) -> Iterator[list[str]]:
    trimmed = (line.strip() for line in lines) if separator == " " else lines
    for row in csv.reader(trimmed, delimiter=separator, skipinitialspace=True):
        if any(re.search(r"\n.*\d[,;\t|]\s*\d", cell) for cell in row if "\n" in cell):
            raise Invalid("a quotation mark above this line is never closed")
        yield [cell.strip() for cell in row]


@lru_cache(maxsize=4096)
def _word(heading: str) -> str:
    return re.sub(r"\([^()]*\)|[\W_]", "", heading.lower())


def _columns(row: list[str]) -> dict[str, int] | None:
    """Where each of a problem's fields is, if the row is a header."""
    words = list(map(_word, row))
    # Beside a column A, B is an operand.
    names = ["batch" if word == "b" and "a" not in words else _COLUMNS.get(word) for word in words]
    if "m" not in names or not ("n" in names or "k" in names or all(names)):
        return None
    for name in _SPELLINGS:
        if names.count(name) > 1:
            headings = [heading for heading, own in zip(row, names, strict=True) if own == name]
            raise Invalid(f"the columns {headings[0]!r} and {headings[1]!r} both give {name}")
    return {name: index for index, name in enumerate(names) if name}


def _table(rows: Iterator[list[str]], separator: str) -> Iterator[Axes]:
    header: list[str] = []
    columns: dict[str, int] = {}
    for row in rows:
        if separator == " " and row[:1] == ["#"] and not header:
            del row[0]  # As numpy.savetxt writes a header.
        is_data = bool(columns) and "".join(row[columns["m"] :][:1]).isdecimal()
        if not is_data and (found := _columns(row)):
            header, columns = row, found  # Files that were joined repeat it.
        elif not _is_remark(row, has_comments=header[:1] != ["#"]):
            if any(extra := row[len(header) :]) and not extra[0].startswith("#"):
                raise Invalid(f"the row has {len(row)} cells, and the header has {len(header)}")
            cells = {name: row[index] if index < len(row) else "" for name, index in columns.items()}
            if any(cells.values()) or sum(map(bool, row)) == 1:
                _check_nothing_is_missed(header, row, columns)
                yield {
                    name: _values(name, cell, separator)
                    for name, cell in cells.items()
                    if cell.lower() != "any" and (cell or name in "mnk")
                }


def _is_remark(row: list[str], has_comments: bool = True) -> bool:
    """Whether a row is empty, a comment, a rule, a total or a title."""
    filled = [cell for cell in row if cell]
    if not "".join(filled).strip("-=:+") or _TOTAL.fullmatch(filled[0]):
        return True
    if filled[0].startswith("#"):
        return has_comments and not _CELL_ERROR.fullmatch(filled[0])
    return len(filled) == 1 and not _LIKE_SIZES.search(filled[0])


def _check_nothing_is_missed(header: list[str], row: list[str], columns: dict[str, int]) -> None:
    for size in "nk":
        if size not in columns:
            for index, (heading, cell) in enumerate(zip(header, row, strict=False)):
                if cell.isdecimal() and heading and index not in columns.values():
                    raise Invalid(
                        f"no column is called {size}. If {heading!r} is {size}, rename it; "
                        f"otherwise add a column {size} that holds `any`"
                    )


def _bare_row(line: str) -> Axes | None:
    """A row of a file with no header: `8,8,64`, `m=8 n=8 k=64`, or a command line of cutlass_profiler."""
    bare = " ".join(line.partition("#")[0].split())
    if len(bare) < 80 and (triple := _TRIPLE.fullmatch(bare)):
        return {name: problems.parse_counts(size) for name, size in zip("mnk", triple.groups(), strict=True)}
    if _is_remark([bare.strip(",;")]):
        return None
    options = {_COLUMNS.get(_word(name), ""): value for name, value in _OPTION.findall(bare)}
    if "m" not in options:
        raise Invalid("no header names the columns, as m,n,k does; without one, a row is just m, n and k")
    return {name: problems.parse_axis(name, value) for name, value in options.items() if name}


@lru_cache(maxsize=65536)
def _values(name: str, cell: str, separator: str) -> Sequence[Any]:
    try:
        if not cell:
            raise Invalid("the cell is empty; write `any` to let Muster choose")
        return [_scalar(cell)] if name in SCALARS else problems.parse_counts([_size(cell, separator)])
    except Invalid as error:
        raise Invalid(f"{name}: {error}") from None


def _size(cell: str, separator: str) -> str:
    """Plain digits for 4,096, 4 096, 4096.0 and 4.096E+03."""
    if re.fullmatch(r"[1-9]\d{0,2}[.,]000", cell) and cell[-4] != separator:
        raise Invalid(f"{cell!r} is ambiguous; write {cell[:-4]} or {cell[:-4]}000")
    if grouped := re.fullmatch(r"([1-9]\d{0,2}(?:[.,_'\u2019\s]\d{3})+)(?:[.,]00?)?", cell):
        return re.sub(r"\D", "", grouped[1])
    if re.fullmatch(r"\+?\d{1,13}([.,]\d{1,20})?([eE][-+]?\d{1,2})?", cell):
        number = Decimal(cell.replace(",", "."))
        return str(int(number)) if number == int(number) else cell
    return cell


def _scalar(cell: str) -> complex:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
        raise Invalid(f"{cell!r} is ambiguous; write {cell.replace(',', '.')} or {cell.replace(',', '')}")
    return problems.parse_scalar(cell.replace(",", "."))
