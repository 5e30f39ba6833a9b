"""Simpler groups, for shrinking a failure."""

from collections.abc import Iterator

from muster.model.groups import Groups
from muster_sweep.cases.case import Case
from muster_sweep.cases.grouping import made_explicit, sizes_in, with_sizes

#: The sizes of more groups than this are not written out.
_MOST_WRITTEN = 16


def simpler_groups(groups: Groups, case: Case) -> Iterator[Case]:
    """The same groups written out, and then with one fewer or one smaller."""
    if case.batch > _MOST_WRITTEN:
        return
    yield made_explicit(groups, case)
    sizes = sizes_in(groups, case)
    for index in range(len(sizes) if len(sizes) > 1 else 0):
        yield with_sizes(groups, case, (*sizes[:index], *sizes[index + 1 :]))
    for index, size in enumerate(sizes):
        for smaller in (own for own in sorted({1, size // 2, size - 1}) if 0 < own < size):
            yield with_sizes(groups, case, (*sizes[:index], smaller, *sizes[index + 1 :]))
