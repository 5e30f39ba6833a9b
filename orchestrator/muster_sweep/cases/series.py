"""Which candidates an instance gets at each level."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from muster import Device, Instance
from muster.launch.launching import keeps_to_stream
from muster.model.signature import COUNTS
from muster_sweep.cases import boundaries, extremes, group_edges, masked_probes, peak_probes, races
from muster_sweep.cases.candidate import Candidate
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.costs import Budget, budget_of, cost_model
from muster_sweep.cases.covering import SizeClass, Space, common_design, contract_design, single
from muster_sweep.cases.edges import Edges
from muster_sweep.cases.fitting import Fitter, thresholds
from muster_sweep.cases.workloads import workloads

#: A problem with a size below this is thin, and padding could make it several times larger.
_THIN = 16
#: A really large problem may cost this many times as much as any other.
_REALLY_LARGE_FACTOR = 16

Limits = list[tuple[str, int]]


class Series:
    """Each series starts the rotations of memory and scalars anew. So one that does not depend on the tile
    gives the same cases to all the instances of a batch, and they share its buffers.
    """

    def __init__(
        self, instance: Instance, contract: DataContract, device: Device, pinned: Mapping[str, Any]
    ) -> None:
        self._instance, self._contract, self._device = instance, contract, device
        self._edges = Edges(
            contract.computation, contract.parameters, instance.tile, instance.stages, device.sm_count
        )
        #: The instance's tile, or the one that is assumed.
        self.tile = {"m": self._edges.tm, "n": self._edges.tn, "k": self._edges.tk}
        self._cost = cost_model(contract.computation)
        self._fixed = {name: size for name, size in pinned.items() if name in COUNTS}
        sizes = (*contract.computation.operation.sizes, *sorted(contract.parameters & {"batch", "split_k"}))
        self._free = tuple(name for name in sizes if name not in pinned)

    def at(self, level: str, seed: int, fitter: Fitter) -> Iterator[Iterable[Candidate]]:
        """The small ones come first, so that a failure is first seen where it is easy to explain."""
        groups, tile = self._contract.computation.groups, self.tile.values()
        if level == "quick":
            yield self._edges.quick()
            yield group_edges.quick(groups, *tile) if groups else ()
            yield _limited(boundaries.quick(self._contract.computation), budget_of("host", level).most)
            return
        contract, budget = self._contract, budget_of(self._device.target, level)
        yield self._edges.default()
        yield self._empty()
        yield _limited(boundaries.default(contract.computation), budget.most)
        if groups:
            yield _limited(group_edges.default(groups, *tile), budget.most)
        if contract.computation.statistics:
            yield _limited(peak_probes.candidates(*tile), budget.most)
        yield _limited(masked_probes.candidates(contract, *tile), budget.most)
        if level == "deep":
            yield _limited(self._edges.deep(), budget.workload)
        if 0 in self._fixed.values():
            return
        limits = [(name, size) for name in self._free if (size := fitter.largest(name))]
        for design_level in dict.fromkeys(("default", level)):
            own_budget = budget_of(self._device.target, design_level)
            space = Space(self._free, tuple(self._fixed.items()), self._cost, own_budget)
            yield self._designed(common_design(space, seed), own_budget)
            yield self._designed(contract_design(space, self._own_classes(limits), seed), own_budget)
        by_cost = sorted(workloads(), key=self._wanted_cost)
        yield _limited((c for c in by_cost if self._wanted_cost(c) <= budget.workload), budget.most // 4)
        yield _limited(extremes.common_extremes(contract), budget.most)
        yield _limited(extremes.tile_extremes(contract, *self.tile.values()), budget.most)
        yield _limited(
            (extremes.thin(**{name: size}) for name, size in limits if name != "split_k"), budget.most
        )
        for race_level in dict.fromkeys(("default", level)):
            most = budget_of(self._device.target, race_level).most // 4
            yield _limited(races.candidates(self._instance, self._device.sm_count, race_level), most)
        if keeps_to_stream(self._instance, self._instance.launch):
            yield [self._edges.graph()]
        if level == "deep":
            candidates = extremes.really_large(contract, self._device, self.tile["m"], self.tile["n"])
            yield _limited(candidates, budget.most * _REALLY_LARGE_FACTOR)

    def _wanted_cost(self, candidate: Candidate) -> int:
        wanted = {name: getattr(candidate, name) for name in self._free}
        return self._cost(dict.fromkeys(COUNTS, 1) | wanted | self._fixed)

    def _own_classes(self, limits: Limits) -> tuple[SizeClass, ...]:
        """The sizes that the contract singles out: by its tile, its `requires`, and its steps' `when`."""
        tile = zip("mnk", self._instance.tile or (), strict=False)
        around_tile = [(name, size + extra) for name, size in tile if size > 1 for extra in (0, 1)]
        sizes = dict.fromkeys([*around_tile, *limits, *thresholds(self._instance)])
        return tuple(single(name, size) for name, size in sizes if size > 1)

    def _designed(self, problems: Iterable[dict[str, int]], budget: Budget) -> Iterator[Candidate]:
        """Large ones keep to one end of their arenas, so that they touch the same pages."""
        for sizes in problems:
            m, n, k, batch, split_k = (sizes[name] for name in COUNTS)
            candidate = Candidate(m, n, k, batch, split_k, "periodic", most_cost=budget.most // 4)
            if min(m, n, k) < _THIN and self._cost(sizes) > budget.negligible:
                candidate = replace(candidate, padding="none")
            yield replace(candidate, place="end") if self._cost(sizes) > budget.covering // 4 else candidate

    def _empty(self) -> Iterator[Candidate]:
        usual = Candidate(self.tile["m"] + 1, self.tile["n"] + 3, self.tile["k"] + 1, twice=True)
        declared = self._instance.empty
        for zeros in dict.fromkeys([*((name,) for name in declared), declared] if declared else []):
            empty = replace(usual, **dict.fromkeys(zeros, 0))
            yield from (empty, replace(empty, batch=2, split_k=2, scalars=(1, 0)))


def _limited(candidates: Iterable[Candidate], most_cost: int) -> Iterator[Candidate]:
    return (replace(candidate, most_cost=most_cost) for candidate in candidates)
