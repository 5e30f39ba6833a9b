"""How a case's rows are divided among its groups, and the tables that tell a kernel so."""

from array import array
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from random import Random
from typing import TypeVar

from msgspec.structs import replace

from muster.model.groups import GroupLayout, Groups, explicit_sizes, sizes_text
from muster_sweep.cases.candidate import Candidate
from muster_sweep.cases.case import Case

NO_GROUP = -1
#: Routed rows are shuffled in this many classes, so that millions of them cost no loop over each.
_SHUFFLED = 61
#: Each class is a pass over all the rows, so more rows than this have only three.
_MOST_SHUFFLED = 1 << 18

Sizes = tuple[int, ...]
Sized = TypeVar("Sized", Case, Candidate)


def sizes_in(groups: Groups, case: Case) -> Sizes:
    """The rows of each group. Explicit sizes that do not fit the case are brought as near as they can be."""
    return _sizes(groups, case.m, case.batch, case.group_sizes or "even", case.seed)


def made_explicit(groups: Groups, case: Case) -> Case:
    return replace(case, group_sizes=sizes_text(sizes_in(groups, case)))


def with_sizes(groups: Groups, case: Sized, sizes: Sizes) -> Sized:
    """The case with these groups, and the least m that holds them."""
    m = max(groups.least_m(sizes), 1)
    return replace(case, m=m, batch=len(sizes), group_sizes=sizes_text(sizes))


@lru_cache(maxsize=256)
def _sizes(groups: Groups, m: int, count: int, text: str, seed: int) -> Sizes:
    random = Random(repr((m, count, text, seed)))
    given = (*sizes, *[0] * count)[:count] if (sizes := explicit_sizes(text)) else ()
    weights = given or _weights(text, count, random)
    if groups.layout is GroupLayout.masked:
        return tuple(min(own, m) if given else -(-own * m // max(*weights, 1)) for own in weights)
    if groups.layout is GroupLayout.routed or groups.align == 1:
        return _apportioned(m * groups.top_k, weights, m)
    if not given and any(weights):
        slots = -(-m // groups.align)
        slots -= slots > 2 and text == "random"  # Rows after the last group belong to none.
        spare = [0 if text == "even" else random.randrange(groups.align) for _ in weights]
        shares = zip(_apportioned(slots, weights, slots), spare, strict=True)
        weights = [max(share * groups.align - own, 0) for share, own in shares]
    return _clipped(weights, m, groups.align)


def _weights(distribution: str, count: int, random: Random) -> list[int]:
    weights = [1000 if distribution == "even" else random.randint(200, 1000) for _ in range(count)]
    if distribution == "skewed":  # By Zipf's law.
        weights = random.sample([1_000_000 // rank for rank in range(1, count + 1)], count)
    everyone = range(count)
    empty: Iterable[int] = {
        "mostly_empty": random.sample(everyone, count * 3 // 4),
        "only_first": everyone[1:],
        "only_last": everyone[:-1],
        "first_empty": everyone[:1][: count - 1],
        "middle_empty": everyone[1:-1][count // 2 - 1 :][:2] if count > 3 else everyone[1:-1],
        "last_empty": everyone[1:][-1:],
        "all_empty": everyone,
    }.get(distribution, ())
    for group in empty:
        weights[group] = 0
    return weights


def _apportioned(total: int, weights: Sequence[int], most: int) -> Sizes:
    """Shares of a total in proportion to weights. What would pass `most` goes to the next heaviest."""
    whole = max(sum(weights), 1)
    shares = [min(total * weight // whole, most) for weight in weights]
    left, order = total - sum(shares), sorted(range(len(shares)), key=lambda index: -weights[index])
    for index, step in chain(((i, 1) for i in order if weights[i]), ((i, total) for i in order)):
        taken = min(left, step, most - shares[index])
        shares[index], left = shares[index] + taken, left - taken
    return tuple(shares)


def _clipped(wanted: Sequence[int], m: int, align: int) -> Sizes:
    """Every group, even an empty one, must start within the m rows."""
    sizes, start = [], 0
    for group, size in enumerate(wanted, 1):
        sizes.append(min(size, (m if group == len(wanted) else m // align * align) - start))
        start += sizes[-1] + -sizes[-1] % align
    return tuple(sizes)


def tables_of(groups: Groups, case: Case) -> dict[str, bytes]:
    """The contents of each of TABLES."""
    return _tables(groups, case.m, sizes_in(groups, case))


@lru_cache(maxsize=4)
def _tables(groups: Groups, m: int, sizes: Sizes) -> dict[str, bytes]:
    starts = groups.starts(sizes, m)
    ends = [start + size for start, size in zip(starts, sizes, strict=True)]
    if groups.layout is GroupLayout.routed:
        ids = _routed(sizes, m, groups.top_k)
    else:
        ids = array("i", [NO_GROUP]) * (m if groups.shares_rows else m * len(sizes))
        for group, (start, end) in enumerate(zip(starts, ends, strict=True)):
            ids[start:end] = array("i", [group]) * (end - start)
    tables = {"sizes": sizes, "starts": starts, "ends": ends, "offsets": [*starts, ends[-1]], "ids": ids}
    return {f"group_{name}": array("i", table).tobytes() for name, table in tables.items()}


def _routed(sizes: Sizes, m: int, top_k: int) -> "array[int]":
    """Deal each group's rows out in turn. No group has more than m, so no row of a gets one twice."""
    dealt, ids = array("i"), array("i", [NO_GROUP]) * (m * top_k)
    for group, size in enumerate(sizes):
        dealt += array("i", [group]) * size
    random, classes, start = Random(repr(sizes)), min(m, _SHUFFLED if m <= _MOST_SHUFFLED else 3), 0
    for first in random.sample(range(classes), classes):
        end = start + len(range(first, m, classes))
        for slot, hand in enumerate(random.sample(range(top_k), top_k)):
            ids[start * top_k + slot : end * top_k : top_k] = dealt[
                hand * m + first : (hand + 1) * m : classes
            ]
        start = end
    return ids
