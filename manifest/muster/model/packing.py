"""A packing: the order of a matrix's elements in memory, written as in einops."""

import math
from typing import Any

from msgspec import Struct

MAX_FACTORS = 12
#: A factor's name and size. The size is 0 for the one factor of an axis that takes whatever the axis needs.
Factor = tuple[str, int]


class Digit(Struct, frozen=True):
    """A factor in one problem. Each step along it moves by some rows, or else by some columns."""

    size: int
    rows: int
    columns: int


#: The outermost first.
Digits = tuple[Digit, ...]


class Packing(Struct, frozen=True):
    """The factors of the rows and of the columns, and their order in memory. Each has the outermost first."""

    rows: tuple[Factor, ...]
    columns: tuple[Factor, ...]
    order: tuple[str, ...]

    def __str__(self) -> str:
        def side(factors: tuple[Factor, ...]) -> str:
            return "(" + " ".join(f"{name}:{size}" if size else name for name, size in factors) + ")"

        return f"{side(self.rows)} {side(self.columns)} -> {' '.join(self.order)}"

    @property
    def multiples(self) -> tuple[int, int]:
        """The rows and the columns are padded to multiples of these."""
        rows, columns = (math.prod(size or 1 for _, size in own) for own in (self.rows, self.columns))
        return rows, columns

    def volume(self, rows: str, columns: str) -> str:
        """The expression for a matrix's elements, with its padding."""
        pairs = zip((rows, columns), self.multiples, strict=True)
        return " * ".join(f"round_up({size}, {multiple})" for size, multiple in pairs)

    def digits(self, rows: int, columns: int) -> Digits:
        found = {}
        axes = zip((self.rows, self.columns), (rows, columns), self.multiples, (True, False), strict=True)
        for factors, length, multiple, is_row in axes:
            step = 1
            for name, size in reversed(factors):
                found[name] = Digit(size or -(-length // multiple), step * is_row, step * (not is_row))
                step *= found[name].size
        return tuple(found[name] for name in self.order)


def packed_offset(digits: Digits, row: Any, column: Any) -> Any:
    """How many elements from its matrix's first an element lies. The indices may be arrays."""
    offset = 0 * row + 0 * column
    for digit in digits if all(digit.size for digit in digits) else ():
        index = row // digit.rows if digit.rows else column // digit.columns
        offset = offset * digit.size + index % digit.size
    return offset


def unpacked(digits: Digits, offset: int) -> tuple[int, int]:
    """The row and column at an offset. They lie outside the matrix if that is padding."""
    row = column = 0
    for digit in reversed(digits):
        offset, index = divmod(offset, digit.size)
        row, column = row + index * digit.rows, column + index * digit.columns
    return row, column
