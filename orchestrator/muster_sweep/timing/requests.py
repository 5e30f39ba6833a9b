"""Which problems each selected instance is to be timed on."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from muster import Instance, MusterError, Problem
from muster.model.groups import explicit_sizes
from muster_sweep.planning.coverage import Coverage


class BenchRequest(Struct, frozen=True):
    instance: Instance
    problems: Sequence[Problem]
    #: Whether the problems are a suite's own, and not from the command line.
    is_from_suite: bool


def requests_for(coverage: Coverage, problems: Sequence[Problem]) -> tuple[list[BenchRequest], list[str]]:
    """The requests, in the order of the tuples, and a note for each tuple that has no sizes to time.

    `problems` are the command line's. If there are any, they replace the tuples' own.
    """
    by_problem_set = defaultdict(list)
    for covered in coverage:
        for _, number in covered.jobs:
            by_problem_set[number].append(covered.instance)
    requests, notes = [], []
    for number, instances in sorted(by_problem_set.items()):
        problem_set = coverage.problem_sets[number]
        _require_all_sizes(problems, instances)
        needs = [instance.computation.operation.sizes for instance in instances]
        timed = {
            sizes: problems or [p for p in problem_set.problems if _has_sizes(p, sizes) and not _is_empty(p)]
            for sizes in set(needs)
        }
        requests += [
            BenchRequest(i, timed[s], not problems) for i, s in zip(instances, needs, strict=True) if timed[s]
        ]
        if not all(timed.values()):
            notes.append(f"{problem_set.name} has no sizes to time")
    return requests, notes


def _has_sizes(problem: Problem, sizes: Sequence[str]) -> bool:
    implied = {"m"} if explicit_sizes(problem.group_sizes or "") else set()
    return problem.given().keys() | implied >= set(sizes)


def _is_empty(problem: Problem) -> bool:
    return 0 in (problem.m, problem.n, problem.k)


def _require_all_sizes(problems: Sequence[Problem], instances: Sequence[Instance]) -> None:
    """Refuse a problem that lacks a size for every one of the instances' operations."""
    needs = sorted({instance.computation.operation.sizes for instance in instances}, key=len)
    for problem in problems:
        if _is_empty(problem):
            raise MusterError(f"{problem} is empty, so there is nothing to time")
        if not any(_has_sizes(problem, sizes) for sizes in needs):
            missing = " and ".join(size for size in needs[0] if size not in problem.given())
            raise MusterError(f"only whole problems can be timed, and {problem} lacks {missing}")
