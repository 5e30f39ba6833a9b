"""A case: one problem, one set of inputs, and one way of laying them out in memory."""

import math
from typing import Any

import msgspec
from msgspec import Struct

from muster import MusterError
from muster.errors import unknown
from muster.model.computation import Computation
from muster.model.groups import explicit_sizes, parse_group_sizes
from muster.model.problems import least_count, parse_counts, parse_scalar
from muster.model.tensors import split_axis

MAX_REPEATS = 1_000_000
EXACT_PROBES = ("exact", "periodic", "heavy", "periodic-heavy")

#: The words that a case's text fields take.
CHOICES = {
    "probe": (
        *("exact", "heavy", "real", "single", "ends", "peak", "masked"),
        *("periodic", "periodic-heavy", "periodic-real"),
        *(f"{kind}_{factor}" for kind in ("range", "subnormal", "nan", "inf") for factor in "ab"),
    ),
    "padding": ("none", "odd", "wide", "equal", "huge_ld", "huge_stride"),
    "place": ("end", "start", "skew", "straddle"),
    "poison": ("nan", "large", "mild"),
    "mode": ("plain", "refill", "graph", "streams", "threads"),
    "surroundings": ("quiet", "idle", "stale", "scheduler", "memory", "far", "late", "released"),
}


class Case(Struct, frozen=True, cache_hash=True):
    """With a data contract, this fixes every byte that a kernel is given."""

    m: int = 1
    n: int = 1
    k: int = 1
    batch: int = 1
    split_k: int = 1
    alpha: complex = 1
    beta: complex = 1
    probe: str = "exact"
    #: Which pass this is, where a narrow dtype needs several sparse ones to cover every k.
    part: int = 0
    padding: str = "none"
    #: Whether buffers end or start at an unmapped page, have their least alignment, or cross 4 GiB.
    place: str = "end"
    #: Which buffers touch an unmapped page: "all", "none" or one name. The rest lie in mapped memory.
    fenced: str = "all"
    poison: str = "nan"
    repeats: int = 1
    #: Whether it is launched after a call with other values, from a graph, or beside another launch.
    mode: str = "plain"
    seed: int = 0
    #: As in a Problem. A grouped case has this, and its `batch` counts the groups.
    group_sizes: str = ""
    #: What else goes on in a GPU while it runs. docs/races.md describes each.
    surroundings: str = "quiet"

    def __str__(self) -> str:
        """The form that `muster repro --case` takes."""
        pairs = zip(self.__struct_fields__, msgspec.structs.astuple(self), _DEFAULTS, strict=True)
        shown = (f"{name}={value}" for name, value, default in pairs if value != default or len(name) == 1)
        text = ",".join(shown).replace("(", "").replace(")", "")
        return text.replace("batch=", "groups=") if self.group_sizes else text

    def size(self, axis: str) -> int:
        """The size called m, n or k, or a multiple such as "2 * n"; 1 for an empty name."""
        if " " in axis:
            name, multiple = split_axis(axis)
            return multiple * self.size(name)
        return int(getattr(self, axis)) if axis else 1

    def work(self, computation: Computation) -> int:
        """Multiply-adds, but at least 1."""
        total = self.batch * computation.sums_per_result
        for axis in computation.operation.sizes:
            total *= self.size(axis)
        if computation.groups and computation.shares_rows:  # Each b counts, even if no row takes it.
            total = total * max(self.m * computation.groups.top_k, self.batch) // max(self.m * self.batch, 1)
        return max(total, 1)

    def elements(self, indices: str) -> int:
        """The elements of a tensor that has these indices, such as "mk", in all batches."""
        return self.batch * math.prod(map(self.size, indices))

    def footprint(self, computation: Computation) -> int:
        """The elements of the factors and the output."""
        return sum(map(self.elements, (*computation.operation.inputs, computation.operation.output)))

    @property
    def is_periodic(self) -> bool:
        return self.probe.startswith("periodic")

    @property
    def is_empty(self) -> bool:
        return not (self.m and self.n and self.k)

    def problem(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__struct_fields__[:7]}


_DEFAULTS = msgspec.structs.astuple(Case())


def parse_case(text: str) -> Case:
    given: dict[str, Any] = {}
    for item in text.replace(",", " ").split():
        name, _, value = item.partition("=")
        if name == "groups":
            name, given["group_sizes"] = "batch", given.get("group_sizes", "even")
        if name not in Case.__struct_fields__:
            raise MusterError(unknown("field of a case", name, Case.__struct_fields__))
        if name in CHOICES:
            if value not in CHOICES[name]:
                raise MusterError(unknown(name, value, CHOICES[name]))
            given[name] = value
        elif name == "group_sizes":
            given[name] = parse_group_sizes(value)
        elif name == "fenced":
            given[name] = value
        elif name in ("alpha", "beta"):
            given[name] = parse_scalar(value)
        else:
            given[name] = parse_counts([value], 0 if name in ("part", "seed") else least_count(name))[0]
    if given.get("repeats", 1) > MAX_REPEATS:
        raise MusterError(f"repeats is past the limit of {MAX_REPEATS:,}")
    if sizes := explicit_sizes(given.get("group_sizes", "")):
        given.setdefault("batch", len(sizes))
    return Case(**given)
