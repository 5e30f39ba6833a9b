"""Shape files with no header: rows such as `8x16x64` and `m=8 n=16 k=64`, or cutlass_profiler's commands."""

import csv
import re
from collections.abc import Iterator

from muster.errors import Invalid
from muster.files.shapes.cells import FIELDS, Axes, values, word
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
from muster.model import problems

_OPTION = re.compile(r"(?<![\w:-])([\w:-]++) ?= ?([^\s\"',;]++(?:,-?\d[^\s\"',;]*+)*+)")
_SIZES = re.compile(r"[\s(\[\"]*+\d++(?:(?:[\s\"]*+[,;x×X*|][\s\"]*+|[\s\"]++)\d++)++[\s)\]\",;]*+")
_NUMBER = re.compile(r"\d[\d.,:_'\u2019\s]*+(?:[eE][-+]?\d++)?")
_MAX_ROW = 1000
#: Three names in one word: BxSxH, or batch_seq_hidden.
_JOINED_NAMES = re.compile(
    r"[a-zA-Z](?:x[a-zA-Z]){2}|[A-Z]\w*?x[A-Z]\w*?x[A-Z]\w*+|[a-zA-Z]++(?:[-_][a-zA-Z]++){2}"
)


def rows(lines: Lines) -> Iterator[Axes]:
    order: tuple[str, ...] = ("m", "n", "k")
    is_order_named = False
    #: The lines of text since the last row, by their numbers.
    above: dict[int, str] = {}
    for line in lines.after():
        if not is_comment(line) and (error := CELL_ERROR.search(line)):
            raise Invalid(f"{error[0]!r} is not a size")
        text = " ".join(line.partition("#")[0].split()).strip(",;")
        separator = next((own for own in ";\t|" if own in line.strip()), ",")
        if sizes := _sizes(line.partition("#")[0].strip(), separator):
            if len(sizes) != len(order):
                raise _no_header(order if is_order_named else None)
            for number, title in above.items():
                if _may_be_a_header(title, text, is_order_named):
                    lines.number = number
                    raise Invalid(
                        f"{title[:80]!r} looks like a header, but does not name the columns m, n and k; "
                        "rename them or, if it is a title, add a header such as m,n,k below it"
                    )
            above.clear()
            yield {name: values(name, size, separator) for name, size in zip(order, sizes, strict=True)}
        elif is_comment(line) or SUMMARY.fullmatch(text) or (is_title(text) and not is_row(line)):
            if named := order_in(line):
                order, is_order_named = named, True
                above.clear()
            elif line.strip(' \t\n#,;|-=:+"'):
                above[lines.number] = line.strip()
        else:
            yield _options(text, order if is_order_named else None)


def _sizes(text: str, separator: str) -> list[str]:
    """A row's cells, if they are all numbers."""
    if len(text) > _MAX_ROW:
        return []
    cells = [cell.strip() for cell in next(csv.reader([text], delimiter=separator), []) if cell.strip()]
    if len(cells) > 2 and all(_NUMBER.fullmatch(cell) for cell in cells):
        return cells
    return re.findall(r"\d+", text) if _SIZES.fullmatch(text.lstrip(",;")) else []


def _no_header(order: tuple[str, ...] | None) -> Invalid:
    if order:
        return Invalid(f"the header names {', '.join(order)}, so a row is just {len(order)} sizes")
    return Invalid("no header names the columns, as m,n,k does; without one, a row is just m, n and k")


def _may_be_a_header(title: str, row: str, is_order_named: bool) -> bool:
    """Whether a title above a row of bare sizes could be a header that names them. In doubt, this is True."""
    text = title.lstrip('#" ')
    if not re.search(r"[^\W\d_xX]", text):
        return False  # A row that was commented out.
    cells = [cell for cell in re.split(rf"[,;\t|/×*]|\s{TIMES}\s", text) if cell.strip('" ')]
    words = text.strip('",;').split()
    if len(cells) == 3 or any(_JOINED_NAMES.fullmatch(own.strip("():")) for own in words if len(own) < 80):
        return True
    if is_order_named:
        return False
    has_spaces = not re.search(r"[,;x×X*|]", row)
    if is_comment(title):
        return has_spaces and len(words) == 3  # As numpy.savetxt writes a header.
    return len(cells) > 1 or len(words) == 3 or (has_spaces and len(words) > 3) or text.count("x") == 2


def _options(text: str, order: tuple[str, ...] | None) -> Axes:
    given: dict[str, str] = {}
    unknown = []
    for option, value in _OPTION.findall(text):
        if name := "batch" if option.lower() == "b" and value.isdecimal() else FIELDS.get(word(option)):
            if given.setdefault(name, value) != value:
                raise Invalid(f"{name} is given twice; write each problem on a line of its own")
        elif value.isdecimal() and not option.startswith("--"):
            unknown.append(option)
    if "m" not in given:
        raise _no_header(order)
    for size in "nk":
        if unknown and size not in given:
            raise Invalid(f"the row has no {size}. If {unknown[0]!r} is {size}, rename it; else remove it")
    return {name: problems.parse_axis(name, value) for name, value in given.items()}
