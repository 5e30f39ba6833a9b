"""Problems around the edges of groups, and the groups that any other problem gets."""

from collections.abc import Iterator

from msgspec.structs import replace

from muster.model.groups import DISTRIBUTIONS, GroupLayout, Groups
from muster_sweep.cases.candidate import Candidate
from muster_sweep.cases.grouping import with_sizes

#: There are seven and five, so as to fall in step neither with each other nor with the arrangements.
_COUNTS = (3, 1, 2, 4, 2, 5, 3)
_DISTRIBUTIONS = ("random", "even", "middle_empty", "skewed", "random")
#: A larger problem keeps its one group unless they share their rows, and a b with more elements always does.
_SMALL_WORK = 1 << 18
_SMALL_B = 1 << 16
_MOST_GROUPS = 512


def grouped(groups: Groups, candidate: Candidate, index: int) -> Candidate:
    """Any candidate, with groups."""
    if candidate.group_sizes:
        return candidate
    count, size = candidate.batch, candidate.n * candidate.k
    if count == 1 and (size <= _SMALL_B if groups.shares_rows else size * candidate.m <= _SMALL_WORK):
        count = _COUNTS[index % len(_COUNTS)] + groups.top_k - 1
    if count > _MOST_GROUPS:
        count = _MOST_GROUPS // 2 + 1 + count % (_MOST_GROUPS // 2 - 1)
    return replace(candidate, batch=count, group_sizes=_DISTRIBUTIONS[index % len(_DISTRIBUTIONS)])


def quick(groups: Groups, tm: int, tn: int, tk: int) -> Iterator[Candidate]:
    yield _explicit(groups, Candidate(1, tn + 3, tk + 1), (0, tm + 1, 0, 0, 1, tm, 0))


def default(groups: Groups, tm: int, tn: int, tk: int) -> Iterator[Candidate]:
    plain, unit = Candidate(1, min(tn + 3, 35), min(tk + 1, 9)), max(tm, groups.align)
    for edge in dict.fromkeys((tm, unit)):
        for sizes in (
            *((edge - 1, edge, edge + 1), (edge + 1, edge, edge - 1), (1, 2 * edge + 1, 1), (edge, edge)),
            *(
                (0, edge + 1, 3),
                (edge + 1, 0, 3),
                (3, edge + 1, 0),
                (0, 0, 2 * edge, 0, 0, 1, edge + 2, 0, 0),
            ),
        ):
            yield _explicit(groups, replace(plain, twice=True), sizes)
    yield _explicit(groups, Candidate(1, 2 * tn + 1, 3 * tk + 1, split_k=3), (tm + 1, 0, 2, 2 * tm))
    yield _explicit(groups, replace(plain, probe="real"), (5, 0, tm + 2))
    if groups.layout is GroupLayout.masked:  # As in decoding, no group comes near to filling its matrix.
        yield replace(_explicit(groups, replace(plain, n=5, twice=True), (2, tm + 1, 0, 1)), m=3 * tm + 2)
    # These follow each other at the same addresses, so that sizes kept from an earlier call are wrong.
    m = 5 * unit + 3 if groups.layout is GroupLayout.contiguous else 2 * tm + 3
    for distribution in DISTRIBUTIONS:
        yield replace(
            plain, m=m, batch=4 + groups.top_k, group_sizes=distribution, place="end", padding="none"
        )
    for count in (8, 32, 33, 64, 65, 128, 129, 256, 257, 300, 896):
        m = count * max(groups.align, 2) + 1 if groups.layout is GroupLayout.contiguous else 7
        m = max(m, 2 * count // groups.top_k) if groups.layout is GroupLayout.routed else m
        for distribution in ("random", "mostly_empty", "only_last")[: 1 + 2 * (count % 2)]:
            yield Candidate(m, 5, 3, count, group_sizes=distribution)
    for sizes in ((70_001, 3), (3, 70_001, 3)):  # A size and a start that outgrow 16 bits.
        yield _explicit(groups, Candidate(1, 1, 2), sizes)


def _explicit(groups: Groups, candidate: Candidate, sizes: tuple[int, ...]) -> Candidate:
    """Routed rows need enough groups, so further ones take what is left."""
    if groups.top_k > 1:
        m = max(*sizes, -(-sum(sizes) // groups.top_k))
        whole, rest = divmod(m * groups.top_k - sum(sizes), m)
        sizes = (sizes[0], *[m] * whole, *[rest] * bool(rest), *sizes[1:])
    return with_sizes(groups, candidate, sizes)
