"""Grouping a bench run's instances into workloads, each of which becomes one ranking."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from muster import Device, Problem, Unsupported
from muster.model import epilogues
from muster.model.computation import Computation
from muster.model.signature import SCALARS
from muster_sweep.cases.case import Case
from muster_sweep.timing.contenders import Contender
from muster_sweep.timing.operands import operand_bytes
from muster_sweep.timing.requests import BenchRequest
from muster_sweep.timing.results import NO_DEVICE, Ranking, RankingEntry, ranked, stored_problem
from muster_sweep.verdicts import Verdict

#: The most multiply-adds of a problem on a limited host, where it would be launched dozens of times.
_HOST_WORK_LIMIT = 1 << 27

#: For each contender, the factors of split_k to try, from the least.
SplitFactors = dict[Contender, list[int]]


class Workload(Struct):
    """One computation on one problem and device, with the instances that are to be ranked on it."""

    device: Device | None
    computation: Computation
    #: The signature's text, as the ranking stores it.
    signature: str
    #: The sizes, and the scalars that the epilogue reads.
    given: dict[str, Any]
    #: The scalars to which the user gave no value.
    free_scalars: set[str]
    #: Each contender, and the factors of split_k that the user requested for it, if any.
    contenders: dict[Contender, set[int]]
    #: Whether the host's work limit applies. It does if the problem may be meant for a GPU: that is, if only
    #: suites ask for it, or if the run has a GPU too.
    limits_host: bool = True

    def partition(self) -> tuple[SplitFactors, list[RankingEntry]]:
        """The factors of split_k for the contenders that will run, and an entry for each of the others."""
        factors, entries = {}, []
        for contender, requested in self.contenders.items():
            try:
                supported = contender.split_factors(self.given, list(requested)) if contender.device else []
            except Unsupported as refusal:
                entries.append(contender.entry(Verdict.unsupported, reason=str(refusal)))
                continue
            if contender.exclusion:
                verdict, reason = contender.exclusion
                entries.append(contender.entry(verdict, reason=reason))
            else:
                factors[contender] = supported
        if all(contender.role == "baseline" for contender in factors):  # A baseline does not run alone.
            return {}, entries
        is_limited = self.limits_host and self.device and self.device.target == "host"
        if is_limited and Case(**self.given).work(self.computation) > _HOST_WORK_LIMIT:
            reason = (
                f"past the host's work limit of {_HOST_WORK_LIMIT:,} multiply-adds; --target host lifts it"
            )
            return {}, entries + [
                contender.entry(Verdict.unsupported, reason=reason) for contender in factors
            ]
        return factors, entries

    def ranking(self, entries: Sequence[RankingEntry]) -> Ranking:
        computation = self.computation
        given: dict[str, Any] = {"m": 0, "n": 0, "k": 0, **self.given}
        unread = computation.unread(given.get("beta", 1))
        parts = computation.acc.parts  # A complex number has two.
        flops_per_term = 2 * parts**2 if len(computation.factors) == 2 else parts
        return Ranking(
            device=str(self.device or NO_DEVICE),
            signature=self.signature,
            given=stored_problem(self.given),
            flops=flops_per_term * Case(**given).work(computation),
            bytes=sum(size for name, size in operand_bytes(computation, given).items() if name not in unread),
            entries=ranked(entries),
        )


def group_workloads(requests: Iterable[tuple[Contender, BenchRequest]]) -> list[Workload]:
    """Workloads of equal sizes come together, in the order in which those sizes were first requested."""
    workloads: dict[tuple[Any, ...], Workload] = {}
    for contender, request in requests:
        computation = contender.instance.computation
        for problem in request.problems:
            given = _given(contender, problem)
            key = (contender.device, computation, *given.items())
            if key not in workloads:
                signature = str(contender.instance.signature)
                workloads[key] = Workload(contender.device, computation, signature, given, set(SCALARS), {})
            workload = workloads[key]
            workload.free_scalars -= problem.given().keys()
            workload.limits_host &= request.is_from_suite
            requested = workload.contenders.setdefault(contender, set())
            if problem.split_k:
                requested.add(problem.split_k)
    by_sizes: dict[tuple[Any, ...], list[Workload]] = {}
    for workload in workloads.values():
        by_sizes.setdefault(_sizes(workload.given), []).append(workload)
    return [workload for group in by_sizes.values() for workload in group]


def _given(contender: Contender, problem: Problem) -> dict[str, Any]:
    """Scalars are 1 by default, but beta is 0 where the BLAS rule then leaves a plain product."""
    computation, values = contender.instance.computation, problem.given()
    given = {size: values[size] for size in computation.operation.sizes if size in values}
    if values.get("batch", 1) > 1:
        given["batch"] = values["batch"]
    has_blas_rule = bool(computation.unread(beta=0)) and "beta" in contender.parameters
    defaults = {"alpha": 1, "beta": 0 if has_blas_rule else 1}
    read = epilogues.variables(computation.epilogue)
    return given | {name: values.get(name, defaults[name]) for name in SCALARS if name in read}


def _sizes(given: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple((name, value) for name, value in given.items() if name not in SCALARS)
