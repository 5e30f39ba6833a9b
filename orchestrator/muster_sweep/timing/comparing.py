"""Comparing two bench runs: the changes that exceed their noise."""

import math
import statistics
from collections import defaultdict

from msgspec import Struct

from muster import MusterError
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster_sweep.timing.results import BenchRun, Entry

THRESHOLD = 0.05
#: The least noise of a finalist's time, and of a dropped one's, whose few samples all saw one clock speed.
_LEAST_NOISE = {True: 0.01, False: 0.15}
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


def noise(entry: Entry) -> float:
    """From the fastest sample to the upper quartile, as a fraction. A disturbance only ever adds time."""
    samples = entry.samples
    upper = statistics.quantiles(samples, method="inclusive")[2] if len(samples) > 1 else samples[0]
    return max(upper / min(samples) - 1, _LEAST_NOISE[entry.is_final])


def _outcomes(run: BenchRun) -> dict[tuple[str, str, str, str], tuple[str, Entry]]:
    """Each instance's failure on each problem, or else its best time. Devices match by their backend."""
    grouped = defaultdict(list)
    for ranking in run.rankings:
        place = ranking.device.partition(":")[0], ranking.signature, str(ranking.problem)
        for entry in ranking.entries:
            if entry.role != "baseline" and (entry.samples or entry.verdict.failed):
                grouped[*place, entry.label].append((ranking.device, entry))
    return {key: min(pairs, key=lambda pair: not pair[1].verdict.failed) for key, pairs in grouped.items()}


def _judge(old: Entry | None, new: Entry | None, threshold: float) -> tuple[str, float, str] | None:
    """The kind of change, its noise and its detail."""
    if new and new.verdict.failed:
        return None if old and old.verdict.failed else ("failed", 0, f"{new.verdict}: {new.reason}")
    if not old or not new:
        return "added" if new else "removed", 0, ""
    if not old.seconds or not new.seconds:
        return "fixed", 0, f"it was {old.verdict}"
    chance = noise(old) + noise(new)
    if max(old.seconds, new.seconds) / min(old.seconds, new.seconds) - 1 <= max(chance, threshold):
        return None
    details = ["its binary or contract changed"] * (old.id != new.id)
    details += [f"split_k went from {old.split_k} to {new.split_k}"] * (old.split_k != new.split_k)
    return "slower" if new.seconds > old.seconds else "faster", chance, "; ".join(details)


def compare(old: BenchRun, new: BenchRun, threshold: float = THRESHOLD) -> Comparison:
    """Instances match by pack and name. A change in time counts beyond both `threshold` and its noise."""
    if not 0 <= threshold < math.inf:
        raise MusterError(f"the threshold must be a number from 0 up, not {threshold:.0%}")
    before, after = _outcomes(old), _outcomes(new)
    changes, compared = [], 0
    for key, (device, _) in (before | after).items():
        first, second = (side[key][1] if key in side else None for side in (before, after))
        times = [entry.seconds if entry else None for entry in (first, second)]
        compared += all(times)
        if found := _judge(first, second, threshold):
            changes.append(
                Change(
                    **dict(zip(("signature", "problem", "instance"), key[1:], strict=True)),
                    kind=found[0],
                    device=device,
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
