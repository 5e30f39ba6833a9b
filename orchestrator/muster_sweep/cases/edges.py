"""Small problems around a tile's edges, each of which would expose one kind of fault."""

import itertools
from collections.abc import Iterator

from msgspec.structs import replace

from muster.model.computation import Computation
from muster_sweep.cases.candidate import Candidate
from muster_sweep.cases.fills import NON_FINITE_PERIOD

#: What is assumed of an instance that declares no tile, beside the many sizes that it gets.
ASSUMED_TILE = (32, 32, 16)
_ASSUMED_STAGES = 3
_AROUND_POWERS = (2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257)
_TILE_COUNTS = (
    (2, 3),
    (3, 2),
    (4, 4),
    (5, 3),
    (3, 5),
    (6, 2),
    (2, 7),
    (8, 2),
    (9, 2),
    (2, 9),
    (17, 1),
    (1, 17),
)
_LONG_K = 4096
#: Enough to miss a fault of one launch in 50 less than once in a million sweeps, with the other cases.
_REPEATS = 600
_DEEP_REPEATS = 25_000
#: An output with more elements than this gets the periodic probe, which is faster to check.
_LARGE_OUTPUT = 20_000


class Edges:
    """Problems around one tile shape, simplest first."""

    def __init__(
        self,
        computation: Computation,
        parameters: frozenset[str],
        tile: tuple[int, ...] | None,
        stages: int | None,
        sm_count: int,
    ) -> None:
        self._parameters = parameters
        self._sm_count = sm_count
        self._stages = stages or _ASSUMED_STAGES
        self._knows_tile = tile is not None
        self._knows_k_tile = tile is not None and tile[2] > 1
        self.tm, self.tn, self.tk = tile or ASSUMED_TILE
        if not self._knows_k_tile:
            self.tk = ASSUMED_TILE[2] if len(computation.factors) == 2 else 4
        # One whole tile and a part of the next, or at least enough elements to see a small error in.
        self._m, self._n = max(self.tm + 1, 17), max(self.tn + 3, 19)
        self._short_k = min(self.tk + 1, 9)

    def default(self) -> Iterator[Candidate]:
        for candidate in itertools.chain(
            self._edges(), self._k_loop(), self._schedules(), self._splits(), self._batches()
        ):
            is_large = candidate.m * candidate.n > _LARGE_OUTPUT
            yield replace(candidate, probe="periodic") if is_large else candidate
        yield from itertools.chain(self._scalars(), self._precision(), self._races())
        yield from itertools.chain(self._non_finite(), self._state())

    def quick(self) -> Iterator[Candidate]:
        m, n, tk = self._m, self._n, self.tk
        yield Candidate(1, 1, 1)
        yield Candidate(self.tm, self.tn, tk)
        yield Candidate(2 * self.tm - 1, n, tk + 1, twice=True)
        yield Candidate(m, 2 * self.tn - 1, (self._stages + 1) * tk + 1, split_k=3)
        yield Candidate(m, n, 2 * tk - 1, batch=3, scalars=(2, 0))
        yield Candidate(m, n, self._short_k, probe="real", repeats=2)

    def _edges(self) -> Iterator[Candidate]:
        def around(tile: int) -> tuple[int, ...]:
            return 1, max(tile - 1, 1), tile, tile + 1, 2 * tile + tile // 2 + 1

        for m, n in itertools.product(around(self.tm), around(self.tn)):
            yield Candidate(m, n, self._short_k, twice=True)
        yield Candidate(2 * self.tm, 2 * self.tn, 2 * self.tk, twice=True)
        # Warps, waves and vectors have edges inside a tile, and an undeclared tile could be any size.
        for index, size in enumerate(_AROUND_POWERS):
            other = _AROUND_POWERS[(index * 5 + 3) % 13]
            if size < self.tm or not self._knows_tile:
                yield Candidate(size, other, 3 + index % 6, twice=not self._knows_tile)
            if size < self.tn or not self._knows_tile:
                yield Candidate(other, size, 3 + index % 6, twice=not self._knows_tile)
        # Where two sizes are 1, a matrix can be taken for a vector, whose stride is then easily misread.
        for size in (5, 200):
            yield from (Candidate(*sizes, twice=True) for sizes in ((size, 1, 1), (1, size, 1), (1, 1, size)))
        if not self._knows_tile:
            for size in (64, 65, 128, 129, 257):
                yield Candidate(size, size, 4, twice=size < 200)

    def _k_loop(self) -> Iterator[Candidate]:
        tk = self.tk
        for k in (1, tk - 1, tk // 2 + 1):
            yield Candidate(self._m, self._n, k, twice=True)
        for count in range(1, self._stages + 3):
            yield Candidate(self._m, self._n, count * tk, twice=count == 1)
            yield Candidate(self._m, self._n, count * tk + (1, tk - 1, tk // 2)[count % 3], twice=count <= 3)
        longer = (48, 96, 160, 192, 320, 384, 513, 1025)
        # If `requires` takes k in steps larger than a tile, only longer ones reach a full pipeline.
        for count in (2, 3, 5):
            yield Candidate(9, 10, count * (self._stages + 1) * tk + count)
        for k in _AROUND_POWERS[:6] if self._knows_k_tile else (*_AROUND_POWERS, *longer):
            yield Candidate(9, 10, k)
        yield Candidate(9, 10, _LONG_K + tk + 1)

    def _schedules(self) -> Iterator[Candidate]:
        def spanning(rows: int, columns: int) -> Candidate:
            return Candidate((rows - 1) * self.tm + 1, (columns - 1) * self.tn + 2, 2)

        for rows, columns in _TILE_COUNTS:
            yield spanning(rows, columns)
        count = self._sm_count
        yield from (spanning(count - 1 or 1, 1), spanning(1, count), spanning(count + 1, 1))
        yield spanning(count * 2 // 3 + 1, 3)
        yield spanning(5, count + 1)
        if not self._knows_tile:
            yield from (Candidate(m, n, 2) for m, n in ((1153, 130), (130, 1153), (4099, 3), (3, 4099)))

    def _splits(self) -> Iterator[Candidate]:
        if "split_k" in self._parameters:
            tk = self.tk
            pairs = [(2, 2 * tk), (2, 3 * tk + 1), (3, 4 * tk - 1), (3, 7 * tk), (4, 8 * tk), (4, 5 * tk + 3)]
            for split_k, k in [*pairs, (2, 1), (4, tk + 1), (5, 3 * tk)]:
                yield Candidate(self._m, self._n, k, split_k=split_k, twice=k < 4 * tk)
            for split_k, k in ((7, 9 * tk + 5), (8, 16 * tk), (16, 3 * tk), (33, 40 * tk + 1)):
                yield Candidate(9, 10, k, split_k=split_k)

    def _batches(self) -> Iterator[Candidate]:
        if "batch" in self._parameters:
            yield Candidate(5, 7, self._short_k, batch=2, twice=True)
            yield Candidate(self._m, self._n, self.tk + 1, batch=3, twice=True)
            yield Candidate(self.tm, 2 * self.tn, self.tk, batch=3)
            yield Candidate(2 * self.tm + 1, 3, 3 * self.tk + 1, batch=3, split_k=2, twice=True)
            yield Candidate(3, 2, 2, batch=self._sm_count + 13)

    def _scalars(self) -> Iterator[Candidate]:
        alphas = (1, 0, -2, 0.75) if "alpha" in self._parameters else (1,)
        betas = (0, 1, -1, -0.25) if "beta" in self._parameters else (1,)
        for scalars in itertools.product(alphas, betas) if len(alphas) * len(betas) > 1 else ():
            yield Candidate(self._m, self._n, self._short_k, scalars=scalars, twice=scalars == (1, 0))
            if "split_k" in self._parameters:
                yield Candidate(self._m, self._n, 2 * self.tk + 1, split_k=3, scalars=scalars)
            if "batch" in self._parameters and 0 in scalars:
                yield Candidate(5, 7, self._short_k, batch=3, scalars=scalars, twice=True)

    def _precision(self) -> Iterator[Candidate]:
        m, n, tk = max(self._m, 33), max(self._n, 35), self.tk
        for k in (1, 4, 16, 2 * tk + 1):
            yield Candidate(m, n, k, probe="real", scalars=(1, 1) if k < 16 else (0.7, -1.3))
        yield Candidate(m, n, 2 * tk + 1, split_k=3, probe="real", scalars=(-1.1, 0.3))
        for probe, k in itertools.product(("range_a", "range_b"), (1, 8)):
            yield Candidate(47, 45, k, probe=probe, scalars=(1, 1) if k == 1 else (-1, -1))
        for k, split_k in ((8, 1), (3 * tk, 1), (4 * tk, 2), (512, 1), (_LONG_K + tk, 1)):
            yield Candidate(17 if k < _LONG_K else 9, 19, k, split_k=split_k, probe="heavy", scalars=(1, 1))

    def _races(self) -> Iterator[Candidate]:
        k = (self._stages + 1) * self.tk + 1
        yield Candidate(min(self._m, 17), min(self._n, 19), self.tk + 1, probe="real", repeats=_REPEATS // 3)
        yield Candidate(
            min(self._m, 17), min(self._n, 19), 2 * self.tk + 1, split_k=2, repeats=_REPEATS * 2 // 3
        )
        yield Candidate(self._m, self._n, k, split_k=3, probe="real", repeats=_REPEATS // 6)
        yield Candidate(self._sm_count // 2 * self.tm + 1, 2 * self.tn, k, repeats=_REPEATS // 12)

    def _non_finite(self) -> Iterator[Candidate]:
        """The first and the last line are not finite. The poison is, so that it cannot pass for a result."""
        m, n = (-(-size // NON_FINITE_PERIOD) * NON_FINITE_PERIOD + 1 for size in (self._m, self._n))
        for probe in ("nan_a", "nan_b"):
            # Only without padding does a read past the end of one line meet the next.
            yield Candidate(m, n, self._short_k, batch=2, probe=probe, padding="none", poison="large")
            yield Candidate(m, n, 2 * self.tk + 2, split_k=2, probe=probe, padding="none", poison="large")
            yield Candidate(self.tm, self.tn, self.tk, probe=probe, poison="large")
        for probe in ("inf_a", "inf_b"):
            yield Candidate(m, n, self._short_k, probe=probe, padding="none", poison="large")

    def _state(self) -> Iterator[Candidate]:
        yield Candidate(self._m, self._n, self.tk + 1, mode="refill")
        yield Candidate(1, 128, 128, mode="refill", probe="periodic", padding="none")

    def graph(self) -> Candidate:
        return Candidate(self._m, self._n, 2 * self.tk + 1, split_k=2, mode="graph", repeats=4)

    def deep(self) -> Iterator[Candidate]:
        m, n, tk = self._m, self._n, self.tk
        for probe in ("subnormal_a", "subnormal_b"):
            yield from (Candidate(m, n, k, probe=probe, scalars=(1, 1)) for k in (1, 8))
        yield Candidate(9, 10, 16 * _LONG_K + 1)
        yield Candidate(2 * self.tm, 2 * self.tn, 2 * tk, batch=2, place="straddle")
        yield Candidate(
            4 * self.tm + 1, 4 * self.tn + 1, 16 * tk, split_k=2, mode="streams", repeats=_REPEATS
        )
        for size in (2, 8):
            yield Candidate(size, size, size, split_k=2, mode="threads", repeats=_DEEP_REPEATS)
        yield Candidate(min(m, 17), min(n, 19), 2 * tk + 1, split_k=2, repeats=_DEEP_REPEATS)
        yield Candidate(
            self._sm_count // 2 * self.tm + 1, 2 * self.tn, 5 * tk + 1, probe="real", repeats=4 * _REPEATS
        )
