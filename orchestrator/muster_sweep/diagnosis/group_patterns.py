"""Where among the groups the bad elements of an output lie, in words."""

import numpy as np

from muster_sweep.cases.grouping import sizes_in
from muster_sweep.checks.buffers import Testbed
from muster_sweep.checks.sums import group_ids
from muster_sweep.checks.values import Array
from muster_sweep.diagnosis.patterns import along


def in_groups(mask: Array, testbed: Testbed, tile: tuple[int, ...] | None) -> str:
    """Describe a mask with the axes plane, row, column and part. Without groups, this says nothing."""
    computation = testbed.contract.computation
    if not computation.groups:
        return ""
    bad, sizes = np.asarray(mask.any(axis=-1)), np.array(sizes_in(computation.groups, testbed.case))
    if computation.by_name[testbed.output_name].axes[0] == "1":
        total, hit, rows = np.count_nonzero(sizes) * bad.shape[2], np.flatnonzero(bad.any(axis=(1, 2))), ""
    else:
        ids, is_bad = group_ids(testbed).ravel(), np.asarray(bad.any(axis=2)).ravel()
        total, hit = sizes.sum() * bad.shape[2], np.unique(ids[is_bad])
        rows = _rows(ids[ids >= 0], is_bad[ids >= 0], sizes, tile[0] if tile else 0)
    if (count := int(bad.sum())) == total:
        return "every element" if count > 1 else "the only element"
    columns = along(np.flatnonzero(bad.any(axis=(0, 1))), bad.shape[2], tile[1] if tile else 0, "column")
    where = "; ".join(filter(None, (_groups(hit, sizes), rows, columns)))
    return f"{count:,} of {total:,} elements: {where or 'scattered over all groups'}"


def _groups(hit: Array, sizes: Array) -> str:
    filled = np.flatnonzero(sizes)
    after_empty = filled[(filled > 0) & (sizes[filled - 1] == 0)]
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
    return f"a group's rows from {place.min()} on" if place.min() else ""
