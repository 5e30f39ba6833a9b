"""Shape files with a header: CSV, whatever separates its cells."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from muster.errors import Invalid
from muster.files.shapes.cells import FIELDS, Axes, digits, values, word
from muster.files.shapes.lines import (
    CELL_ERROR,
    SUMMARY,
    TIMES,
    Lines,
    is_comment,
    is_row,
    is_title,
    order_in,
)

_MENTIONS_M = re.compile(r"(?i)m(?![a-wyz])|msize|mdim|mnk|mkn")
#: Columns that only AITER's tuned files have. Their `splitK` is a setting of the kernel that won, and is an
#: exponent for some of its libraries and a count for others.
_AITER = {"cunum", "kernelid", "solidx", "outdtype"}
#: A line such as `M x K x N` or `Shapes (M, K, N)`, which heads bare rows that are written the same way.
_ONLY_AN_ORDER = re.compile(
    r"(?i)(?:[^,;\t|()\[\]]*+[(\[]\w++(?:, *+\w++){2,3}[)\]]"
    rf"|[#\s]*+\w++(?:\s*+{TIMES}\s*+\w++)++)[\s:,;]*+"
)


class _Header(Struct, frozen=True):
    headings: list[str]
    #: Where each field is. Those of a column such as `MxNxK` share its index.
    columns: dict[str, int]

    def cells(self, row: list[str]) -> dict[str, str]:
        found = {name: row[index] if index < len(row) else "" for name, index in self.columns.items()}
        if self.columns["m"] == self.columns.get("n"):
            names = [name for name, index in self.columns.items() if index == self.columns["m"]]
            if len(parts := re.split(f"{TIMES}|,", found["m"].strip("()[]"))) == len(names):
                found |= zip(names, map(str.strip, parts), strict=True)
        return found


def rows(lines: Lines) -> Iterator[Axes] | None:
    """None if the file has no header."""
    # A title can pass for a header whose separator is a space, so that one is tried last.
    for separators in (",;\t|", " "):
        for line in lines.after():
            if not _MENTIONS_M.search(line) or "m=" in line or _ONLY_AN_ORDER.fullmatch(line):
                continue
            for separator in (own for own in separators if own in f"{line} "):
                if header := _header(next(_cells(iter([line]), separator), []), separator):
                    start = lines.number - 1
                    _check_above(lines, start, header, separator)
                    return _table(_cells(lines.after(start), separator), header, separator)
    return None


def _cells(lines: Iterator[str], separator: str) -> Iterator[list[str]]:
    trimmed = (line.strip() for line in lines) if separator == " " else lines
    for row in csv.reader(trimmed, delimiter=separator, skipinitialspace=True):
        if any(re.search(r"\n.*\d[,;\t| ]\s*\d", cell) for cell in row if "\n" in cell):
            raise Invalid("a quotation mark above this line is never closed")
        yield [cell.strip() for cell in row]


def _header(row: list[str], separator: str) -> _Header | None:
    if separator == " " and row[:1] == ["#"]:
        row = row[1:]  # As numpy.savetxt writes a header.
    words = list(map(word, row))
    # Beside a column A, B is an operand.
    names = ["batch" if own == "b" and "a" not in words else FIELDS.get(own) for own in words]
    named = [(name, index) for index, name in enumerate(names) if name]
    if "m" not in names and separator != " " and sum(map(bool, row)) > 1:
        named += [(name, index) for index, heading in enumerate(row) for name in order_in(heading) or ()]
    columns = dict(named)
    if "m" not in columns or not ("n" in columns or "k" in columns or all(names)):
        return None
    if separator == " " and ("-m" in row or is_row(" ".join(row))):
        return None  # A row such as `-m 8 -n 16 -k 64` or `M: 8, N: 16`.
    if "".join(row[columns["m"] + 1 :][:1]).isdecimal():
        return None  # A row such as `m,8,n,16`.
    for name, index in named:
        if columns[name] != index:
            raise Invalid(f"the columns {row[index]!r} and {row[columns[name]]!r} both give {name}")
    if "splitk" in words and _AITER.intersection(words):
        del columns["split_k"]
    return _Header(row, columns)


def _check_above(lines: Lines, count: int, header: _Header, separator: str) -> None:
    if {"provider", "operationkind"} <= set(map(word, header.headings)):
        return  # cutlass_profiler's log describes each problem, and then lists them all again as CSV.
    for line in itertools.islice(lines.after(), count):
        cells = header.cells([cell.strip('" \n') for cell in line.split(separator.strip() or None)])
        fits = all(cells[size].isdecimal() for size in "mnk" if size in cells)
        if (fits or is_row(line)) and not is_comment(line):
            raise Invalid(
                f"this line has sizes, but stands above the header in line {count + 1}; "
                "move it below, or start it with # if it is a title"
            )


def _table(rows: Iterator[list[str]], header: _Header, separator: str) -> Iterator[Axes]:
    sums = _Sums()
    for row in rows:
        cells = header.cells(row)
        if not cells["m"].isdecimal() and (found := _header(row, separator)):
            header = found  # Files that were joined repeat it.
            sums.start_section()
        elif label := next((cell for cell in row if cell.strip("-=:+")), ""):
            if SUMMARY.fullmatch(label):
                sums.check(label, cells, separator)
            elif not _is_remark(row, label, header, cells):
                _check_nothing_is_missed(row, header)
                axes = {
                    name: values(name, cell, separator)
                    for name, cell in cells.items()
                    if cell.lower() != "any" and (cell or name in "mnk")
                }
                sums.add(axes)
                yield axes


class _Sums:
    """Tells a spreadsheet's total from a problem that happens to be called so."""

    def __init__(self) -> None:
        self._all: Counter[str] = Counter()
        self._section: Counter[str] = Counter()

    def start_section(self) -> None:
        self._section.clear()

    def add(self, axes: Axes) -> None:
        for name in axes.keys() & "mnk":
            self._all[name] += axes[name][0]
            self._section[name] += axes[name][0]

    def check(self, label: str, cells: dict[str, str], separator: str) -> None:
        given = {name: digits(cells[name], separator) for name in cells.keys() & "mnk"}
        if all(map(str.isdecimal, given.values())) and not any(
            all(cell == str(sums[name]) for name, cell in given.items())
            for sums in (self._all, self._section)
        ):
            raise Invalid(
                f"the row {label!r} has sizes that are not the sums of those above; "
                "rename it if it is a problem, or else delete it"
            )
        self.start_section()


def _is_remark(row: list[str], label: str, header: _Header, cells: dict[str, str]) -> bool:
    """Whether a row is a comment or a title. `label` is its first cell that is filled."""
    if label.startswith("#"):
        if header.headings[0] == "#" or CELL_ERROR.fullmatch(label):
            return False
        if label[1:].isdecimal() and label not in cells.values() and cells["m"].isdecimal():
            raise Invalid(
                f"{label!r} may number a row or start a comment; write {label[1:]} or # {label[1:]}"
            )
        return True
    if sum(map(bool, row)) > 1:
        return not any(cells.values()) and not is_row("\t".join(row))
    if (order := order_in(label)) and [n for n in order if n in "mnk"] != [n for n in cells if n in "mnk"]:
        raise Invalid(f"{label[:80]!r} names another order than the header; separate its cells like the rest")
    return is_title(label)


def _check_nothing_is_missed(row: list[str], header: _Header) -> None:
    if any(extra := row[len(header.headings) :]) and not extra[0].startswith("#"):
        raise Invalid(f"the row has {len(row)} cells, and the header has {len(header.headings)}")
    for size in "nk":
        if size not in header.columns:
            for index, (heading, cell) in enumerate(zip(header.headings, row, strict=False)):
                if cell.isdecimal() and heading and index not in header.columns.values():
                    raise Invalid(
                        f"no column is called {size}. If {heading!r} is {size}, rename it; "
                        f"otherwise add a column {size} that holds `any`"
                    )
