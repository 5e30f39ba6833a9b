"""Writing for a terminal: results to stdout, progress to stderr."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

_CONTROLS = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
#: A longer cell sticks out of its column, rather than pad every other row.
_WIDEST = 200


def printable(text: str) -> str:
    """Text whose control characters are spelt out, so that a pack or a kernel cannot drive the terminal."""
    if text.isprintable():
        return text
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: object) -> str:
    return printable(str(text)).replace("\n", "\\n")


def command_line(words: Iterable[str]) -> str:
    """A shell's command, on one line. Control characters are spelt in `$'…'`, which bash and zsh read."""
    import shlex

    def spelt(found: re.Match[str]) -> str:
        return "'$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(found[0])) + "''"

    return re.sub(f"\n|{_CONTROLS.pattern}", spelt, shlex.join(words))


def table(rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(table_lines(list(rows).__iter__))


def table_lines(rows: Callable[[], Iterable[Sequence[object]]]) -> Iterator[str]:
    """Aligned lines. The rows are asked for twice, so that none needs to be held."""
    widths: list[int] = []
    for lengths in {tuple(min(len(one_line(cell)), _WIDEST) for cell in row) for row in rows()}:
        widths = list(map(max, widths or lengths, lengths))
    for row in rows():
        yield "  ".join(map(str.ljust, map(one_line, row), widths)).rstrip()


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
