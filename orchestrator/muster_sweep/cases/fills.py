"""The values of a case's inputs, as rules from which both checkers generate the same numbers."""

import math
from enum import IntEnum

from msgspec import Struct

from muster.model.dtypes import Format
from muster.model.sparsity import Sparsity

#: One row or column in this many is not finite, in the probes that have such values.
NON_FINITE_PERIOD = 7
#: Masked lines take these in turn, each with -∞ and then with +∞: all of the line, all but one value, one
#: value, about half, about half and one of the other sign, and none.
MASKS = 12

#: For each sparsity, sixteen ways to keep some of four places, a hexadecimal digit each, and the elements in
#: a place. Most keep as many as they may, but a compressor must also cope with fewer.
KEPT = {
    Sparsity.two_of_four: (0x0356_9AC3_569A_C148, 1),
    Sparsity.one_of_two: (0x0569_A569_A569_A128, 1),
    Sparsity.four_of_eight: (0x0356_9AC3_569A_C148, 2),
}


class NonFinite(IntEnum):
    never = 0
    nan = 1
    #: The lines that hold it are positive and negative in turn.
    infinity = 2
    #: These lines have the MASKS, starting from number `phase`. Only stacks differ between planes.
    masked_rows = 3
    masked_columns = 4
    masked_matrix = 5
    masked_stacks = 6

    @property
    def is_mask(self) -> bool:
        return self >= NonFinite.masked_rows


class Fill(Struct, frozen=True):
    """An operand's values: centre ± (low + random bits under `mask`) · 2^e, clamped to the dtype.

    e is `exponent`, plus random bits under `jitter`, plus a number below `spread` for each row or column.
    """

    low: int
    mask: int
    exponent: int = 0
    jitter: int = 0
    spread: int = 0
    #: What the first row or column holds instead, and every NON_FINITE_PERIOD-th after it; or else a mask.
    non_finite: NonFinite = NonFinite.never
    #: Whether `spread` and `non_finite` go by rows, or by columns.
    by_row: bool = False
    is_signed: bool = True
    #: A value is zero unless the weighted sum of its indices, plus `phase`, is a multiple of `period`. If
    #: the values are signed, it is their `centre` instead.
    period: int = 1
    phase: int = 0
    plane_weight: int = 0
    row_weight: int = 0
    column_weight: int = 0
    seed: int = 0
    centre: int = 0
    #: The fraction bits that a magnitude keeps.
    precision: int = 52
    #: Whether the lowest bits under `mask` and `jitter` form a chequerboard, so that neighbours differ.
    alternates: bool = False
    #: One of KEPT's pairs, for structured sparsity along each row or else down each column.
    kept: int = 0
    place_length: int = 0
    is_sparse_in_rows: bool = False
    #: Whether a zero is -0 half of the time.
    has_negative_zeros: bool = False
    #: This is added to the magnitudes in one row, and to those in one column, unless its index is -1.
    lift: int = 0
    lifted_row: int = -1
    lifted_column: int = -1
    #: If the planes come in stacks of this many, `lift` is added at one place along each element's stack.
    depth: int = 0
    #: With these, it is instead added 0, 1, 2, … times, in this many equal stretches of each stack.
    steps: int = 0
    is_negative: bool = False

    @property
    def largest(self) -> float:
        """The largest magnitude, where there is no spread."""
        lifts = (self.lifted_row >= 0) + (self.lifted_column >= 0) + max(bool(self.depth), self.steps - 1)
        reach = math.ldexp(self.low + self.mask + max(self.lift, 0) * lifts, self.exponent + self.jitter)
        return (
            abs(self.centre) + reach
            if self.is_signed or self.is_negative
            else max(abs(self.centre), abs(self.centre + reach))
        )

    @property
    def least(self) -> float:
        """The least magnitude that is not zero."""
        return math.ldexp(max(self.low, 1), self.exponent)


class Inputs(Struct, frozen=True):
    #: None stands for poison: an operand that must have no effect.
    fills: dict[str, Fill | None]
    #: The most products in one sum that are not zero.
    terms: int
    #: Whether the values of a and b are whole multiples of 2^exponent.
    is_integral: bool
    #: How many cases, with `part` 0, 1, …, make up the probe.
    parts: int = 1


def ordinary(number: Format, fraction_bits: int, integer_bits: int) -> Fill:
    """Floats from 1/8 to 2 with every fraction bit in use, or any number of a dtype that has no range."""
    if number.is_integer:
        # An unsigned byte's top bit must be in use at any k, or it could be taken for a sign unnoticed.
        bits = integer_bits if number.is_signed else max(integer_bits, 8)
        return Fill(1, (1 << min(number.precision, bits)) - 1)
    if not number.has_range:
        least = number.min_exponent - number.precision
        return Fill(0, (2 << number.max_exponent - least) - 1, least, precision=number.precision)
    return Fill(1 << fraction_bits, (1 << fraction_bits) - 1, -3 - fraction_bits, jitter=3)
