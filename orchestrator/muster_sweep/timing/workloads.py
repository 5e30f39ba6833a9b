"""Grouping a bench run's instances into workloads, each of which becomes one ranking."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from muster import Device, Problem, Unsupported
from muster.model.computation import Computation
from muster.model.groups import explicit_sizes
from muster.model.signature import SCALARS
from muster_sweep.cases.case import Case
from muster_sweep.cases.grouping import sizes_in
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
        if is_limited and _case(self.given).work(self.computation) > _HOST_WORK_LIMIT:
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
        case = _case(given)
        work = case.work(computation)
        moved = operand_bytes(computation, {**given, "batch": case.batch})
        if computation.groups:  # Only real rows count, and only the bs that some row takes.
            sizes = sizes_in(computation.groups, case)
            work = sum(sizes) * case.size(computation.factors[1].axes[-1]) * case.k
            moved = _moved_by_groups(computation, moved, case, sizes)
        return Ranking(
            device=str(self.device or NO_DEVICE),
            signature=self.signature,
            given=stored_problem(self.given),
            flops=flops_per_term * work,
            bytes=sum(size for name, size in moved.items() if name not in unread),
            entries=ranked(entries),
        )


def _case(given: Mapping[str, Any]) -> Case:
    return Case(**{"batch" if name == "groups" else name: value for name, value in given.items()})


def _moved_by_groups(
    computation: Computation, whole: Mapping[str, int], case: Case, sizes: Sequence[int]
) -> dict[str, int]:
    assert computation.groups
    rows = case.m * (computation.groups.top_k if computation.shares_rows else case.batch)
    moved = {}
    for tensor in (tensor for tensor in computation.tensors if tensor not in computation.tables):
        has_rows = "m" in computation.indices(tensor) and tensor.axes[0] != "1"
        used, total = (sum(sizes), rows) if has_rows else (sum(map(bool, sizes)), len(sizes))
        moved[tensor.name] = (
            whole[tensor.name] * used // max(total, 1)
            if has_rows or tensor.has_batches
            else whole[tensor.name]
        )
    return moved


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
    if computation.groups:
        sizes = explicit_sizes(text := values.get("group_sizes", "even"))
        given |= {
            "groups": values.get("groups") or len(sizes) or values.pop("batch", None),
            "group_sizes": text,
        }
        given = {name: value for name, value in given.items() if value is not None}
        if sizes:
            given.setdefault("m", computation.groups.least_m(sizes))
    elif values.get("groups", 1) > 1:
        given["groups"] = values["groups"]
    if values.get("batch", 1) > 1:
        given["batch"] = values["batch"]
    has_blas_rule = bool(computation.unread(beta=0)) and "beta" in contender.parameters
    defaults = {"alpha": 1, "beta": 0 if has_blas_rule else 1}
    read = computation.variables
    return given | {name: values.get(name, defaults[name]) for name in SCALARS if name in read}


def _sizes(given: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple((name, value) for name, value in given.items() if name not in SCALARS)
