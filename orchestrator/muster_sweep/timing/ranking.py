"""Ranking one signature's instances on one problem: verify, screen, search split_k, and race the best."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from muster import Unsupported
from muster.launch.fingerprints import Fingerprints
from muster_sweep.batches.check import CRASH_LIMIT
from muster_sweep.cases.case import Case
from muster_sweep.execution.client import Client
from muster_sweep.execution.health import Unhealthy, require_health
from muster_sweep.execution.isolation import compatible_groups
from muster_sweep.execution.outcomes import Outcome
from muster_sweep.execution.supervisor import Death, ExecutorError, Supervisor
from muster_sweep.timing import timer
from muster_sweep.timing.contenders import CHANGED, Contest, Entrant
from muster_sweep.timing.noise import is_in_doubt
from muster_sweep.timing.operands import operand_bytes
from muster_sweep.timing.results import Entry, Ranking, ranked, stored_problem
from muster_sweep.timing.verifying import Attempt, Verifier
from muster_sweep.verdicts import Verdict

#: The screening's best go on to the race, if their time is within this factor of the leader's.
FINALISTS = 6
_MARGIN = 1.25
_LANES_AT_ONCE = 256
#: A race that is too noisy to rank is run again, up to this many times in all.
_RACES = 3


class Settings(Struct, frozen=True, kw_only=True):
    level: str = "default"
    timeout: float | None = None
    #: Whether every instance goes on to the race.
    keeps_losers: bool = False


def finalists(attempts: Sequence[Attempt], keeps_losers: bool) -> list[Attempt]:
    """The baselines, and the best of the rest. Samples are few, so each is judged by its fastest."""
    timed = sorted((attempt for attempt in attempts if attempt.samples), key=lambda a: min(a.samples))
    rivals = [attempt for attempt in timed if attempt.entrant.role == "candidate"]
    firsts = {id(attempt) for attempt in {a.entrant: a for a in reversed(timed)}.values()}
    close = [attempt for attempt in rivals if min(attempt.samples) <= _MARGIN * min(rivals[0].samples)]
    kept = {id(attempt) for attempt in close[:FINALISTS]}
    return [
        attempt
        for attempt in timed
        if id(attempt) in kept
        or (id(attempt) in firsts and (keeps_losers or attempt.entrant.role != "candidate"))
    ]


def _is_noisy(racing: Sequence[Attempt]) -> bool:
    timed = (a.samples for a in racing if a.samples and a.entrant.role != "baseline")
    samples = sorted(timed, key=statistics.median)
    return any(is_in_doubt(samples[0], rival) for rival in samples[1:])


def unranked(contest: Contest) -> tuple[dict[Entrant, list[int]], list[Entry]]:
    """The factors of split_k for those that can take part, and an entry for each of the others."""
    factors, entries = {}, []
    for entrant, asked in contest.entrants.items():
        try:
            able = entrant.factors(contest.given, list(asked)) if entrant.device else []
            if entrant.retired:
                entries.append(entrant.entry(entrant.retired[0], reason=entrant.retired[1]))
            else:
                factors[entrant] = able
        except Unsupported as reason:
            entries.append(entrant.entry(Verdict.unsupported, reason=str(reason)))
    return factors, entries


def ranking_of(contest: Contest, entries: Sequence[Entry]) -> Ranking:
    computation = contest.signature.computation
    given: dict[str, Any] = {"m": 0, "n": 0, "k": 0, **contest.given}
    sizes = operand_bytes(computation, given)
    for name in computation.unread(given.get("beta", 1)):
        del sizes[name]
    each = 2 * computation.acc.parts**2 if len(computation.factors) == 2 else computation.acc.parts
    return Ranking(
        device=str(contest.device or "no device"),
        signature=str(contest.signature),
        given=stored_problem(contest.given),
        flops=each * Case(**given).work(computation),
        bytes=sum(sizes.values()),
        entries=ranked(entries),
    )


class Referee:
    """Runs contests on one device."""

    def __init__(self, supervisor: Supervisor, settings: Settings, fingerprints: Fingerprints) -> None:
        self._supervisor, self._settings, self._fingerprints = supervisor, settings, fingerprints
        self._verifier = Verifier(supervisor, settings.level, settings.timeout)

    def run(self, contest: Contest, factors: dict[Entrant, list[int]]) -> list[Entry]:
        """Raises ExecutorError, as when a failure is the device's and not an instance's."""
        try:
            return self._run(contest, factors)
        except Unhealthy as cause:
            raise ExecutorError(
                f"{contest.device} failed its health check, so no kernel is blamed: {cause}"
            ) from None

    def _run(self, contest: Contest, factors: dict[Entrant, list[int]]) -> list[Entry]:
        entrants = list(factors)
        attempts = self._search(contest, factors)
        racing = finalists(attempts, self._settings.keeps_losers)
        for _ in range(_RACES):
            self._time([attempt for attempt in racing if attempt.samples], timer.race)
            if not _is_noisy(racing):
                break
        for attempt in racing:
            attempt.is_final = bool(attempt.samples)
        struck = self._strike(entrants)
        attempts = [attempt for attempt in attempts if attempt.entrant not in struck]
        if any(attempt.verdict.failed for attempt in attempts):
            require_health(self._supervisor)
        for attempt in attempts:
            _retire_if_costly(attempt, contest)
        return [entrant.entry(verdict, reason=reason) for entrant, (verdict, reason) in struck.items()] + [
            attempt.entrant.entry(
                attempt.verdict,
                split_k=attempt.pinned["split_k"],
                **{
                    key: getattr(attempt, key)
                    for key in ("reason", "repro", "samples", "method", "pace", "is_final")
                },
            )
            for attempt in attempts
        ]

    def _strike(self, entrants: Sequence[Entrant]) -> dict[Entrant, tuple[Verdict, str]]:
        """Retire those whose results do not hold after all."""
        struck, self._verifier.overturned = self._verifier.overturned, {}
        changed = set(self._fingerprints.changed({file for entrant in entrants for file in entrant.files}))
        struck |= {entrant: CHANGED for entrant in entrants if changed.intersection(entrant.files)}
        for entrant, cause in struck.items():
            entrant.retired = cause
            self._supervisor.replace_executor()
        return struck

    def _search(self, contest: Contest, factors: dict[Entrant, list[int]]) -> list[Attempt]:
        """Each entrant climbs its factors until it fails, or the device is full and a step does not help."""
        attempts: list[Attempt] = []
        bests: dict[Entrant, float] = {}
        while factors:
            least = min(ladder[0] for ladder in factors.values())
            wave = [
                Attempt(entrant, entrant.pinned(contest.given, ladder.pop(0)))
                for entrant, ladder in factors.items()
                if ladder[0] == least
            ]
            self._verifier.verify(wave, contest.free)
            passed = [attempt for attempt in wave if attempt.verdict is Verdict.passed]
            self._time(passed, timer.screen, min(bests.values(), default=math.inf))
            for attempt in wave:
                entrant, seconds = attempt.entrant, min(attempt.samples, default=math.inf)
                has_helped = entrant not in bests or seconds < bests[entrant]
                if attempt.samples and has_helped:
                    bests[entrant] = seconds
                is_futile = not (has_helped or contest.entrants[entrant]) and entrant.fills_device(
                    contest.given, least
                )
                if attempt.verdict.failed or is_futile or not factors[entrant]:
                    del factors[entrant]
            attempts += wave
        return attempts

    def _time(self, attempts: Sequence[Attempt], function: Callable[..., Any], *arguments: Any) -> None:
        """Give each attempt its samples. If one kills the executor, the rest start again without it."""
        groups = compatible_groups([attempt.entrant.built for attempt in attempts])
        for indices in (g[i : i + _LANES_AT_ONCE] for g in groups for i in range(0, len(g), _LANES_AT_ONCE)):
            left = [attempts[index] for index in indices]
            while left:
                try:
                    results = self._request(left, function, arguments)
                except Death as death:
                    _record(left.pop(death.suspects[0]), Outcome(death.verdict, str(death)))
                    continue
                for attempt, result in zip(left, results, strict=True):
                    _record(attempt, result)
                break

    def _request(
        self, attempts: list[Attempt], function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> Any:
        instances = [attempt.entrant.built for attempt in attempts]
        lanes = [
            timer.Lane(member, a.pinned, a.in_graph, min(a.samples, default=math.inf))
            for member, a in enumerate(attempts)
        ]
        client = Client(self._supervisor, instances[0].computation, self._settings.timeout)
        limit = client.seconds(Case(**attempts[0].pinned))
        self._supervisor.load(instances)
        return self._supervisor.request("call", function, lanes, *arguments, seconds=lambda _: limit)


def _record(attempt: Attempt, result: timer.Timing | Outcome) -> None:
    if isinstance(result, Outcome):
        attempt.verdict, attempt.samples, attempt.method = result.verdict, (), ""
        attempt.reason = f"it passed its check, but as it was timed: {result.detail}"
    else:
        attempt.samples, attempt.pace = _rounded(result.samples), _rounded(result.pace)
        attempt.method = result.method


def _rounded(seconds: Sequence[float]) -> tuple[float, ...]:
    return tuple(float(f"{value:.5g}") for value in seconds)


def _retire_if_costly(attempt: Attempt, contest: Contest) -> None:
    """As in a sweep, an instance stops at its first hang, or once it has cost many executors."""
    entrant, verdict = attempt.entrant, attempt.verdict
    entrant.deaths += verdict in (Verdict.crashed, Verdict.out_of_bounds)
    if verdict is Verdict.load_error:
        entrant.retired = verdict, attempt.reason
    elif verdict is Verdict.hung or (verdict.failed and entrant.deaths >= CRASH_LIMIT):
        sizes = " ".join(f"{name}={value}" for name, value in contest.given.items())
        entrant.retired = verdict, f"not run: it was stopped at {sizes}"
