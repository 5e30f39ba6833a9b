"""A column of names or symbols. It is stored in blocks, so that a search loads only a few of them."""

import fnmatch
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import count

from muster.tables.columns import Rows

BLOCK = 1024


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
        """The rows whose texts match a glob. It is tried only on texts that hold its longest literal."""
        literal = max(re.split(r"(?s)[*?]|\[.*", glob), key=len)
        matches = re.compile(fnmatch.translate(glob)).match
        found: list[int] = []
        for number in self.blocks:
            if literal in (block := self.block(number)):
                texts = enumerate(block.split(block[0])[1:], number * BLOCK)
                found += [row for row, text in texts if literal in text and matches(text)]
        return found
