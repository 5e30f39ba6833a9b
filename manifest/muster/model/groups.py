"""A grouped GEMM: each row of the output takes the b of one of several groups."""

import re
from enum import StrEnum
from itertools import accumulate
from typing import Any

from msgspec import Struct

from muster.errors import Invalid, Unsupported, unknown

MAX_GROUPS = 65_536
#: The i32 arrays that tell a kernel of the groups.
TABLES = ("group_sizes", "group_starts", "group_ends", "group_offsets", "group_ids")
#: The ways of dividing rows among groups that have names. Any other is written out, as in "3+0+5".
DISTRIBUTIONS = (
    *("even", "skewed", "random", "mostly_empty", "only_first", "only_last"),
    *("first_empty", "middle_empty", "last_empty", "all_empty"),
)


class GroupLayout(StrEnum):
    contiguous = "contiguous"
    masked = "masked"
    routed = "routed"


class Groups(Struct, frozen=True):
    layout: GroupLayout
    #: Each group starts at a multiple of this.
    align: int = 1
    #: The groups to which each row of a is routed.
    top_k: int = 1

    @property
    def shares_rows(self) -> bool:
        """Whether all groups' rows lie in one matrix."""
        return self.layout is not GroupLayout.masked

    @property
    def rows(self) -> str:
        """The expression for the rows of one matrix of the output."""
        return f"{self.top_k} * m" if self.top_k > 1 else "m"

    @property
    def variables(self) -> dict[str, str]:
        """The count of groups takes the place of the batch. A case knows a smaller `max_group_size`."""
        routing = {"top_k": str(self.top_k)} if self.layout is GroupLayout.routed else {}
        return {"groups": "batch", "max_group_size": "m", **routing}

    def table_length(self, table: str) -> str:
        if table == "group_ids":
            return self.rows if self.shares_rows else "batch * m"
        return "batch + 1" if table == "group_offsets" else "batch"

    def starts(self, sizes: tuple[int, ...], m: int) -> list[int]:
        """Each group's first row. Routed rows are counted as if they had been sorted by their groups."""
        if not self.shares_rows:
            return [group * m for group in range(len(sizes))]
        return list(accumulate((size + -size % self.align for size in sizes[:-1]), initial=0))

    def least_m(self, sizes: tuple[int, ...]) -> int:
        if self.layout is GroupLayout.contiguous:
            return self.starts(sizes, 0)[-1] + sizes[-1]
        return max(*sizes, sum(sizes) // self.top_k) if self.shares_rows else max(sizes)

    def check_sizes(self, sizes: tuple[int, ...], m: int) -> None:
        """Raises Unsupported if a problem of m rows cannot have groups of these sizes."""
        if self.layout is GroupLayout.routed and (sum(sizes) != m * self.top_k or max(sizes) > m):
            raise Unsupported(f"with m = {m}, group sizes add up to {m * self.top_k}, and none passes {m}")
        is_whole = self.layout is GroupLayout.contiguous and self.align == 1
        if (least := self.least_m(sizes)) > m or (is_whole and least != m):
            raise Unsupported(f"these group sizes take m = {least}, not {m}")

    def written(self) -> dict[str, Any]:
        counts = {key: value for key in ("align", "top_k") if (value := getattr(self, key)) > 1}
        return {"layout": str(self.layout), **counts}


def parse_group_sizes(spec: object) -> str:
    """A distribution's name, or sizes in the canonical spelling "3+0+5"."""
    text = "+".join(map(str, spec)) if isinstance(spec, list | tuple) else str(spec).strip()
    if not text[:1].isdigit():
        if (name := text.lower().replace("-", "_").replace(" ", "_")) not in DISTRIBUTIONS:
            raise Invalid(f"{unknown('distribution', text[:80], DISTRIBUTIONS)}, or give sizes as in 3+0+5")
        return name
    if len(sizes := re.split(r"\s*[+/,;\s]\s*", text, maxsplit=MAX_GROUPS)) > MAX_GROUPS:
        raise Invalid(f"the group sizes are past the limit of {MAX_GROUPS:,} groups")
    for size in (size for size in sizes if not re.fullmatch("[0-9]{1,9}", size)):
        raise Invalid(f"{size[:80]!r} is not a group's size; write whole numbers, as in 3+0+5")
    return sizes_text(tuple(map(int, sizes)))


def sizes_text(sizes: tuple[int, ...]) -> str:
    return "+".join(map(str, sizes))


def explicit_sizes(text: str) -> tuple[int, ...]:
    """The sizes in a canonical text, or none if it is a name."""
    return tuple(map(int, text.split("+"))) if text[:1].isdigit() else ()
