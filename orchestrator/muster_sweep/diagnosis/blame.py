"""Finding the author of a failure that does not recur in a new executor, by replaying the old one."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from muster import Instance
from muster_sweep.cases.case import Case
from muster_sweep.execution.client import Client, History
from muster_sweep.execution.outcomes import Trial
from muster_sweep.execution.supervisor import Death

#: A neighbour is blamed only if the failure comes in every further try with it, and in none without.
_TRIES_WITH, _TRIES_WITHOUT = 3, 8

#: An instance's pack and name.
Name = tuple[str, str]


def name_of(instance: Instance) -> Name:
    return instance.pack, instance.name


class Author(Struct, frozen=True):
    """An instance that breaks the process that it runs in."""

    client: Client
    member: int
    case: Case
    message: str


class Replay:
    """Runs some instances' part of an executor's history, each time in a new executor."""

    def __init__(self, history: History) -> None:
        self._history = history
        self.names = list(dict.fromkeys(name for _, _, name in self._trials()))

    def _trials(self) -> Iterator[tuple[Client, Trial, Name]]:
        for chunk in self._history:
            names = list(map(name_of, chunk.client.instances))
            yield from ((chunk.client, trial, names[trial[1]]) for trial in chunk.trials)

    def first_case(self, name: Name) -> Case:
        return next(trial[0] for _, trial, other in self._trials() if other == name)

    def fails(self, names: Sequence[Name], victim: Name | None = None) -> bool:
        """Whether the executor dies or, in the last request, the victim fails."""
        self._history[0].client.supervisor.replace_executor()
        for chunk in self._history:
            own = list(map(name_of, chunk.client.instances))
            members = {member for member, name in enumerate(own) if name in names}
            if trials := [trial for trial in chunk.trials if trial[1] in members]:
                try:
                    outcomes = chunk.client.attempt(trials)
                except Death:
                    return True
                failing = {own[trials[trial][1]] for trial, o in outcomes.items() if o.verdict.failed}
                if chunk is self._history[-1] and victim in failing:
                    return True
        return False

    def killer(self) -> Author | None:
        """An instance under which an executor dies even if it runs nothing else."""
        if not (name := _bisect(self.names, self.fails)):
            return None
        own = [(client, trial) for client, trial, other in self._trials() if other == name]
        client, (case, member) = own[-1]
        if not client.survives_without_kernels(trial[0] for other, trial in own if other is client):
            return None
        for client, (case, member) in own:
            if (outcome := client.one(case, member)).is_fatal:
                return Author(client, member, case, outcome.detail)
        return Author(client, member, case, "its process dies after its cases have run")

    def spoiler(self, victim: Name, symptom: str) -> Author | None:
        """A neighbour after which the victim fails every time, though it never does alone."""
        others = [name for name in self.names if name != victim]
        if not (name := _bisect(others, lambda names: self.fails([*names, victim], victim))):
            return None
        if not all(self.fails([name, victim], victim) for _ in range(_TRIES_WITH)):
            return None
        if any(self.fails([victim], victim) for _ in range(_TRIES_WITHOUT)):
            return None
        client, (case, member) = next((t, trial) for t, trial, other in self._trials() if other == name)
        message = f"it leaves its process so that {victim[1]}, which passes alone, fails after it: {symptom}"
        return Author(client, member, case, message)


def _bisect(names: Sequence[Name], fails: Callable[[Sequence[Name]], bool]) -> Name | None:
    """The one of some instances that is enough for a failure, if there is one."""
    if not names or not fails(names):
        return None
    while len(names) > 1:
        halves = names[: len(names) // 2], names[len(names) // 2 :]
        if not (names := next(filter(fails, halves), ())):
            return None
    return names[0]
