"""Writing for a terminal: results to stdout, progress to stderr."""

import re
import sys
import time
from collections.abc import Iterable, Sequence

_CONTROLS = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Text whose control characters are spelt out, so that a pack or a kernel cannot drive the terminal."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: object) -> str:
    return printable(str(text)).replace("\n", "\\n")


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [list(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def warn(message: object) -> None:
    print(f"muster: {printable(str(message))}", file=sys.stderr)


class Status:
    """A line of progress on stderr: redrawn on a terminal, and added to a log now and then."""

    def __init__(self) -> None:
        self._redraws = sys.stderr.isatty()
        self._interval = 0.1 if self._redraws else 5.0
        self._due = time.monotonic() + (0.5 if self._redraws else 2.0)
        self._drawn = False

    def show(self, text: str) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + self._interval
            self._drawn = self._redraws
            sys.stderr.write(f"\r{one_line(text)}\x1b[K" if self._redraws else one_line(text) + "\n")
            sys.stderr.flush()

    def clear(self) -> None:
        if self._drawn:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
            self._drawn = False
