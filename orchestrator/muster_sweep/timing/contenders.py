"""Who takes part in a bench run, on which problems, and with which factors of split_k."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from msgspec import Struct

from muster import Device, Instance, LoadError, Problem, Signature, Unsupported
from muster.launch.binding import Binder, accepted_values
from muster.model import epilogues
from muster.model.parameters import runtime_parameters
from muster.model.problems import nominal_values
from muster.model.signature import SCALARS
from muster_sweep.cases.contract import DataContract, data_contract
from muster_sweep.timing.results import Entry, Role
from muster_sweep.verdicts import Verdict

_POWERS = tuple(2**power for power in range(9))
#: What an instance that states no tile is taken to have.
_USUAL_TILE = (64, 64, 16)
#: The blocks for each multiprocessor at which a device counts as full.
_FULL = 2
#: With this many, a GPU's last wave leaves too little idle for split-K to gain.
_CROWDED = 6
#: The verdict and reason of an instance whose times would belong to no known bytes.
CHANGED = Verdict.load_error, "its binary, or a library that it links to, changed during the run"


class Entrant:
    """An instance in a run."""

    def __init__(self, instance: Instance, role: Role, device: Device | None) -> None:
        self.instance, self.role, self.device = instance, role, device
        #: With its sources built and without its Python functions, as an executor takes it.
        self.built = instance
        #: Why it is not run any more, or at all.
        self.retired: tuple[Verdict, str] | None = None
        self.deaths = 0
        #: The files that it loads, and their fingerprint when it was built.
        self.files: Sequence[str] = ()
        self.fingerprint = ""

    @cached_property
    def parameters(self) -> frozenset[str]:
        return runtime_parameters(self.instance)

    @cached_property
    def contract(self) -> DataContract:
        return data_contract(self.instance)

    @cached_property
    def _binder(self) -> Binder:
        return Binder(self.instance)

    def entry(self, verdict: Verdict, **rest: Any) -> Entry:
        instance = self.instance
        return Entry(
            name=instance.name, pack=instance.pack, id=instance.id, role=self.role, verdict=verdict, **rest
        )

    def pinned(self, given: Mapping[str, Any], split_k: int) -> dict[str, Any]:
        """The values that it is told, if it can run them on packed operands. Raises Unsupported."""
        assert self.device
        signature = self.instance.signature
        if missing := [size for size in signature.operation.sizes if size not in given]:
            raise Unsupported(f"the problem gives no {' and no '.join(missing)}")
        pinned = accepted_values(self.instance, self.parameters, {**given, "split_k": split_k})
        with suppress(LoadError):  # Running it reports this.
            self._binder.bind(nominal_values(signature.computation, pinned, self.device.sm_count))
        return pinned

    def _blocks(self, given: Mapping[str, Any]) -> int:
        tile = self.instance.tile or _USUAL_TILE
        counts = (-(-given.get(size, 1) // step) for size, step in zip("mn", tile, strict=False))
        return int(given.get("batch", 1) * math.prod(counts))

    def fills_device(self, given: Mapping[str, Any], split_k: int) -> bool:
        assert self.device
        return self._blocks(given) * split_k >= _FULL * self.device.sm_count

    def factors(self, given: Mapping[str, Any], asked: Sequence[int]) -> list[int]:
        """The factors of split_k worth trying, from the least. Raises Unsupported if it can run none."""
        assert self.device
        wanted = sorted(asked) if asked and self.role != "baseline" else [1]
        if not asked and "split_k" in self.parameters:
            most = max(given.get("k", 1) // (self.instance.tile or _USUAL_TILE)[2], 2)
            one_wave = max(self.device.sm_count // self._blocks(given), 1)
            wanted = sorted(factor for factor in {*_POWERS, one_wave} if factor <= most)
        able, reasons = [], []
        for factor in wanted:
            try:
                self.pinned(given, factor)
                able.append(factor)
            except Unsupported as reason:
                reasons.append(reason)
        if not able:
            raise reasons[0]
        is_crowded = self.device.target != "host" and self._blocks(given) >= _CROWDED * self.device.sm_count
        return able[:1] if is_crowded and not asked else able


class Contest(Struct):
    """The instances of one signature that meet on one problem."""

    device: Device | None
    signature: Signature
    #: The sizes, and the scalars that the epilogue reads.
    given: dict[str, Any]
    #: The scalars that the user left open.
    free: set[str]
    #: Each entrant, and the factors of split_k that were asked of it, if any were.
    entrants: dict[Entrant, set[int]]
    #: Whether its problem may be meant for a GPU: only suites ask for it, or the run has a GPU too.
    spares_host: bool = True


def _given(entrant: Entrant, problem: Problem) -> dict[str, Any]:
    """Scalars are 1 by default, but beta is 0 where the BLAS rule then leaves a plain product."""
    signature, values = entrant.instance.signature, problem.given()
    given = {size: values[size] for size in signature.operation.sizes if size in values}
    given |= {"batch": values["batch"]} if values.get("batch", 1) > 1 else {}
    is_plain = bool(signature.computation.unread(beta=0)) and "beta" in entrant.parameters
    defaults = {"alpha": 1, "beta": 0 if is_plain else 1}
    read = epilogues.variables(signature.epilogue)
    return given | {name: values.get(name, defaults[name]) for name in SCALARS if name in read}


def contests(wishes: Iterable[tuple[Entrant, Sequence[Problem], bool]]) -> list[Contest]:
    """Each wish is an entrant, its problems, and whether they are a suite's. Problems keep their order."""
    found: dict[tuple[Any, ...], Contest] = {}
    places: dict[tuple[Any, ...], int] = defaultdict(lambda: len(places))
    for entrant, problems, is_from_suite in wishes:
        signature = entrant.instance.signature
        for problem in problems:
            given = _given(entrant, problem)
            if (key := (entrant.device, signature, *given.items())) not in found:
                found[key] = Contest(entrant.device, signature, given, set(SCALARS), {})
                _ = places[_sizes(given)]
            contest = found[key]
            contest.free -= problem.given().keys()
            contest.spares_host &= is_from_suite
            contest.entrants.setdefault(entrant, set()).update([problem.split_k] if problem.split_k else [])
    return sorted(found.values(), key=lambda contest: places[_sizes(contest.given)])


def _sizes(given: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(item for item in given.items() if item[0] not in SCALARS)
