"""Passing what functions print on to the user."""

import os
import sys
from collections.abc import Sequence

from muster import Instance
from muster.terminal import printable

#: A function is called about a thousand times, so only this many bytes of its prints are shown.
_MOST_SHOWN = 4000


class Prints:
    """Reads the file to which an executor prints, after each request."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._left = descriptor, _MOST_SHOWN
        self._names: list[tuple[str, str]] = []

    def pass_on(self, instances: Sequence[Instance]) -> None:
        if not (printed := os.pread(self._descriptor, _MOST_SHOWN + 1, 0)):
            return
        names = [(instance.pack, instance.name) for instance in instances if instance.functions]
        if not set(names) <= set(self._names):
            self._names, self._left = names, _MOST_SHOWN
        if names and self._left >= 0:
            text = printable(printed[: self._left].decode(errors="replace"))
            self._left -= len(printed)
            if self._left < 0:
                text += "\n… Further prints are left out. `muster repro` shows all those of one case.\n"
            print(text, end="", file=sys.stderr, flush=True)
