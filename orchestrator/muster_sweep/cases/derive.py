"""Turning candidates, and users' own problems, into cases that an instance supports."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from muster import Device, Instance, LoadError, Unsupported
from muster.launch.binding import Binder, BoundStep
from muster.model.groups import explicit_sizes
from muster.model.signature import COUNTS, SCALARS
from muster_sweep.cases import group_edges, races
from muster_sweep.cases.candidate import Candidate, Scalars
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.costs import cost_model
from muster_sweep.cases.exact_probes import has_signed_products
from muster_sweep.cases.fitting import Fitter
from muster_sweep.cases.grouping import made_explicit
from muster_sweep.cases.probes import shape_of_inputs
from muster_sweep.cases.series import Series
from muster_sweep.cases.strides import case_values
from muster_sweep.cases.visibility import shows_product

#: Whether strides are padded, where buffers lie, and the poison. Each even entry's opposite follows it.
_ARRANGEMENTS = (
    *((False, "end", "nan"), (True, "start", "large"), (True, "end", "large"), (False, "skew", "nan")),
    *((True, "end", "nan"), (False, "start", "large"), (False, "end", "large"), (True, "skew", "nan")),
)
#: Never a zero alpha, which would hide the sums. There are five, so as not to fall in step with the above.
_ROTATION: tuple[Scalars, ...] = ((2, -1), (1, 1), (-1, 2), (1, -2), (-2, 0))
#: Multiply-adds that one case's repeats may come to, for each multiprocessor.
_REPEAT_WORK = {"host": 4_000_000, "device": 400_000_000}
_DEEP_WORK_FACTOR = 20
_FEWEST_REPEATS = {"quick": 2, "default": 4, "deep": 50}
_FEWEST_LAUNCHES = 200
#: Multiply-adds, with those of the unused parts of tiles.
_MOST_TILE_WORK = {"host": 1 << 31, "device": 1 << 41}
#: A named problem gets periodic values if an operand has more elements than this.
_MOST_NOT_PERIODIC = 1 << 29
BLIND = "its contract allows only cases whose output does not depend on the product"


class Derived(Struct, frozen=True):
    cases: tuple[Case, ...]
    #: Why a candidate could not be met, for when none could.
    obstacle: str = ""


def _parts(contract: DataContract, case: Case) -> Iterator[Case]:
    """A case and its further sparse passes; nothing, if its probe is of no use here."""
    if inputs := shape_of_inputs(contract, case):
        yield case
        if case.repeats == 1:
            yield from (replace(case, part=part) for part in range(1, inputs.parts))


def _rotated(contract: DataContract, index: int) -> Scalars:
    """If no product is negative, a negative alpha would let a clamp at zero hide every sum."""
    alpha, beta = _ROTATION[index % len(_ROTATION)]
    return alpha if has_signed_products(contract) else abs(alpha), beta


@lru_cache(maxsize=4096)
def _held(contract: DataContract, scalars: Scalars) -> Mapping[str, complex]:
    """Scalars as their dtype holds them, and 1 for any that the instance does not take."""
    number = contract.scalars.number
    is_whole = number.is_integer or contract.numerics.epilogue_dtype.number.is_integer
    held: dict[str, complex] = {}
    for name, value in zip(SCALARS, scalars, strict=True):
        if name not in contract.parameters:
            value = 1
        elif value.real != int(value.real):
            value = int(value.real * 4) if is_whole else number.nearest(value.real)
        if contract.scalars.parts == 2 and value not in (0, 1):
            value += 1j if name == "alpha" else -2j
        held[name] = value
    return held


class Deriver:
    """Derives an instance's cases. Sizes and scalars in `pinned` keep their values."""

    def __init__(
        self,
        instance: Instance,
        contract: DataContract,
        device: Device,
        pinned: Mapping[str, Any],
        learnt: Sequence[str] = (),
    ) -> None:
        self._instance, self._contract, self._device, self._pinned = instance, contract, device, pinned
        self._series = Series(instance, contract, device, pinned)
        self._tile = self._series.tile
        self._cost = cost_model(contract.computation)
        self._requires = (*contract.computation.requires, *instance.requires, *learnt)
        self._binder = Binder(instance)
        self._fitters: dict[tuple[str, tuple[str, ...]], Fitter] = {}
        self._obstacle = ""

    def fit_sizes(self, wanted: Mapping[str, int], padding: str) -> dict[str, int] | None:
        """The nearest sizes that `requires` allows, if there are any. A size of 0 stays."""
        fitter = self._fitter(padding, tuple(name for name, size in wanted.items() if not size))
        if (sizes := fitter.fit(wanted)) is None:
            self._obstacle = f"no size was found that meets `{fitter.obstacle}`"
        return sizes

    def _fitter(self, padding: str, zeros: tuple[str, ...] = ()) -> Fitter:
        if (padding, zeros) not in self._fitters:
            self._fitters[padding, zeros] = Fitter(
                self._contract,
                self._requires,
                self._instance.let,
                padding,
                {**dict.fromkeys(zeros, 0), **self._pinned},
                self._device.sm_count,
                self._tile,
            )
        return self._fitters[padding, zeros]

    def derive(self, level: str, seed: int) -> Derived:
        paddings = self._paddings()
        cases: dict[Case, None] = {}
        for series in self._series.at(level, seed, self._fitter(paddings[0])):
            seen: set[tuple[Any, ...]] = set()
            for index, candidate in enumerate(series):
                for case in self._cases_of(candidate, index, paddings, level, seed):
                    # `requires` may move several large problems to the same sizes.
                    problem = (
                        case.m,
                        case.n,
                        case.k,
                        case.batch,
                        case.split_k,
                        case.probe,
                        case.mode,
                        case.group_sizes,
                        case.surroundings,
                    )
                    if not (case.is_periodic and problem in seen) or candidate.twice:
                        cases |= dict.fromkeys(_parts(self._contract, case))
                    seen.add(problem)
            if not cases:  # `requires` allows nothing, and each further search would take as long to fail.
                break
        epilogue = self._contract.computation.epilogue
        is_chosen = "alpha" in self._pinned  # Whoever names an alpha of 0 means it.
        if cases and not is_chosen and not any(shows_product(epilogue, c.alpha, c.beta) for c in cases):
            return Derived((), BLIND)
        missing = _FEWEST_LAUNCHES - sum(case.repeats for case in cases)
        if cases and missing > 0 and level != "quick":
            smallest = min(cases, key=lambda case: case.work(self._contract.computation))
            cases[replace(smallest, repeats=missing + 1)] = None
        return Derived(tuple(cases), self._obstacle)

    def _cases_of(
        self, candidate: Candidate, index: int, paddings: tuple[str, str], level: str, seed: int
    ) -> Iterator[Case]:
        is_host = self._device.target == "host"
        if candidate.mode == ("graph" if is_host else "threads"):
            return
        if groups := self._contract.computation.groups:
            candidate = group_edges.grouped(groups, candidate, index)
        first = index % 4 * 2 if candidate.twice else index % 8
        for is_padded, place, poison in _ARRANGEMENTS[first : first + 1 + candidate.twice]:
            padding = paddings[0] if candidate.padding == "none" else candidate.padding or paddings[is_padded]
            case = Case(
                padding=padding,
                place=candidate.place or place,
                poison=candidate.poison or poison,
                mode=candidate.mode,
                seed=seed,
                surroundings=candidate.surroundings,
            )
            if found := self._fit(candidate, case, _rotated(self._contract, index), level):
                yield found

    def _paddings(self) -> tuple[str, str]:
        """The least padding that the contract allows, and the least that really pads."""
        candidate = Candidate(self._tile["m"] + 1, self._tile["n"] + 1, self._tile["k"] + 1)

        def works(padding: str) -> bool:
            return self._fit(candidate, Case(padding=padding), (1, 1), "quick") is not None

        padded = next(filter(works, ("odd", "wide", "equal") if self._contract.has_strides else ()), "none")
        return "none" if padded == "none" or works("none") else padded, padded

    def _fit(self, candidate: Candidate, case: Case, rotation: Scalars, level: str) -> Case | None:
        sizes = self.fit_sizes({name: getattr(candidate, name) for name in COUNTS}, case.padding)
        if sizes is None or (candidate.most_cost and self._cost(sizes) > candidate.most_cost):
            return None
        case = replace(case, **sizes, probe=candidate.probe)
        if groups := self._contract.computation.groups:
            case = replace(
                case, group_sizes=self._pinned.get("group_sizes") or candidate.group_sizes or "even"
            )
            case = made_explicit(groups, case) if explicit_sizes(case.group_sizes) else case
        if races.is_too_far(case, self._contract.computation):
            return None
        if candidate.repeats > 1:
            case = self._repeated(case, candidate.repeats, level)
        pinned = {name: value for name, value in self._pinned.items() if name in SCALARS}
        for scalars in dict.fromkeys([candidate.scalars or rotation, (2, -1), (1, 1), (1, 0), (2, 0)]):
            case = replace(case, **{**_held(self._contract, scalars), **pinned})
            try:
                steps = self._binder.bind(case_values(self._contract, case, self._device.sm_count))
            except Unsupported as reason:
                self._obstacle = str(reason)
                continue
            except LoadError:
                return case  # Running the case reports it.
            is_deferred = candidate.most_cost and level != "deep" and self._has_dear_tiles(case, steps)
            return None if is_deferred else case
        return None

    def _repeated(self, case: Case, repeats: int, level: str) -> Case:
        if not shape_of_inputs(self._contract, case):
            case = replace(case, probe="periodic" if case.is_periodic else "exact")
        budget = _REPEAT_WORK["host" if self._device.target == "host" else "device"] * self._device.sm_count
        budget *= _DEEP_WORK_FACTOR if level == "deep" else 1
        affordable = budget // case.work(self._contract.computation)
        return replace(case, repeats=min(repeats, max(affordable, _FEWEST_REPEATS[level])))

    def _has_dear_tiles(self, case: Case, steps: Sequence[BoundStep]) -> bool:
        """Each batch has its own blocks, and each computes a whole tile, however small its part is."""
        if not (tile := self._instance.tile) or case.batch == 1:
            return False
        is_host = self._device.target == "host"
        blocks = max((math.prod(step.launch.grid) for step in steps if step.launch), default=0)
        work = blocks * tile[0] * tile[1] * (case.k if is_host else max(case.k, tile[2]))
        return work > _MOST_TILE_WORK["host" if is_host else "device"] * case.split_k


def cases_for_problem(
    contract: DataContract, pinned: Mapping[str, Any], level: str, seed: int
) -> Iterator[Case]:
    """The cases for a problem whose sizes are all given. The quick level launches it once."""
    exact = Case(**{**_held(contract, _rotated(contract, 0)), **pinned}, seed=seed)
    operation = contract.computation.operation
    is_free = bool(contract.computation.groups) and not exact.group_sizes
    exact = replace(exact, group_sizes="random") if is_free else exact
    is_huge = max(map(exact.elements, (*operation.inputs, operation.output))) > _MOST_NOT_PERIODIC
    prefix = "periodic-" * is_huge
    exact = replace(exact, probe="periodic" if is_huge else "exact")
    yield from _parts(contract, exact)
    if level == "quick":
        return
    opposite = replace(
        exact, padding="odd" if contract.has_strides else "none", place="start", poison="large"
    )
    real = replace(
        opposite, probe=prefix + "real", repeats=2 if level == "default" else _FEWEST_REPEATS[level]
    )
    if not shape_of_inputs(contract, real):
        real = replace(real, probe=exact.probe)
    yield real
    yield from _parts(contract, replace(exact, probe=prefix + "heavy", place="skew"))
    yield from _parts(contract, replace(exact, probe="peak"))
    for distribution in ("mostly_empty", "only_last") if is_free and exact.batch > 1 else ():
        yield from _parts(contract, replace(exact, group_sizes=distribution))
    if level == "deep":
        yield from _parts(contract, replace(opposite, place="skew"))
        # A larger alpha would overflow in a kernel that applies it to an input.
        if abs(alpha := pinned.get("alpha", 1)) <= 1:
            for probe in ("range_a", "range_b"):
                yield from _parts(contract, replace(exact, probe=probe, alpha=alpha))
