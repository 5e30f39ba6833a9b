"""The covering design: problems that meet every pair of size classes, and every triple of magnitudes."""

import itertools
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from random import Random

from msgspec import Struct

from muster.model.signature import COUNTS
from muster_sweep.cases.costs import Budget, CostModel


class SizeClass(Struct, frozen=True, cache_hash=True):
    """The sizes from `least` up to, but without, `limit` that are aligned, or else those that are odd.

    An aligned size is a power of two, or one and a half of one. A class of a single size holds just that.
    """

    axis: str
    least: int
    limit: int
    is_aligned: bool = True


#: Where each magnitude starts, and where the last ends. They are 1, a few, tens, hundreds, thousands, and
#: what lies past 16-bit counters and grids.
_MAGNITUDES = {
    "m": (1, 2, 16, 128, 1024, 65_536, 131_072),
    "n": (1, 2, 16, 128, 1024, 65_536, 131_072),
    "k": (1, 2, 16, 128, 1024, 32_768, 131_072),
    "batch": (1, 2, 16, 128, 1024, 65_536, 131_072),
    "split_k": (1, 2, 16, 128, 512),
}
#: Aligned sizes are a class apart below the extremes. Batches and slices are not vectorised, so of those
#: only a few are.
_FEW, _EXTREME = 16, 32_768
#: A pair is dear if it takes more than this share of the budget.
_DEAR = 1 / 16
#: How much more than its least cost a case may have, once its sizes have moved within their classes.
_SLACK, _EXPLORING_SLACK = 1.15, 2.5

Point = dict[str, SizeClass]
Pair = tuple[SizeClass, SizeClass]


def single(axis: str, size: int) -> SizeClass:
    return SizeClass(axis, size, size + 1)


def classes_of(axis: str) -> list[SizeClass]:
    """The classes that real workloads give a size, whatever the contract says."""
    classes = [single(axis, 1)]
    for least, limit in itertools.pairwise(_MAGNITUDES[axis][1:]):
        if least < (_EXTREME if len(axis) == 1 else _FEW):
            classes.append(SizeClass(axis, least, limit))
        classes.append(SizeClass(axis, least + 1, limit, is_aligned=False))
    return classes


class Space(Struct, frozen=True):
    """The sizes that are free, the values of the others, and what a case may cost."""

    free: tuple[str, ...]
    fixed: tuple[tuple[str, int], ...]
    model: CostModel
    budget: Budget

    def least_sizes(self, point: Point) -> dict[str, int]:
        return dict.fromkeys(COUNTS, 1) | dict(self.fixed) | {axis: c.least for axis, c in point.items()}

    def cost(self, point: Point) -> int:
        return self.model(self.least_sizes(point))

    def affords(self, point: Point) -> bool:
        """Sizes that the user has fixed may cost more than the budget by themselves."""
        return self.cost(point) <= max(self.budget.covering, 4 * self.cost({}))


@lru_cache(maxsize=256)
def common_design(space: Space, seed: int) -> tuple[dict[str, int], ...]:
    """It is the same for every tile and every `requires`, so the instances of a batch share its cases."""
    classes = {axis: classes_of(axis) for axis in space.free}
    triples = [point for point in _triples(classes) if space.affords(point)]
    met = {pair for point in triples for pair in _pairs(_completed(space, point))}
    wanted = [pair for pair in _all_pairs(classes) if pair not in met and not _is_spared(space, pair)]
    return _sized(space, [*triples, *_covered(space, classes, wanted)], seed)


@lru_cache(maxsize=1024)
def contract_design(space: Space, own: tuple[SizeClass, ...], seed: int) -> tuple[dict[str, int], ...]:
    """Problems in which each of a contract's own classes meets every class of the other sizes."""
    own = tuple(size_class for size_class in own if size_class.axis in space.free)
    classes = {axis: [*classes_of(axis), *(c for c in own if c.axis == axis)] for axis in space.free}
    pairs = (pair for pair in _all_pairs(classes) if pair[0] in own or pair[1] in own)
    return _sized(space, _covered(space, classes, [p for p in pairs if _is_alike(*p)]), seed)


def _is_alike(first: SizeClass, second: SizeClass) -> bool:
    """A contract's even sizes meet the aligned classes, and its odd sizes the odd ones."""
    return first.least % 2 == second.least % 2


def _is_spared(space: Space, pair: Pair) -> bool:
    """Of the dear pairs with a batch, a split or an extreme, only the odd ones are wanted."""
    is_rare = any(len(c.axis) > 1 or c.least >= _EXTREME for c in pair)
    has_aligned = any(c.is_aligned and c.least >= _FEW for c in pair)
    return is_rare and has_aligned and space.cost({c.axis: c for c in pair}) > space.budget.covering * _DEAR


def _triples(classes: dict[str, list[SizeClass]]) -> Iterator[Point]:
    """Each magnitude of m, n and k but a few, with each of the others': all aligned, and all odd."""
    axes = [axis for axis in classes if len(axis) == 1]
    for is_aligned in (True, False):
        options = [
            [c for c in classes[axis] if c.least == 1 or (c.least >= _FEW and c.is_aligned == is_aligned)]
            for axis in axes
        ]
        for chosen in itertools.product(*options):
            if sum(c.least > 1 for c in chosen) >= min(len(axes), 2):
                yield dict(zip(axes, chosen, strict=True))


def _all_pairs(classes: dict[str, list[SizeClass]]) -> Iterator[Pair]:
    for first, second in itertools.combinations(sorted(classes), 2):
        yield from itertools.product(classes[first], classes[second])


def _pairs(point: Point) -> Iterator[Pair]:
    return itertools.combinations([point[axis] for axis in sorted(point)], 2)


def _completed(space: Space, point: Point) -> Point:
    return {axis: point.get(axis) or single(axis, 1) for axis in space.free}


def _covered(space: Space, classes: dict[str, list[SizeClass]], wanted: list[Pair]) -> list[Point]:
    """Take the dearest pair that is left, and give the other sizes the classes that meet most new pairs."""
    starts = {pair: {c.axis: c for c in pair} for pair in wanted}
    costs = {pair: space.cost(point) for pair, point in starts.items() if space.affords(point)}
    partners: dict[SizeClass, set[SizeClass]] = {c: set() for own in classes.values() for c in own}
    for first, second in costs:
        partners[first].add(second)
        partners[second].add(first)
    points = []
    for pair in sorted(costs, key=costs.__getitem__, reverse=True):
        if pair[1] not in partners[pair[0]]:
            continue
        point, allowance = starts[pair], max(space.budget.negligible, costs[pair] * _SLACK)
        for axis in space.free:
            if axis not in point:
                chosen = set(point.values())
                gains = {c: gain for c in classes[axis] if (gain := len(partners[c] & chosen))}
                by_gain = sorted(gains, key=lambda c: (-gains[c], -c.least))
                affordable = (c for c in by_gain if space.cost({**point, axis: c}) <= allowance)
                point[axis] = next(affordable, classes[axis][0])
        for first, second in _pairs(point):
            partners[first].discard(second)
            partners[second].discard(first)
        points.append(point)
    return points


def _sized(space: Space, points: list[Point], seed: int) -> tuple[dict[str, int], ...]:
    """A problem for each point, the cheapest first. The seed decides where in their classes the sizes lie."""
    random = Random(seed)
    octave_pairs: Counter[tuple[str, int, str, int]] = Counter()
    problems = []
    for point in sorted(points, key=space.cost, reverse=True):
        sizes = space.least_sizes(point)
        allowance = max(space.budget.negligible, space.model(sizes) * (_EXPLORING_SLACK if seed else _SLACK))

        def met(axis: str, size: int, sizes: dict[str, int] = sizes) -> list[tuple[str, int, str, int]]:
            others = (other for other in space.free if other != axis)
            return [(axis, size.bit_length(), other, sizes[other].bit_length()) for other in others]

        for axis in sorted(point, key=lambda _: random.random()):
            # Dispatchers sort sizes into finer buckets than the classes, so prefer new pairs of octaves.
            drawn = [(sum(map(octave_pairs.__getitem__, met(axis, size))), random.random(), size)
                     for size in _draws(point[axis], random)]  # fmt: skip
            options = (size for *_, size in sorted(drawn))
            sizes[axis] = next(
                (s for s in options if space.model(sizes | {axis: s}) <= allowance), sizes[axis]
            )
        for axis in space.free:
            octave_pairs.update(met(axis, sizes[axis]))
        problems.append(sizes)
    return tuple(reversed(problems))


def _draws(size_class: SizeClass, random: Random) -> Iterator[int]:
    """Some of a class's sizes: one in each octave, and one near its least."""
    if size_class.limit == size_class.least + 1:
        return
    for exponent in range(size_class.least.bit_length() - 1, (size_class.limit - 1).bit_length()):
        power = 1 << exponent
        if size_class.is_aligned:
            yield power + power // 2 * (power >= _FEW * 2 and random.random() < 0.25)
        else:
            yield power + int(power * random.random()) | 1
    if not size_class.is_aligned:
        yield size_class.least + int(size_class.least * random.random() / 16) | 1
