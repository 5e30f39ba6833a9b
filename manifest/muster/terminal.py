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
_BAR = 16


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


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"


class Status:
    """A line of progress on stderr: redrawn on a terminal, and added to a log now and then."""

    def __init__(self) -> None:
        self._redraws = sys.stderr.isatty()
        self._interval = 0.1 if self._redraws else 5.0
        self._started = time.monotonic()
        self._due = self._started + (0.5 if self._redraws else 2.0)
        self._line = ""

    def show(self, text: str, fraction: float | None = None) -> None:
        """Given the fraction of the work that is done, a terminal also gets a bar and an estimate."""
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + self._interval
        if not self._redraws:
            self.print(one_line(text))
            return
        if fraction is not None:
            left = f", about {_duration((now - self._started) * (1 / fraction - 1))} left" if fraction else ""
            text = f"[{'#' * int(fraction * _BAR):-<{_BAR}}] {fraction:.0%}{left}: {text}"
        self._line = one_line(text)
        self._draw()

    def print(self, line: str) -> None:
        """Add a line that stays, above the line of progress."""
        print("\r\x1b[K" * bool(self._line) + line, file=sys.stderr, flush=True)
        if self._line:
            self._draw()

    def _draw(self) -> None:
        width = (
            os.get_terminal_size(sys.stderr.fileno()).columns or 80
        )  # A line that wraps cannot be redrawn.
        print(f"\r{self._line[: width - 1]}\x1b[K", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._line:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
            self._line = ""
