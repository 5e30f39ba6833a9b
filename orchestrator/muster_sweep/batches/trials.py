"""Which cases each instance of a batch gets, and how those trials are cut into chunks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

from muster import Device, Problem, Unsupported
from muster.launch.binding import accepted_values
from muster_sweep.batches.records import Batch
from muster_sweep.cases import races
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import data_contract
from muster_sweep.cases.derive import BLIND, Deriver, cases_for_problem
from muster_sweep.cases.fitting import learn_requirements
from muster_sweep.cases.visibility import shows_product
from muster_sweep.checks.checker import SLOTS
from muster_sweep.execution.client import Client
from muster_sweep.execution.outcomes import Trial

#: The multiply-adds of one chunk. They are run again if one of its trials kills the executor.
_CHUNK_WORK = {"host": 100_000_000, "device": 2_000_000_000_000}

#: What a grouped instance gets, as nearly as its `requires` allows, if a named problem does not say.
_SOME_GROUPS = {"batch": 5}

#: Called with a problem, the instance that cannot run it, and the reason.
Decline = Callable[[Problem, int, str], None]


class Trials:
    def __init__(self, batch: Batch, device: Device, decline: Decline, client: Client | None = None) -> None:
        """Without a client, no library is asked which sizes it supports."""
        self._batch, self._device, self._decline, self._client = batch, device, decline, client
        self._contract = data_contract(batch.instances[0])
        self._everyone = list(range(len(batch.instances)))

    def chunks(self) -> Iterator[list[Trial]]:
        """The trials whose results are not stored yet. Those of one case stay together."""
        batch, most_work = self._batch, _CHUNK_WORK["host" if self._device.target == "host" else "device"]
        done = [
            batch.checkpoints[job].done if job in batch.checkpoints else frozenset() for job in batch.jobs
        ]
        chunk: list[Trial] = []
        work = 0
        for case, members in self.cases():
            if batch.checkpoints:
                text = str(case)
                members = [member for member in members if text not in done[member]]
            if chunk and (len(chunk) + len(members) > SLOTS or work > most_work):
                yield chunk
                chunk, work = [], 0
            chunk += [(case, member) for member in members]
            work += case.work(self._contract.computation) * case.repeats * len(members)
        yield chunk

    def cases(self) -> Iterator[tuple[Case, list[int]]]:
        """Each case, with the instances that are to run it."""
        if self._batch.cases:
            yield from ((case, self._everyone) for case in self._batch.cases)
            return
        seen: set[tuple[Any, ...]] = set()
        for problem in self._batch.problems:
            try:
                pinned = accepted_values(self._batch.instances[0], self._contract.parameters, problem.given())
                is_whole = all(size in pinned for size in self._contract.computation.operation.sizes)
                if is_whole:
                    self._require_worthwhile(pinned)
            except Unsupported as reason:
                for member in self._everyone:
                    self._decline(problem, member, str(reason))
                continue
            if (key := tuple(pinned.items())) not in seen:
                seen.add(key)
                for case, members in self._named(pinned) if is_whole else self._derived(problem, pinned):
                    if case.surroundings == "quiet" or not self._batch.is_quiet:
                        yield case, members

    def _require_worthwhile(self, pinned: Mapping[str, Any]) -> None:
        limit, computation = self._batch.work_limit, self._contract.computation
        if limit and Case(**pinned).work(computation) > limit:
            raise Unsupported(f"not run: past the host's work limit of {limit:,} multiply-adds")
        if "alpha" not in pinned and not shows_product(computation.epilogue, alpha=2, beta=-1):
            raise Unsupported(BLIND)

    def _named(self, pinned: Mapping[str, Any]) -> Iterator[tuple[Case, list[int]]]:
        members: dict[int | None, list[int]] = {None: self._everyone}
        if self._contract.computation.groups and "batch" not in pinned:
            members = {}
            for member, instance in enumerate(self._batch.instances):
                sizes = Deriver(instance, self._contract, self._device, pinned).fit_sizes(
                    _SOME_GROUPS, "none"
                )
                members.setdefault((sizes or _SOME_GROUPS)["batch"], []).append(member)
        for count, own in members.items():
            given = {**pinned, "batch": count} if count else pinned
            cases = list(cases_for_problem(self._contract, given, self._batch.level, self._batch.seed))
            yield from ((case, own) for case in cases)
            computation = self._contract.computation
            for case in races.for_problem(cases[0], computation, self._batch.level) if cases else ():
                if takers := [member for member in own if case.surroundings in self._surroundings[member]]:
                    yield case, takers

    @cached_property
    def _surroundings(self) -> list[set[str]]:
        return [races.surroundings_of(instance) for instance in self._batch.instances]

    def _derived(self, problem: Problem, pinned: Mapping[str, Any]) -> Iterable[tuple[Case, list[int]]]:
        cases: dict[Case, list[int]] = {}
        for member, instance in enumerate(self._batch.instances):
            learnt = []
            if self._client and instance.decides_at_run_time:
                supports = partial(self._client.supports, member=member)
                learnt = learn_requirements(self._contract, pinned, supports)
            deriver = Deriver(instance, self._contract, self._device, pinned, learnt)
            derived = deriver.derive(self._batch.level, self._batch.seed)
            if not derived.cases:
                self._decline(problem, member, derived.obstacle)
            limit = self._batch.derived_work_limit
            left_out: dict[Problem, None] = {}
            for case in derived.cases:
                if limit and case.work(self._contract.computation) > limit:
                    left_out[Problem(case.m, case.n, case.k, case.batch, case.split_k)] = None
                else:
                    cases.setdefault(case, []).append(member)
            for sizes in left_out:
                self._decline(sizes, member, f"not run: past the work limit of {limit:,} multiply-adds")
        return cases.items()
