"""Structured sparsity: which elements along the summed axis may be other than zero."""

from enum import StrEnum


class Sparsity(StrEnum):
    """At most so many of every so many. NVIDIA's instructions take 1:2 for 32 bits, and 4:8 for 4 bits."""

    two_of_four = "2:4"
    one_of_two = "1:2"
    #: Two of four pairs.
    four_of_eight = "4:8"

    @property
    def group(self) -> int:
        return int(self[-1])
