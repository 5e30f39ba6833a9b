"""A column of names or symbols, in blocks, so that finding one of them loads few."""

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
#: Up to this many texts are found in a block faster than it is split into all of them.
_FEW = 64


def _joined(texts: Sequence[str]) -> str:
    """A block starts with its separator, a character that none of its texts has."""
    whole = "".join(texts)
    taken = set(whole) if "\n" in whole else ()
    separator = next(character for character in map(chr, count(ord("\n"))) if character not in taken)
    return separator + separator.join(texts)


class Texts:
    """`order` sorts the rows by their texts, if these are to be found."""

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

    def fitting(self, glob: str) -> list[int]:
        """A glob's literal pieces are quick to look for, so they narrow the rows before it is tried."""
        pieces = re.split(r"(?s)[*?]|\[.*", glob)
        longest = max(reversed(pieces), key=len)
        fits = re.compile(fnmatch.translate(glob)).match
        simple: dict[str, Callable[[str, str], bool]] = {f"*{longest}*": contains}
        simple |= {f"{longest}*": str.startswith, f"*{longest}": str.endswith}
        has = simple.get(glob, contains)
        found: list[int] = []
        for number in self.blocks:
            block, first = self.block(number), number * BLOCK
            if block[0] in longest or block[0] + pieces[0] not in block:
                continue
            if longest and len(cuts := block.split(longest, _FEW)) <= _FEW:
                found += [first + place for place, text in _around(block, cuts, longest) if fits(text)]
                continue
            rows = range(first, min(first + BLOCK, self._size))
            if glob == longest + "*" and block.count(block[0] + longest) == len(rows):
                found += rows
                continue
            texts = block.split(block[0])[1:]
            kept = list(map(has, texts, repeat(longest)))
            likely = compress(rows, kept)
            found += likely if glob in simple else compress(likely, map(fits, compress(texts, kept)))
        return found


def _around(block: str, cuts: list[str], literal: str) -> Iterator[tuple[int, str]]:
    """The place and text of each of a block's texts in which it was cut at a literal."""
    separator, place, at = block[0], -1, 0
    for cut in cuts[:-1]:
        at += len(cut)
        if passed := cut.count(separator):
            place += passed
            end = block.find(separator, at)
            yield place, block[block.rindex(separator, 0, at) + 1 : end if end >= 0 else None]
        at += len(literal)
