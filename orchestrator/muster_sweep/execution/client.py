"""Running cases through a supervisor, so that a death becomes the outcome of one trial."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from muster import Device, Instance
from muster_sweep.cases.case import Case
from muster_sweep.cases.edges import ASSUMED_TILE
from muster_sweep.execution.outcomes import PASSED, Outcome, Trial
from muster_sweep.execution.supervisor import START_UP_SECONDS, Death, ExecutorError, Supervisor

#: Without --timeout a launch gets this long, and more for its multiply-adds at a very slow kernel's rate.
DEFAULT_SECONDS = 10.0
#: A function may compile and tune a kernel for any new problem.
_FUNCTION_SECONDS = 300.0
_SLOWEST_RATE = {"host": 2e7, "device": 1e10}
#: A thin problem may cost as much as the whole tiles that cover it, though at a better rate.
_SLOWEST_TILE_RATE = {"host": 5e8, "device": 1e11}
#: One thread may take a sum's terms in turn, and wait for memory at each, on a GPU that others use too.
_SLOWEST_TERM = {"host": 0.0, "device": 1e-5}
#: How much of an executor's past is kept, to be replayed when a failure may be a neighbour's doing.
_MOST_CHUNKS, _MOST_TRIALS = 256, 100_000
#: A repeat may be a new executor's first call, and need a repeat. One that declines stays a first call.
_REPEATS = 2

T = TypeVar("T")


def timeout_for(case: Case, instance: Instance, device: Device, timeout: float | None) -> float:
    """The seconds that one launch may take, given the user's timeout if there is one."""
    kind, computation = "host" if device.target == "host" else "device", instance.computation
    tile = dict(zip("mnk", instance.tile or ASSUMED_TILE, strict=True))
    whole_tiles = {
        size: -(-case.size(size) // tile[size]) * tile[size] for size in computation.operation.sizes
    }
    seconds = case.work(computation) / _SLOWEST_RATE[kind]
    seconds += replace(case, **whole_tiles).work(computation) / _SLOWEST_TILE_RATE[kind]
    seconds += case.size(computation.operation.summed) * _SLOWEST_TERM[kind]
    return timeout or round((_FUNCTION_SECONDS if instance.functions else DEFAULT_SECONDS) + seconds)


class Client:
    """Requests about some instances that can share an executor. Their jobs are in the same order."""

    def __init__(
        self,
        supervisor: Supervisor,
        instances: Sequence[Instance],
        jobs: Sequence[int],
        timeout: float | None,
    ) -> None:
        self.supervisor, self.instances, self.jobs, self._timeout = supervisor, instances, jobs, timeout
        self.device = supervisor.spec.device
        self.is_host = self.device.target == "host"

    @property
    def history(self) -> "History":
        """What the executor of the last `run` had run by the end of it."""
        return self.supervisor.last_history

    def seconds(self, case: Case, member: int) -> float:
        return timeout_for(case, self.instances[member], self.device, self._timeout)

    def _request(self, name: str, *arguments: Any, seconds: Callable[[int], float]) -> Any:
        self.supervisor.load(self.instances)
        return self.supervisor.request(name, *arguments, seconds=seconds)

    def attempt(self, trials: Sequence[Trial]) -> dict[int, Outcome]:
        """The outcomes that are not passes, by index. Raises Death."""
        try:
            outcomes: dict[int, Outcome] = self._request(
                "run", trials, seconds=lambda trial: self.seconds(*trials[trial % len(trials)])
            )
            return outcomes
        finally:
            kept = self.supervisor.history
            kept.append(Chunk(self, trials[: self.supervisor.last_trial + 1]))
            while len(kept) > _MOST_CHUNKS or sum(len(chunk.trials) for chunk in kept) > _MOST_TRIALS:
                del kept[0]
            self.supervisor.last_history = tuple(kept)

    def run(self, trials: Sequence[Trial], repeats: int = _REPEATS) -> dict[int, Outcome]:
        """The outcomes that are not passes, by index. If an executor died, its one outcome is all there is.

        Raises Death if it died while no kernel was running.
        """
        try:
            outcomes = self.attempt(trials)
            doubtful = sorted(self.supervisor.slow_starts)  # A first call may be slow, but only once.
        except Death as death:
            if not death.suspects:
                raise
            likeliest, *doubtful = death.suspects
            outcomes = {likeliest: Outcome(death.verdict, str(death), is_fatal=True)}
        history = self.history
        for index in doubtful if repeats else ():
            if (outcome := self.one(*trials[index], repeats - 1)).is_fatal:
                return {index: outcome}
        self.supervisor.last_history = history
        return outcomes

    def one(self, case: Case, member: int, repeats: int = _REPEATS) -> Outcome:
        try:
            return self.run([(case, member)], repeats).get(0, PASSED)
        except Death as death:
            return Outcome(death.verdict, str(death), is_fatal=True)

    def survives_without_kernels(self, cases: Iterable[Case]) -> bool:
        """Whether a new executor can set these cases up, which shows that a death is not Muster's own."""
        self.supervisor.replace_executor()
        try:
            self._request("set_up", list(cases), seconds=lambda _: START_UP_SECONDS)
        except (Death, ExecutorError):
            return False
        return True

    def call(self, function: Callable[..., T], case: Case, member: int, *arguments: Any) -> T:
        """Call a function with the executor's Runner and a trial, under its timeout. Raises Death."""
        seconds = self.seconds(case, member)
        result: T = self._request("call", function, case, member, *arguments, seconds=lambda _: seconds)
        return result

    def supports(self, case: Case, member: int) -> bool:
        try:
            return bool(self._request("supports", member, case, seconds=lambda _: self.seconds(case, member)))
        except Death:
            return True  # Running the case will report it.


class Chunk(Struct, frozen=True):
    """Trials that an executor ran in one request."""

    client: Client
    trials: Sequence[Trial]


History = tuple[Chunk, ...]
