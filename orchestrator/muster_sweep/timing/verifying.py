"""Checking instances on the very problem on which they are about to be timed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from muster_sweep.batches.check import BatchCheck
from muster_sweep.batches.records import Batch
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.derive import cases_for_problem
from muster_sweep.execution.supervisor import Supervisor
from muster_sweep.timing.contenders import Entrant
from muster_sweep.verdicts import Finding, Verdict

_BATCH_SIZE = 256
#: A plain launch and two replays. Work that escapes a capture runs during it, and so passes the first replay.
_GRAPH_REPEATS = 3


class Attempt(Struct):
    """An entrant at one split_k, and how it fared."""

    entrant: Entrant
    #: The sizes, the scalars and split_k, as it is told them.
    pinned: dict[str, Any]
    verdict: Verdict = Verdict.unsupported
    reason: str = ""
    repro: str = ""
    #: Whether it passed when it was replayed from a graph.
    in_graph: bool = False
    samples: tuple[float, ...] = ()
    method: str = ""
    pace: tuple[float, ...] = ()
    is_final: bool = False


def cases_of(contract: DataContract, pinned: dict[str, Any], free: set[str], level: str) -> list[Case]:
    """A sweep's cases for the problem, all packed as the timed operands are. The first is the problem itself.

    Where the user left a scalar open, the heavy probe takes a sweep's value for it, since a winner
    may be called with any.
    """
    cases = [case for case in cases_for_problem(contract, pinned, level, 0) if case.probe != "heavy"]
    opened = {name: value for name, value in pinned.items() if name not in free}
    cases += [case for case in cases_for_problem(contract, opened, level, 0) if case.probe == "heavy"]
    return list(dict.fromkeys(replace(case, padding="none") for case in cases))


class Verifier:
    def __init__(self, supervisor: Supervisor, level: str, timeout: float | None) -> None:
        self._supervisor, self._level, self._timeout = supervisor, level, timeout
        #: By job, since a later batch may find that an earlier one's instance broke the executor.
        self._entrants: list[Entrant] = []
        #: Those that passed, and then turned out to harm their neighbours.
        self.overturned: dict[Entrant, tuple[Verdict, str]] = {}

    def verify(self, attempts: Sequence[Attempt], free: set[str]) -> None:
        """Give each attempt its verdict. Those that share a data contract and split_k share references."""
        for batch in _batches(attempts):
            cases = cases_of(batch[0].entrant.contract, batch[0].pinned, free, self._level)
            if self._supervisor.spec.device.target == "host":
                self._check(batch, cases)
                continue
            # One case doubles as the check of graph replay. Whoever cannot be captured has it again, plainly.
            plain = next((case for case in cases if case.repeats > 1), cases[0])
            replayed = replace(plain, mode="graph", repeats=max(plain.repeats, _GRAPH_REPEATS))
            passed = self._check(batch, [replayed if case is plain else case for case in cases])
            for job, attempt in enumerate(batch):
                attempt.in_graph = job in passed[str(replayed)]
            if rest := [attempt for attempt in batch if not attempt.in_graph and not attempt.verdict.failed]:
                self._check(rest, list(dict.fromkeys([cases[0], plain])))

    def _check(self, attempts: list[Attempt], cases: list[Case]) -> dict[str, set[int]]:
        """The places of the attempts that passed each case. To pass, one must have run the first case."""
        instances = tuple(attempt.entrant.built for attempt in attempts)
        first = len(self._entrants)
        self._entrants += [attempt.entrant for attempt in attempts]
        numbers = tuple(range(first, len(self._entrants)))
        batch = Batch(numbers, instances, (), self._level, 0, self._timeout, cases=tuple(cases))
        passed: dict[str, set[int]] = defaultdict(set)
        findings: dict[tuple[int, Verdict], Finding] = {}
        refusals: dict[int, str] = {}
        for update in BatchCheck(batch, self._supervisor).updates():
            for text, _, jobs in update.passed:
                passed[text].update(job - first for job in jobs)
            for job, _, blame in update.overturned:
                self.overturned[self._entrants[job]] = blame.verdict, blame.message
            findings |= {(job, finding.verdict): finding for job, finding in update.findings}
            refusals |= {job: detail for job, text, *_, detail in update.others if text == str(cases[0])}
            for job, verdict, reason in update.finished:
                attempt = attempts[job - first]
                if verdict is Verdict.passed and job - first not in passed[str(cases[0])]:
                    verdict, reason = Verdict.unsupported, refusals[job]
                attempt.verdict, attempt.reason = verdict, reason
                if finding := findings.get((job, verdict)):
                    attempt.reason, attempt.repro = finding.message, finding.repro
        return passed


def _batches(attempts: Sequence[Attempt]) -> Iterator[list[Attempt]]:
    groups = defaultdict(list)
    for attempt in attempts:
        groups[attempt.entrant.contract, *attempt.pinned.items()].append(attempt)
    for group in groups.values():
        yield from (group[start : start + _BATCH_SIZE] for start in range(0, len(group), _BATCH_SIZE))
