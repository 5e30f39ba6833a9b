"""Comparing two bench runs: the changes that exceed their noise."""

import math
import statistics

from msgspec import Struct

from muster import MusterError
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster_sweep.timing.results import BenchRun, RankingEntry

THRESHOLD = 0.05
#: How far a time may move between runs though its samples agree. An instance that was dropped early saw only
#: one moment's clock speed.
_DEVICE_NOISE, _HOST_NOISE, _DROPPED_NOISE = 0.01, 0.10, 0.15
_KINDS = ("failed", "slower", "faster", "fixed", "removed", "added")


class Change(Struct, frozen=True, kw_only=True):
    """What happened to one instance on one problem. Times are those of its best split_k."""

    kind: str
    device: str
    signature: str
    problem: str
    instance: str
    old: float | None = None
    new: float | None = None
    #: The fraction by which the two times may differ by chance.
    noise: float = 0.0
    detail: str = ""

    @property
    def ratio(self) -> float | None:
        """The new time over the old."""
        return self.new / self.old if self.old and self.new else None

    @property
    def is_regression(self) -> bool:
        return self.kind in ("slower", "failed")


class Comparison(Struct, frozen=True):
    #: Regressions come first, from the worst.
    changes: list[Change]
    #: How many pairs of an instance and a problem were timed in both runs.
    compared: int
    notes: list[str]
    #: What went wrong in the new run as a whole.
    errors: tuple[str, ...] = ()

    @property
    def exit_status(self) -> int:
        if self.errors or any(change.is_regression for change in self.changes):
            return EXIT_FAILURE
        return 0 if self.compared else EXIT_NOTHING_RAN


class _Key(Struct, frozen=True):
    backend: str
    signature: str
    problem: str
    instance: str


class _Observed(Struct, frozen=True):
    """What one run found for one instance on one problem."""

    device: str
    entry: RankingEntry
    #: The least noise that its time has, however well its own samples agree.
    floor: float
    #: The times of fixed work in the same rounds, which show the device's own speed. On a GPU that work is
    #: the baseline.
    pace: tuple[float, ...]


def _noise(entry: RankingEntry) -> float:
    """From the fastest sample to the upper quartile, as a fraction. A disturbance only ever adds time."""
    samples = entry.samples
    return statistics.quantiles(samples, method="inclusive")[2] / min(samples) - 1 if len(samples) > 1 else 0


def _observations(run: BenchRun) -> dict[_Key, _Observed]:
    """Each instance's failure on each problem, or else its best time. Devices match by their backend."""
    noises = [_noise(entry) for entry in run.candidates() if entry.is_final]
    dropped_floor = max(_DROPPED_NOISE, statistics.median(noises or [0]))
    observed: dict[_Key, _Observed] = {}
    for ranking in run.rankings:
        backend, problem = ranking.device.partition(":")[0], str(ranking.shown_problem)
        final_floor = _HOST_NOISE if backend == "host" else _DEVICE_NOISE
        baseline = ranking.baseline
        baseline_pace = (min(baseline.samples), statistics.median(baseline.samples)) if baseline else ()
        for entry in ranking.entries:
            key = _Key(backend, ranking.signature, problem, entry.label)
            is_fastest = entry.samples and key not in observed  # Entries are sorted by time.
            if entry.role != "baseline" and (entry.verdict.failed or is_fastest):
                floor = final_floor if entry.is_final else dropped_floor
                pace = entry.pace or (baseline_pace if entry.role == "candidate" else ())
                observed[key] = _Observed(ranking.device, entry, floor, pace)
    return observed


def _judge(
    before: _Observed | None, after: _Observed | None, threshold: float
) -> tuple[str, float, str] | None:
    """The kind of change, its noise and its detail; or None if nothing changed."""
    if after and after.entry.verdict.failed:
        is_new = not (before and before.entry.verdict.failed)
        return ("failed", 0, f"{after.entry.verdict}: {after.entry.reason}") if is_new else None
    if not before or not after:
        return "added" if after else "removed", 0, ""
    old, new = before.entry, after.entry
    if not old.seconds or not new.seconds:
        return "fixed", 0, f"it was {old.verdict}"
    fast, slow = (before, after) if old.seconds < new.seconds else (after, before)
    noise = max(_noise(fast.entry), fast.floor) + slow.floor
    if fast.pace and slow.pace:  # The device itself may have been slower in one run.
        noise = max(noise, max(slow.pace) / min(fast.pace) * (1 + fast.floor + slow.floor) - 1)
    fastest_gap = min(slow.entry.samples) / min(fast.entry.samples) - 1
    median_gap = max(old.seconds, new.seconds) / min(old.seconds, new.seconds) - 1
    if fastest_gap <= noise or median_gap <= max(threshold, noise):
        return None
    details = []
    if old.id != new.id:
        details.append("its binary or contract changed")
    if old.split_k != new.split_k:
        details.append(f"split_k went from {old.split_k} to {new.split_k}")
    return "slower" if slow is after else "faster", noise, "; ".join(details)


def compare(old: BenchRun, new: BenchRun, threshold: float = THRESHOLD) -> Comparison:
    """Instances match by pack and name. A change in time counts beyond both `threshold` and its noise."""
    if not 0 <= threshold < math.inf:
        raise MusterError(f"the threshold must be a number from 0 up, not {threshold:.0%}")
    before, after = _observations(old), _observations(new)
    changes, compared = [], 0
    for key, latest in (before | after).items():
        first, second = before.get(key), after.get(key)
        old_time, new_time = (each.entry.seconds if each else None for each in (first, second))
        if old_time and new_time:
            compared += 1
        if found := _judge(first, second, threshold):
            kind, noise, detail = found
            changes.append(
                Change(
                    kind=kind,
                    device=latest.device,
                    signature=key.signature,
                    problem=key.problem,
                    instance=key.instance,
                    old=old_time,
                    new=new_time,
                    noise=noise,
                    detail=detail,
                )
            )
    changes.sort(key=lambda change: (_KINDS.index(change.kind), -abs(math.log(change.ratio or 1))))
    return Comparison(changes, compared, _notes(old, new), new.errors)


def _baseline_times(run: BenchRun) -> dict[tuple[str, str, str], float]:
    return {
        (ranking.signature, str(ranking.shown_problem), ranking.baseline.label): ranking.baseline.seconds
        for ranking in run.rankings
        if ranking.baseline and ranking.baseline.seconds
    }


def _notes(old: BenchRun, new: BenchRun) -> list[str]:
    notes = [f"in the old run, {error}" for error in old.errors]
    for first, second in ((a, b) for a in old.devices for b in new.devices if a.backend == b.backend):
        if first.name != second.name:
            notes.append(f"the runs used different devices: {first.name}, and then {second.name}")
        elif first.driver != second.driver:
            notes.append(f"the driver changed from {first.driver} to {second.driver}")
    before, after = _baseline_times(old), _baseline_times(new)
    if ratios := [after[key] / before[key] for key in before.keys() & after.keys()]:
        drift = statistics.geometric_mean(ratios) - 1
        if abs(drift) > THRESHOLD:
            notes.append(f"the baseline's own time changed by {drift:+.1%}, so the machine may have changed")
    return notes
