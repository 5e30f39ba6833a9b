"""The largest sizes that a job's cases reached."""

import sqlite3
from collections.abc import Iterable
from functools import cache, lru_cache

from msgspec import Struct
from msgspec.structs import astuple

from muster.model.signature import COUNTS

_RAN = "SELECT group_concat(spec) FROM cases WHERE job = ? AND launches"
_KEPT_SETS = 256


class Sizes(Struct, frozen=True, gc=False):
    m: int
    n: int
    k: int
    batch: int
    split_k: int

    def __str__(self) -> str:
        return " ".join(f"{name}={getattr(self, name):,}" for name in COUNTS)


def largest_of(sizes: Iterable[Sizes | None]) -> Sizes | None:
    """Each size is the largest on its own, so they need not come from one case."""
    distinct = set(sizes) - {None}
    if len(distinct) < 2:
        return next(iter(distinct), None)
    return Sizes(*map(max, zip(*map(astuple, filter(None, distinct)), strict=True)))


class Extents:
    """Most jobs have run the same cases as many others, so each set of cases is read only once."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._sizes = cache(self._read_sizes)
        self._of_set = lru_cache(_KEPT_SETS)(lambda specs: largest_of(map(self._sizes, specs.split(","))))

    def of(self, job: int) -> Sizes | None:
        """None if no case of the job is stored as run."""
        (specs,) = self._database.execute(_RAN, [job]).fetchone()
        return self._of_set(specs) if specs else None

    def _read_sizes(self, spec: str) -> Sizes:
        (text,) = self._database.execute("SELECT text FROM specs WHERE hash = ?", [int(spec)]).fetchone()
        given = dict(item.split("=") for item in text.replace("groups=", "batch=").split(","))
        return Sizes(**{name: int(given.get(name, 1)) for name in COUNTS})
