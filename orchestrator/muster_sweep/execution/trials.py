"""Running cases through a supervisor, so that a death becomes the outcome of one task."""

from collections.abc import Iterator, Sequence

from muster import Signature
from muster_sweep.cases.case import Case
from muster_sweep.checks.checker import Flags
from muster_sweep.execution.outcomes import PASSED, Explanation, Outcome, Round
from muster_sweep.execution.supervisor import Death, Supervisor

#: Without --timeout a launch gets this long, and more for its multiply-adds at a very slow kernel's rate.
DEFAULT_SECONDS = 10.0
_SLOWEST_RATE = {"host": 2e7, "device": 1e10}

Task = tuple[Case, int]


class Trials:
    """Requests about the instances that a supervisor has loaded."""

    def __init__(self, supervisor: Supervisor, signature: Signature, timeout: float | None) -> None:
        self._supervisor, self._signature, self._timeout = supervisor, signature, timeout
        self.is_host = supervisor.site.device.target == "host"

    def seconds(self, case: Case) -> float:
        rate = _SLOWEST_RATE["host" if self.is_host else "device"]
        return self._timeout or round(DEFAULT_SECONDS + case.work(self._signature) / rate)

    def run(self, tasks: Sequence[Task]) -> dict[int, Outcome]:
        """The outcomes that are not passes, by task. If an executor died, its one outcome is all there is."""
        try:
            outcomes: dict[int, Outcome] = self._supervisor.request(
                "run",
                list(_rounds(tasks)),
                seconds=lambda task: self.seconds(tasks[min(task, len(tasks) - 1)][0]),
            )
            return outcomes
        except Death as death:
            likeliest, *others = death.suspects
            for other in others:
                if (outcome := self.one(*tasks[other])).is_fatal:
                    return {other: outcome}
            return {likeliest: Outcome(death.verdict, str(death), is_fatal=True)}

    def one(self, case: Case, member: int) -> Outcome:
        return self.run([(case, member)]).get(0, PASSED)

    def explain(self, case: Case, member: int, flags: Flags, seek_cause: bool) -> Explanation | None:
        try:
            explanation: Explanation | None = self._supervisor.request(
                "explain", member, case, flags, seek_cause, seconds=lambda _: self.seconds(case)
            )
            return explanation
        except Death as death:
            return Explanation(death.verdict, f"it failed a check, and then on a rerun: {death}")

    def supports(self, case: Case, member: int) -> bool:
        try:
            return bool(
                self._supervisor.request("supports", member, case, seconds=lambda _: self.seconds(case))
            )
        except Death:
            return True  # Running the case will report it.


def _rounds(tasks: Sequence[Task]) -> Iterator[Round]:
    current = tasks[0][0]
    members: list[int] = []
    for case, member in tasks:
        if case is not current:
            yield current, tuple(members)
            current, members = case, []
        members.append(member)
    yield current, tuple(members)
