"""Where in an output the bad elements lie, in words and as a map."""

import numpy as np

from muster_sweep.checks.values import Array
from muster_sweep.verdicts import FailureMap

_MAX_LISTED = 6
#: A map has at most this many cells along each axis.
MAX_BANDS = 48


def failure_map(mask: Array, tile: tuple[int, ...] | None, case: str) -> FailureMap:
    """Map a mask with the axes batch, row, column and part."""
    bad = np.asarray(mask.any(axis=(0, -1)))
    rows, columns = _edges(bad), _edges(bad.T)
    counts = np.add.reduceat(np.add.reduceat(bad, rows[:-1], axis=0, dtype=np.int64), columns[:-1], axis=1)
    sizes = np.outer(np.diff(rows), np.diff(columns))
    digits = np.where(counts, 1 + 8 * counts // sizes, 0)
    cells = tuple("".join(map(str, band)) for band in digits.tolist())
    return FailureMap(case, tuple(rows.tolist()), tuple(columns.tolist()), cells, tile and tile[:2])


def _edges(bad: Array) -> Array:
    """Like rows share a band, which keeps a regular pattern exact. Failing that, the bands are even."""
    changes = np.flatnonzero((bad[1:] != bad[:-1]).any(axis=1)) + 1
    if len(changes) < MAX_BANDS:
        return np.concatenate([[0], changes, [len(bad)]])
    return np.arange(MAX_BANDS + 1) * len(bad) // MAX_BANDS


def pattern(mask: Array, tile: tuple[int, ...] | None) -> str:
    """Describe a mask with the axes batch, row, column and part."""
    bad = np.asarray(mask.any(axis=-1))
    batches, rows, columns = bad.shape
    if bad.all():
        return "every element" if bad.size > 1 else "the only element"
    if (count := int(bad.sum())) == 1:
        return f"one element of {bad.size:,}"
    tile_m, tile_n = tile[:2] if tile else (0, 0)
    places = [
        along(np.flatnonzero(bad.any(axis=(0, 2))), rows, tile_m, "row"),
        along(np.flatnonzero(bad.any(axis=(0, 1))), columns, tile_n, "column"),
        along(np.flatnonzero(bad.any(axis=(1, 2))), batches, 0, "batch"),
    ]
    where = "; ".join(filter(None, places))
    if not where and tile:
        where = _tiles(np.asarray(bad.any(axis=0)), tile_m, tile_n)
    return f"{count:,} of {bad.size:,} elements: {where or 'scattered over the whole output'}"


def along(hit: Array, size: int, tile: int, noun: str) -> str:
    """Which of an axis's indices are hit; nothing, if all or nearly all are."""
    first, last, plural = int(hit[0]), int(hit[-1]), noun + ("es" if noun == "batch" else "s")
    is_run = last - first + 1 == len(hit)
    if len(hit) == size or (not is_run and len(hit) > 0.8 * size):
        return ""
    whole = size // tile * tile if tile > 1 else size
    if first >= whole:
        if len(hit) == 1 and last == size - 1:
            return f"the last {noun} of each partial tile"
        return f"{'the' if len(hit) == size - whole else 'some'} {plural} of each partial tile"
    if len(hit) == 1:
        return (
            f"the last {noun}"
            if last == size - 1
            else f"the first {noun}"
            if first == 0
            else f"{noun} {first}"
        )
    if is_run:
        return f"{plural} {first} to {last}"
    if tile > 1 and len(offsets := np.unique(hit % tile)) == 1:
        return (
            f"the last {noun} of each tile" if offsets[0] == tile - 1 else f"{noun} {offsets[0]} of each tile"
        )
    if len(hit) > 2 and len(steps := np.unique(np.diff(hit))) == 1:
        return f"one {noun} in {steps[0]}, from {noun} {first}"
    return f"{plural} {_listed(list(map(str, hit)))}"


def _tiles(bad: Array, tile_m: int, tile_n: int) -> str:
    rows, columns = np.nonzero(bad)
    in_partial = (rows >= bad.shape[0] // tile_m * tile_m) | (columns >= bad.shape[1] // tile_n * tile_n)
    if in_partial.all() and bad.shape[0] >= tile_m and bad.shape[1] >= tile_n:
        return "only in partial tiles"
    hit = np.unique(np.stack([rows // tile_m, columns // tile_n], axis=1), axis=0)
    if len(hit) == -(-bad.shape[0] // tile_m) * -(-bad.shape[1] // tile_n):
        return ""
    return "in the tiles " + _listed([f"({row}, {column})" for row, column in hit])


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MAX_LISTED:,} more" if len(items) > _MAX_LISTED else ""
    return ", ".join(items[:_MAX_LISTED]) + more
