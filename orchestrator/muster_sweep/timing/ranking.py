"""Ranking the contenders of a workload: check them, screen them, search split_k, and time the finalists."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from muster.launch.fingerprints import Fingerprints
from muster_sweep.batches.check import CRASH_LIMIT
from muster_sweep.cases.case import Case
from muster_sweep.execution.client import timeout_for
from muster_sweep.execution.health import require_health
from muster_sweep.execution.isolation import compatible_groups
from muster_sweep.execution.outcomes import Outcome
from muster_sweep.execution.supervisor import Death, Supervisor
from muster_sweep.planning.settings import Settings
from muster_sweep.timing import timer
from muster_sweep.timing.contenders import CHANGED, Contender
from muster_sweep.timing.noise import is_in_doubt
from muster_sweep.timing.results import RankingEntry
from muster_sweep.timing.verifying import Configuration, Verifier, blaming_the_device
from muster_sweep.timing.workloads import SplitFactors, Workload
from muster_sweep.verdicts import Verdict

#: The screening's fastest few get the final rounds, if they take at most `_MARGIN` times the best time.
_FINALISTS = 6
_MARGIN = 1.25
_MOST_TIMED_AT_ONCE = 256
#: Final rounds that are too noisy to rank are repeated, up to this many times in all.
_MOST_REPEATS = 3


class Ranker:
    """Checks and times workloads on one device."""

    def __init__(
        self, supervisor: Supervisor, settings: Settings, drops_slow: bool, fingerprints: Fingerprints
    ) -> None:
        self._supervisor, self._timeout = supervisor, settings.timeout
        self._drops_slow, self._fingerprints = drops_slow, fingerprints
        self._verifier = Verifier(supervisor, settings.level, settings.timeout)

    def run(self, workload: Workload, factors: SplitFactors) -> list[RankingEntry]:
        """Raises ExecutorError, as when a failure is the device's and not an instance's."""
        with blaming_the_device(self._supervisor.spec.device):
            configurations = self._search(workload, factors)
            self._time_finalists(_finalists(configurations, self._drops_slow))
            invalid = self._exclude_invalid(list(factors))
            configurations = [each for each in configurations if each.contender not in invalid]
            if any(configuration.verdict.failed for configuration in configurations):
                require_health(self._supervisor)
        for configuration in configurations:
            _exclude_if_costly(configuration, workload)
        entries = [contender.entry(verdict, reason=why) for contender, (verdict, why) in invalid.items()]
        return entries + [configuration.entry() for configuration in configurations]

    def _search(self, workload: Workload, factors: SplitFactors) -> list[Configuration]:
        """Check and screen each contender at its factors of split_k, from the least.

        A contender stops at its first failure. Unless the user named the factors, it also stops at one
        that fills the device and is no faster than a smaller one.
        """
        configurations: list[Configuration] = []
        best_times: dict[Contender, float] = {}
        untried = {contender: list(each) for contender, each in factors.items()}
        while untried:
            split_k = min(each[0] for each in untried.values())
            step = [
                Configuration(contender, contender.values_for(workload.given, each.pop(0)))
                for contender, each in untried.items()
                if each[0] == split_k
            ]
            self._verifier.verify(step, workload.free_scalars)
            passed = [configuration for configuration in step if configuration.verdict is Verdict.passed]
            self._time(passed, timer.screen, min(best_times.values(), default=math.inf))
            for configuration in step:
                contender = configuration.contender
                is_faster = contender not in best_times or configuration.fastest < best_times[contender]
                if configuration.samples and is_faster:
                    best_times[contender] = configuration.fastest
                is_requested = bool(workload.contenders[contender])
                may_gain = is_faster or is_requested or not contender.fills_device(workload.given, split_k)
                if configuration.verdict.failed or not may_gain or not untried[contender]:
                    del untried[contender]
            configurations += step
        return configurations

    def _time_finalists(self, finalists: Sequence[Configuration]) -> None:
        for _ in range(_MOST_REPEATS):
            self._time([finalist for finalist in finalists if finalist.samples], timer.final_rounds)
            if not _is_noisy(finalists):
                break
        for finalist in finalists:
            finalist.is_final = bool(finalist.samples)

    def _exclude_invalid(self, contenders: Sequence[Contender]) -> dict[Contender, tuple[Verdict, str]]:
        """Exclude the contenders that turned out to harm others in their executor, or whose files changed."""
        invalid, self._verifier.overturned = self._verifier.overturned, {}
        changed = set(self._fingerprints.changed({file for each in contenders for file in each.files}))
        invalid |= {contender: CHANGED for contender in contenders if changed.intersection(contender.files)}
        for contender, cause in invalid.items():
            contender.exclusion = cause
            self._supervisor.replace_executor()
        return invalid

    def _time(
        self, configurations: Sequence[Configuration], function: Callable[..., Any], *arguments: Any
    ) -> None:
        """Give each configuration its samples. If one kills the executor, the rest start again without it."""
        for group in _timed_together(configurations):
            while group:
                try:
                    results = self._request(group, function, arguments)
                except Death as death:
                    _record(group.pop(death.suspects[0]), Outcome(death.verdict, str(death)))
                    continue
                for configuration, result in zip(group, results, strict=True):
                    _record(configuration, result)
                break

    def _request(
        self, group: list[Configuration], function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> Any:
        instances = [configuration.contender.built for configuration in group]
        trials = [timer.TimedTrial(each.values, each.in_graph, each.fastest) for each in group]
        case, device = Case(**group[0].values), self._supervisor.spec.device
        limit = max(timeout_for(case, instance, device, self._timeout) for instance in instances)
        self._supervisor.load(instances)
        return self._supervisor.request("call", function, trials, *arguments, seconds=lambda _: limit)


def _timed_together(configurations: Sequence[Configuration]) -> Iterator[list[Configuration]]:
    """Groups that can share an executor."""
    built = [configuration.contender.built for configuration in configurations]
    for indices in compatible_groups(built, is_watched=False):
        for start in range(0, len(indices), _MOST_TIMED_AT_ONCE):
            yield [configurations[index] for index in indices[start : start + _MOST_TIMED_AT_ONCE]]


def _finalists(configurations: Sequence[Configuration], drops_slow: bool) -> list[Configuration]:
    """The fastest candidates, and each baseline at its best split_k. With --no-drop, each candidate too.

    The screening takes few samples, so each configuration is judged by its fastest.
    """
    timed = sorted((each for each in configurations if each.samples), key=lambda each: each.fastest)
    candidates = [each for each in timed if each.contender.role == "candidate"]
    close = [each for each in candidates if each.fastest <= _MARGIN * candidates[0].fastest]
    kept = set(close[:_FINALISTS])
    best_of = {each.contender: each for each in reversed(timed)}
    kept.update(best for best in best_of.values() if not drops_slow or best.contender.role != "candidate")
    return [configuration for configuration in timed if configuration in kept]


def _is_noisy(finalists: Sequence[Configuration]) -> bool:
    timed = (each.samples for each in finalists if each.samples and each.contender.role != "baseline")
    samples = sorted(timed, key=statistics.median)
    return any(is_in_doubt(samples[0], other) for other in samples[1:])


def _record(configuration: Configuration, result: timer.Timing | Outcome) -> None:
    if isinstance(result, Outcome):
        configuration.verdict, configuration.samples, configuration.method = result.verdict, (), ""
        configuration.reason = f"it passed its check, but as it was timed: {result.detail}"
    else:
        configuration.samples, configuration.pace = _rounded(result.samples), _rounded(result.pace)
        configuration.method = result.method


def _rounded(seconds: Sequence[float]) -> tuple[float, ...]:
    return tuple(float(f"{value:.5g}") for value in seconds)


def _exclude_if_costly(configuration: Configuration, workload: Workload) -> None:
    """As in a sweep, an instance stops at its first hang, or once it has crashed many executors."""
    contender, verdict = configuration.contender, configuration.verdict
    if verdict in (Verdict.crashed, Verdict.out_of_bounds):
        contender.crashes += 1
    if verdict is Verdict.load_error:
        contender.exclusion = verdict, configuration.reason
    elif verdict is Verdict.hung or (verdict.failed and contender.crashes >= CRASH_LIMIT):
        sizes = " ".join(f"{name}={value}" for name, value in workload.given.items())
        contender.exclusion = verdict, f"not run: it was stopped at {sizes}"
