"""Explaining a failure in hostile surroundings: which of them it needs, how often it comes, and why."""

from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from muster_sweep.cases.case import Case
from muster_sweep.cases.races import surroundings_of
from muster_sweep.checks.surroundings import LATE
from muster_sweep.diagnosis.conclusion import Conclusion
from muster_sweep.execution.client import Client
from muster_sweep.execution.outcomes import Outcome, outcome_of
from muster_sweep.execution.runner import CASE_ERRORS, Runner, outcome_of_error
from muster_sweep.execution.supervisor import Death
from muster_sweep.verdicts import Verdict

#: A rate is of this many launches, or of the second number if none of the first fails.
_LAUNCHES, _MORE_LAUNCHES = 40, 800
_FEW_LAUNCHES = 3
#: The multiply-adds of one rate's launches.
_MOST_WORK = 10**12
#: A rate above this share of another is taken to be as high.
_NEARLY = 0.5
#: These are tried on a failure in quiet. Of two that show it equally often, the first says more.
_TRIED = ("late", "released", "stale", "scheduler", "memory")
#: A repro asks for enough launches to expect this many failures.
_EXPECTED_FAILURES = 20
_MOST_REPEATS = 20_000

#: For each of the surroundings, its name in a finding and what a failure in it points to.
_WORDS = {
    "stale": (
        "after shared memory was poisoned",
        "It reads shared memory before that is written. Look for a part that is never filled, or for a "
        "missing barrier or wait.",
    ),
    "scheduler": (
        "beside a scheduler neighbour",
        "Its warps or blocks rely on keeping in step. Look for a missing barrier, or for an order among "
        "blocks that nothing enforces.",
    ),
    "memory": (
        "beside a memory neighbour",
        "It relies on memory being fast. Look for a missing fence between blocks, or for a wait for too few "
        "asynchronous copies.",
    ),
    "far": (
        "with its inputs in far memory",
        "It uses data that have not yet arrived. Look for a wait for too few asynchronous copies.",
    ),
    "late": (
        "with inputs that arrive late on a non-blocking stream",
        "It does work on the wrong stream. Every launch, copy and memset must go to the stream that it is "
        "given, or to one that waits for that stream and is joined to it again.",
    ),
    "released": (
        "after a kernel that releases its dependents early",
        "It is a dependent launch that touches its buffers before it waits for the kernel before it.",
    ),
}
#: Each of these includes the milder one, which then explains a failure better if it is enough.
_MILDER = dict.fromkeys(("scheduler", "memory", "far"), "stale") | {"released": "late"}
_ONLY_VARIES = "If the order of its sums is meant to vary, declare `deterministic: false`."


class Rate(Struct, frozen=True):
    failures: int
    launches: int
    #: What the worst of them did.
    outcome: Outcome | None = None

    @property
    def share(self) -> float:
        return self.failures / self.launches

    def __str__(self) -> str:
        return f"{self.failures} of {self.launches}"


def count_failures(runner: Runner, case: Case, member: int) -> Rate:
    """This runs in an executor."""
    runner.page.begin_trial(0)
    lane = runner.lane()
    try:
        testbed = lane.prepare(runner.contract, case)
        workspace = runner.launch(lane, testbed, member, 0, slot_step=1)
    except CASE_ERRORS as error:
        outcome = outcome_of_error(error)
        return Rate(outcome.verdict.failed, 1, outcome)
    finally:
        flagged = lane.checker.collect(case.repeats)
        runner.settle()
    # A result that is wrong also differs from the first launch's, which says less.
    outcomes = [
        outcome_of(testbed, workspace, replace(flags, differs=None) if flags.count else flags)
        for flags in flagged.values()
    ]
    failed = [outcome for outcome in outcomes if outcome.verdict.failed]
    # If the first launch is the one that went wrong, all the right ones differ from it.
    bad = [outcome for outcome in failed if outcome.verdict is not Verdict.nondeterministic] or failed
    return Rate(len(bad), case.repeats, bad[0] if bad else None)


def _rate(client: Client, member: int, case: Case, surroundings: str, launches: int = _LAUNCHES) -> Rate:
    affordable = max(_MOST_WORK // case.work(client.instances[member].computation), _FEW_LAUNCHES)
    try:
        own = replace(case, surroundings=surroundings, repeats=min(launches, affordable), mode="plain")
        return client.call(count_failures, own, member)
    except Death as death:
        return Rate(1, 1, Outcome(death.verdict, str(death), is_fatal=True))


def strays(client: Client, member: int, case: Case) -> bool:
    """Whether some of a failed case's work may have left its stream, and so have met others' cases."""
    if "late" not in surroundings_of(client.instances[member]):
        return False
    is_right_when_idle = not _rate(client, member, case, "idle", _FEW_LAUNCHES).failures
    return is_right_when_idle and _rate(client, member, case, "late", _FEW_LAUNCHES).failures > 0


def is_wrong_stream(found: Conclusion) -> bool:
    is_late = found.case.surroundings == "late" and found.verdict is Verdict.nondeterministic
    return is_late and found.is_confirmed


def may_be_earlier_work(found: Conclusion) -> bool:
    """Work that has left its stream may land in a later case's padding or inputs, where no rerun puts it."""
    return found.verdict in (Verdict.out_of_bounds, Verdict.input_modified) and not found.is_confirmed


def provoke(client: Client, member: int, case: Case, first: Outcome) -> Conclusion | None:
    """For a failure in quiet that comes and goes, look for the surroundings in which it comes most."""
    allowed = surroundings_of(client.instances[member])
    rates = {name: _rate(client, member, case, name) for name in _TRIED if name in allowed}
    most = max((rate.share for rate in rates.values()), default=0)
    name = next((name for name, rate in rates.items() if rate.share > most * _NEARLY), None)
    if not name or rates[name].share * _NEARLY <= _rate(client, member, case, _control(name)).share:
        return None
    race = diagnose(client, member, replace(case, surroundings=name), first)
    return race if isinstance(race, Conclusion) else None


def _control(surroundings: str) -> str:
    """Work on the wrong stream may fail in quiet too."""
    return "idle" if surroundings in LATE else "quiet"


def diagnose(client: Client, member: int, case: Case, first: Outcome) -> Conclusion | Case:
    """The race, or else the same case in quiet, if every launch fails there too."""
    rate, name = partial(_rate, client, member, case), case.surroundings
    if (quiet := rate(_control(name))).share == 1:
        return replace(case, surroundings="quiet")
    hostile = rate(name)
    if not hostile.failures:
        hostile = rate(name, _MORE_LAUNCHES)
    if name in _MILDER and hostile.failures:
        milder = rate(_MILDER[name])
        if milder.share > hostile.share * _NEARLY and milder.share * _NEARLY > quiet.share:
            name, hostile = _MILDER[name], milder
    (place, cause), seen = _WORDS[name], hostile.outcome if hostile.failures and hostile.outcome else first
    calm = "on an idle device" if name in LATE else "in quiet"
    if seen.is_fatal or not seen.flags:
        count = f"That happened {place}, and {quiet} launches failed {calm}."
    else:
        count = f"It failed {hostile} launches {place}, and {quiet} {calm}."
    if not hostile.failures:
        count = f"It failed once {place}, and not in {hostile.launches} more launches."
    if seen.flags and not (seen.flags.count or seen.flags.changed) and hostile.failures:
        cause = f"Each result is within its bound. {_ONLY_VARIES} Otherwise: {cause}"
    repeats = min(_EXPECTED_FAILURES * hostile.launches // max(hostile.failures, 1), _MOST_REPEATS)
    repro = replace(case, surroundings=name, repeats=max(repeats, case.repeats))
    fact = "its results are garbled" if seen.flags and name in LATE else seen.detail
    message = f"{fact}\n{count}\n{cause}"
    return Conclusion(verdict_of(seen, name), message, repro, is_confirmed=hostile.failures > 0)


def verdict_of(outcome: Outcome, surroundings: str) -> Verdict:
    """Work that does not wait for late inputs finds garbled buffers, so where it writes says nothing more."""
    is_timing = outcome.flags and (not outcome.flags.changed or surroundings in LATE)
    return Verdict.nondeterministic if is_timing else outcome.verdict
