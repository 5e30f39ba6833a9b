"""A shape file's lines, and how to tell a comment, a title and a row of sizes apart."""

import re
from collections.abc import Iterator

#: What stands between the sizes of 8x16x64.
TIMES = r"[xX×*]"
#: How a spreadsheet saves a formula that failed.
CELL_ERROR = re.compile(r"#[A-Z/0]+[!?]|#N/A")
#: A row that sums up the others.
SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|average|geomean):?")

_NUMBER = re.compile(r"[\s\"'(\[]*+\d[\d.:]*+[\s\"')\]]*+")
_LABELLED_SIZES = re.compile(
    rf"(?:[^\s\d]\S*+\s++|[^\s\d]*+)[(\[]?\d++(?:(?:\s*+{TIMES}\s*+|\s++)\d++){{2,}}(?![\w.])"
)
_NAMED_SIZE = re.compile(r"(?i)(?<![a-z])(?:size)?([mnk])[\s\"'=:,;_]{0,8}\d")
_PACKED_SIZES = re.compile(r"(?i)\b[ntc]{2}_\d++_\d++_\d")
_LIKE_SIZES = re.compile(r"^[-+(\[]?\d\S*+$|\d ?[,;\t|xX×*] ?\d|\b\d++\s++\d++\b|\b[mM] ?=")
_ORDER = re.compile(
    rf"(?i)(?<![a-z])(?:(?:batch|[blmnk])(?:\s*+(?:{TIMES}|[-,;|/_])\s*+|\s*+)){{2,3}}(?:batch|[blmnk])(?![a-z])"
)


class Lines:
    """A text's lines, with the number of the one that was last read."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.number = 0

    def after(self, count: int = 0) -> Iterator[str]:
        for number, line in enumerate(re.finditer(".+\n?|\n", self.text), 1):
            self.number = number
            if number > count:
                yield line[0]


def is_comment(line: str) -> bool:
    text = line.lstrip(' \t"')
    return text.startswith("#") and not CELL_ERROR.match(text)


def is_row(line: str) -> bool:
    """Whether a line lists a problem's sizes in some way, so that skipping it would lose a problem."""
    cells = [cell.strip() for cell in re.split("[,;\t|]", line) if cell.strip()]
    numbers = sum(_NUMBER.fullmatch(cell) is not None for cell in cells)
    return (
        numbers >= 3
        or numbers == len(cells) == 2
        or any(_LABELLED_SIZES.match(cell.strip('"')) for cell in cells)
        or len({name.lower() for name in _NAMED_SIZE.findall(line)}) > 1
        or _PACKED_SIZES.search(line) is not None
    )


def is_title(text: str) -> bool:
    """Whether a line among the rows is certainly a title, and not a mistyped row."""
    return not _LIKE_SIZES.search(text) and not is_row(text)


def order_in(text: str) -> tuple[str, ...] | None:
    """The fields that text such as `MxKxN` or `Shapes (B, M, N, K)` names, in its order."""
    for found in _ORDER.finditer(text):
        letters = re.findall("batch|[blmnk]", found[0].lower())
        names = tuple(letter if letter in "mnk" else "batch" for letter in letters)
        if len(set(names)) == len(names) and set(names) >= set("mnk"):
            return names
    return None
