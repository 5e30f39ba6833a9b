"""Where among the groups the bad elements of an output lie, in words."""

import numpy as np

from muster_sweep.cases.grouping import sizes_in
from muster_sweep.checks.buffers import Testbed
from muster_sweep.checks.sums import group_ids
from muster_sweep.checks.values import Array
from muster_sweep.diagnosis.patterns import along

#: Fewer good rows than this before the first bad one may be chance.
_LEAST_GOOD_ROWS = 16
#: A wrong element may have the right value, so this share of some rows counts as all of them.
_NEARLY_ALL = 0.9


def in_groups(mask: Array, testbed: Testbed, tile: tuple[int, ...] | None, blames_empty: bool) -> str:
    """Describe a mask with the axes plane, row, column and part. Without groups, this says nothing.

    `blames_empty` is false if the instance is known to fail without an empty group too.
    """
    computation = testbed.contract.computation
    if not computation.groups:
        return ""
    bad, sizes = np.asarray(mask.any(axis=-1)), np.array(sizes_in(computation.groups, testbed.case))
    onward = ""
    if computation.by_name[testbed.output_name].axes[0] == "1":
        total, hit, rows = np.count_nonzero(sizes) * bad.shape[2], np.flatnonzero(bad.any(axis=(1, 2))), ""
    else:
        ids, is_bad = group_ids(testbed).ravel(), np.asarray(bad.any(axis=2)).ravel()
        total, hit = sizes.sum() * bad.shape[2], np.unique(ids[is_bad])
        rows = _rows(ids[ids >= 0], is_bad[ids >= 0], sizes, tile[0] if tile else 0)
        onward = _onward(ids, is_bad) if computation.shares_rows else ""
    if (count := int(bad.sum())) == total:
        return "every element" if count > 1 else "the only element"
    columns = along(np.flatnonzero(bad.any(axis=(0, 1))), bad.shape[2], tile[1] if tile else 0, "column")
    places = (onward,) if onward else (_groups(hit, sizes, blames_empty), rows)
    where = "; ".join(filter(None, (*places, columns)))
    return f"{count:,} of {total:,} elements: {where or 'scattered over all groups'}"


def _onward(ids: Array, is_bad: Array) -> str:
    """Whether the bad rows are the output's own from some row on, in whatever groups they lie."""
    first = int(is_bad.argmax())
    before, after = ids[:first][ids[:first] >= 0], ids[first:][ids[first:] >= 0]
    if not np.isin(after, before).any():  # It starts with a group.
        return ""
    if len(np.unique(ids[is_bad])) < 2 or is_bad.sum() < len(after) / 2:
        return ""
    return f"the output's rows from {first} on" if len(before) >= _LEAST_GOOD_ROWS else ""


def _groups(hit: Array, sizes: Array, blames_empty: bool) -> str:
    filled = np.flatnonzero(sizes)
    after_empty = filled[(filled > 0) & (sizes[filled - 1] == 0) & blames_empty]
    if len(after_empty) and np.array_equal(hit, after_empty) and len(hit) < len(filled):
        return f"{'the' if len(hit) == 1 else 'each'} group after an empty one"
    if len(after_empty) and np.array_equal(hit, filled[filled >= after_empty[0]]) and len(hit) < len(filled):
        return "every group after an empty one"
    if len(hit) == len(filled):
        return ""
    if len(hit) > 1 and np.array_equal(hit, filled[filled >= hit[0]]):
        return "every group but the first" if hit[0] == filled[1] else f"every group from {hit[0]} on"
    return along(hit, len(sizes), 0, "group")


def _rows(ids: Array, is_bad: Array, sizes: Array, tile: int) -> str:
    """Where the bad rows lie within their groups."""
    order = np.argsort(ids, kind="stable")
    ids, is_bad = ids[order], is_bad[order]
    place, size = (np.arange(len(ids)) - np.searchsorted(ids, ids))[is_bad], sizes[ids[is_bad]]
    if len(place) == sizes[np.unique(ids[is_bad])].sum():
        return ""
    if (place == size - 1).all():
        return "the last row of a group"
    if not place.any():
        return "the first row of a group"
    if tile > 1 and (place >= size // tile * tile).all():
        return "the rows of a group's last, partial tile"
    first = place.min()
    rest = (sizes[np.unique(ids[is_bad])] - first).sum()
    # That the first row or two are right says little, unless nearly all the others are wrong.
    is_telling = first >= _LEAST_GOOD_ROWS or (first and len(place) >= _NEARLY_ALL * rest)
    return f"a group's rows from {first} on" if is_telling else ""
