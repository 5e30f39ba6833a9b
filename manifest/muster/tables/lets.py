"""Columns of `let` definitions, matrix variables included.

Every instance of a matrix has different definitions, but an expression reads few of them. Most rows agree in
those few, so what is done with the expression is done once for all such rows.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from muster.model import expressions
from muster.model.expressions import Definitions
from muster.tables.columns import Column, combine

_WORD = re.compile(r"[A-Za-z_]\w*")
_CONSTANT = re.compile(r"-?(0|[1-9][0-9]{0,40})(\.[0-9]{1,40})?|True|False|'[\w:.+-]{0,1000}'")


def constant(text: str) -> str | float | None:
    """The value of an expression that is plainly a number or a word in quotes."""
    if not _CONSTANT.fullmatch(text):
        return None
    if text[0] in "'TF":
        return text[1:-1] if text[0] == "'" else text == "True"
    return float(text) if "." in text else int(text)


@lru_cache(maxsize=65536)
def _blank(text: str) -> str:
    return ("''" if text[0] == "'" else "0") if _CONSTANT.fullmatch(text) else text


def strings(value: Any) -> Iterator[str]:
    """Every string among a document's values."""
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), str):
            yield value
        elif isinstance(value, (list, tuple)):
            pending += value
        elif isinstance(value, Mapping):
            pending += value.values()


def words(texts: Iterable[str]) -> set[str]:
    """Every word in some texts. If any text is an expression, the names that it reads are among them."""
    return set(_WORD.findall(unicodedata.normalize("NFKC", " ".join(set(texts)))))


def joined(*parts: Definitions) -> Definitions:
    return tuple(chain.from_iterable(parts))


class Lets:
    """Each row's definitions, split into slots: a column for each axis of a matrix, then one for `let`."""

    def __init__(
        self, slots: Sequence[Column[Definitions]], names: list[list[str]], reads: dict[str, list[str]]
    ) -> None:
        self.slots = slots
        #: For each slot, every name that it defines in some row.
        self.names = names
        #: For each name, those that any of its definitions reads.
        self.reads = reads

    @classmethod
    def of(cls, slots: Iterable[Column[Definitions]]) -> "Lets":
        slots = [slot for slot in slots if any(slot.values)]
        names: list[list[str]] = []
        reads: dict[str, set[str]] = {}
        for slot in slots:
            pairs = set(chain.from_iterable(slot.values))
            names.append(sorted({name for name, _ in pairs}))
            for name, text in pairs:
                if not _CONSTANT.fullmatch(text):
                    reads.setdefault(name, set()).update(expressions.names(text))
        return cls(slots, names, {name: sorted(reads[name]) for name in sorted(reads)})

    def __getitem__(self, row: int) -> Definitions:
        return joined(*[slot.values[slot.index[row]] for slot in self.slots])

    def without_values(self) -> "Lets":
        """The same names, with 0 for every number and '' for every text. A check of syntax needs no more."""

        def blank(definitions: Definitions) -> Definitions:
            return tuple([(name, _blank(text)) for name, text in definitions])

        return Lets([combine(blank, slot).merged() for slot in self.slots], self.names, self.reads)

    def reached(self, names: Iterable[str]) -> set[str]:
        """Some names, and all that they read in any row."""
        return set(expressions.closure(names, lambda name: self.reads.get(name, ())))

    def narrowed(self, names: Iterable[str]) -> list[Column[Definitions]]:
        """The slots, with only the definitions that some names need."""
        wanted = self.reached(names)

        def narrow(definitions: Definitions) -> Definitions:
            return tuple([pair for pair in definitions if pair[0] in wanted])

        return [
            slot if wanted.issuperset(defined) else combine(narrow, slot).merged()
            for slot, defined in zip(self.slots, self.names, strict=True)
            if not wanted.isdisjoint(defined)
        ]
