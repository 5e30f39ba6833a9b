"""Comparing two bench runs: the changes that exceed their noise."""

import math
import statistics

from msgspec import Struct

from muster import MusterError
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster_sweep.timing.results import BenchRun, Entry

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


class _Outcome(Struct, frozen=True):
    device: str
    entry: Entry
    #: The least noise that its time has, however well its own samples agree.
    floor: float
    #: Times of fixed work in the same rounds, which show the device's own speed: the host's, or a baseline's.
    pace: tuple[float, ...]


def _noise(entry: Entry) -> float:
    """From the fastest sample to the upper quartile, as a fraction. A disturbance only ever adds time."""
    samples = entry.samples
    return statistics.quantiles(samples, method="inclusive")[2] / min(samples) - 1 if len(samples) > 1 else 0


def _outcomes(run: BenchRun) -> dict[tuple[str, str, str, str], _Outcome]:
    """Each instance's failure on each problem, or else its best time. Devices match by their backend."""
    noises = [_noise(entry) for entry in run.candidates() if entry.is_final]
    typical = statistics.median(noises or [0])
    outcomes: dict[tuple[str, str, str, str], _Outcome] = {}
    for ranking in run.rankings:
        backend = ranking.device.partition(":")[0]
        least = _HOST_NOISE if backend == "host" else _DEVICE_NOISE
        place = backend, ranking.signature, str(ranking.problem)
        yardstick = ranking.baseline
        pace = (min(yardstick.samples), statistics.median(yardstick.samples)) if yardstick else ()
        for entry in ranking.entries:
            is_news = entry.verdict.failed or (entry.samples and (*place, entry.label) not in outcomes)
            if is_news and entry.role != "baseline":
                floor = least if entry.is_final else max(_DROPPED_NOISE, typical)
                outcomes[*place, entry.label] = _Outcome(
                    ranking.device, entry, floor, entry.pace or (pace if entry.role == "candidate" else ())
                )
    return outcomes


def _judge(
    before: _Outcome | None, after: _Outcome | None, threshold: float
) -> tuple[str, float, str] | None:
    """The kind of change, its noise and its detail."""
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
    if fast.pace and slow.pace:
        noise = max(noise, max(slow.pace) / min(fast.pace) * (1 + fast.floor + slow.floor) - 1)
    is_apart = min(slow.entry.samples) / min(fast.entry.samples) - 1 > noise
    if not is_apart or max(old.seconds / new.seconds, new.seconds / old.seconds) - 1 <= max(threshold, noise):
        return None
    details = ["its binary or contract changed"] * (old.id != new.id)
    details += [f"split_k went from {old.split_k} to {new.split_k}"] * (old.split_k != new.split_k)
    return "slower" if slow is after else "faster", noise, "; ".join(details)


def compare(old: BenchRun, new: BenchRun, threshold: float = THRESHOLD) -> Comparison:
    """Instances match by pack and name. A change in time counts beyond both `threshold` and its noise."""
    if not 0 <= threshold < math.inf:
        raise MusterError(f"the threshold must be a number from 0 up, not {threshold:.0%}")
    before, after = _outcomes(old), _outcomes(new)
    changes, compared = [], 0
    for key, latest in (before | after).items():
        first, second = before.get(key), after.get(key)
        times = [outcome.entry.seconds if outcome else None for outcome in (first, second)]
        compared += all(times)
        if found := _judge(first, second, threshold):
            changes.append(
                Change(
                    **dict(zip(("signature", "problem", "instance"), key[1:], strict=True)),
                    kind=found[0],
                    device=latest.device,
                    old=times[0],
                    new=times[1],
                    noise=found[1],
                    detail=found[2],
                )
            )
    changes.sort(key=lambda change: (_KINDS.index(change.kind), -abs(math.log(change.ratio or 1))))
    return Comparison(changes, compared, _notes(old, new), new.errors)


def _notes(old: BenchRun, new: BenchRun) -> list[str]:
    notes = [f"in the old run, {error}" for error in old.errors]
    for first, second in ((a, b) for a in old.devices for b in new.devices if a.backend == b.backend):
        if first.name != second.name:
            notes.append(f"the runs used different devices: {first.name}, and then {second.name}")
        elif first.driver != second.driver:
            notes.append(f"the driver changed from {first.driver} to {second.driver}")
    before, after = (
        {
            (r.signature, str(r.problem), r.baseline.label): r.baseline.seconds
            for r in run.rankings
            if r.baseline
        }
        for run in (old, new)
    )
    if ratios := [b / a for key in before.keys() & after.keys() if (a := before[key]) and (b := after[key])]:
        drift = statistics.geometric_mean(ratios) - 1
        if abs(drift) > THRESHOLD:
            notes.append(f"the baseline's own time changed by {drift:+.1%}, so the machine may have changed")
    return notes
