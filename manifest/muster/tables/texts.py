"""A column of names or symbols. It is stored in blocks, so that a search loads only a few of them."""

import fnmatch
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import compress, count, repeat
from operator import contains

from muster.tables.columns import Rows

BLOCK = 1024
#: If a block holds a literal this many times at most, finding those is faster than splitting the block.
_FEW = 64


def _joined(texts: Sequence[str]) -> str:
    """A block starts with its separator, a character that none of its texts has."""
    whole = "".join(texts)
    taken = set(whole) if "\n" in whole else ()
    separator = next(character for character in map(chr, count(ord("\n"))) if character not in taken)
    return separator + separator.join(texts)


class Texts:
    """`order` lists the rows in the order of their texts. Only `find` and `beside` need it."""

    def __init__(self, size: int, block: Callable[[int], str], order: Rows = ()) -> None:
        self.block, self.order, self._size = block, order, size
        self.blocks = range(-(-size // BLOCK))

        def split(number: int) -> list[str]:
            text = block(number)
            return text.split(text[0])

        self._split = cache(split)

    @classmethod
    def of(cls, texts: list[str], findable: bool = False) -> "Texts":
        blocks = [_joined(texts[start : start + BLOCK]) for start in range(0, len(texts), BLOCK)]
        order = array("I", sorted(range(len(texts)), key=texts.__getitem__)) if findable else ()
        return cls(len(texts), blocks.__getitem__, order)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, row: int) -> str:
        return self._split(row // BLOCK)[row % BLOCK + 1]

    def take(self, rows: Rows) -> Iterator[str]:
        return map(self.__getitem__, rows)

    def find(self, text: str) -> Rows:
        start = bisect_left(self.order, text, key=self.__getitem__)
        return self.order[start : bisect_right(self.order, text, start, key=self.__getitem__)]

    def beside(self, text: str, reach: int) -> Rows:
        """The rows whose texts sort just before and after this one."""
        place = bisect_left(self.order, text, key=self.__getitem__)
        return self.order[max(place - reach, 0) : place + reach]

    def matching(self, glob: str) -> list[int]:
        """The rows whose texts match a glob.

        Trying a glob on every name of a large pack would take as long as the rest of a query. So it is tried
        only on the texts that hold its longest literal, and not at all if it is just that literal and stars.
        """
        literal = max(reversed(re.split(r"(?s)[*?]|\[.*", glob)), key=len)
        matches = re.compile(fnmatch.translate(glob)).match
        simple: dict[str, Callable[[str, str], bool]] = {f"*{literal}*": contains}
        simple |= {f"{literal}*": str.startswith, f"*{literal}": str.endswith}
        found: list[int] = []
        for number in self.blocks:
            block, first = self.block(number), number * BLOCK
            if block[0] in literal:  # No text holds the separator.
                continue
            if literal and len(between := block.split(literal, _FEW)) <= _FEW:
                found += [first + index for index, text in _holding(block, between, literal) if matches(text)]
                continue
            texts = block.split(block[0])[1:]
            kept = list(map(simple.get(glob, contains), texts, repeat(literal)))
            rows = compress(count(first), kept)
            found += rows if glob in simple else compress(rows, map(matches, compress(texts, kept)))
        return found


def _holding(block: str, between: list[str], literal: str) -> Iterator[tuple[int, str]]:
    """Each text of a block that holds a literal, with its index. `between` is the block, split there."""
    separator, index, offset = block[0], -1, 0
    for part in between[:-1]:
        offset += len(part)
        if passed := part.count(separator):  # Otherwise the literal is in the same text as the last time.
            index += passed
            end = block.find(separator, offset)
            yield index, block[block.rindex(separator, 0, offset) + 1 : end if end >= 0 else None]
        offset += len(literal)
