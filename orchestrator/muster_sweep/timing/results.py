"""A bench run's results. The records' fields and tags are the keys of its stored format."""

import statistics
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from muster import Device, Problem
from muster.catalogue.query import idle_targets
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster.model.problems import parse_scalar
from muster.model.signature import COUNTS
from muster_sweep.verdicts import Verdict, with_short_scalars

#: The device of a ranking whose instances have none.
NO_DEVICE = "no device"

#: Candidates are compared with a baseline. A baseline that the user selected is both.
Role = Literal["candidate", "baseline", "both"]


class RankingEntry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One instance on one problem, at one split_k."""

    name: str
    pack: str
    id: str
    verdict: Verdict
    split_k: Annotated[int, Meta(ge=1)] = 1
    role: Role = "candidate"
    reason: str = ""
    #: The command that reruns a failing case.
    repro: str = ""
    #: Seconds for one launch. Only an entry that passed has any.
    samples: tuple[Annotated[float, Meta(gt=0)], ...] = ()
    #: False if it was dropped after its first few samples.
    is_final: bool = False
    #: How its launches were queued: "graph" or "stream".
    method: str = ""
    #: On the host, the least and the median seconds that a fixed piece of work took between its samples.
    #: They show how fast the CPU itself was running.
    pace: tuple[Annotated[float, Meta(gt=0)], ...] = ()

    @property
    def seconds(self) -> float | None:
        return statistics.median(self.samples) if self.samples else None

    @property
    def spread(self) -> float | None:
        """The interquartile range, as a fraction of the median."""
        if len(self.samples) < 2:
            return None
        low, median, high = statistics.quantiles(self.samples, method="inclusive")
        return (high - low) / median

    @property
    def label(self) -> str:
        return f"{self.pack}/{self.name}"


def ranked(entries: Iterable[RankingEntry]) -> tuple[RankingEntry, ...]:
    """Sort the finalists by time, then the dropped entries by time, then the untimed ones by gravity."""
    return tuple(
        sorted(entries, key=lambda e: (not e.samples, not e.is_final, e.seconds, -e.verdict.gravity))
    )


class Ranking(Struct, frozen=True, kw_only=True, dict=True, tag="ranking"):
    """Every instance of one signature, on one problem and device."""

    device: str
    signature: str
    #: The problem's sizes and scalars. A complex scalar is text.
    given: dict[str, int | float | str]
    #: Two for each product of a GEMM, and one for each term of a sum.
    flops: int
    #: The bytes moved if each input is read once and the output is written once.
    bytes: int
    entries: tuple[RankingEntry, ...]

    def __post_init__(self) -> None:
        for name, value in self.problem.given().items():
            if name in COUNTS and not (isinstance(value, int) and value > 0):
                raise ValueError(f"{name} = {value} is not a size")

    @property
    def problem(self) -> Problem:
        values: dict[str, Any] = {
            k: parse_scalar(v) if isinstance(v, str) and k != "group_sizes" else v
            for k, v in self.given.items()
        }
        return Problem(**values)

    @property
    def shown_problem(self) -> Problem:
        return with_short_scalars(self.problem)

    @property
    def best(self) -> RankingEntry | None:
        return next((entry for entry in self.entries if entry.samples and entry.role != "baseline"), None)

    @cached_property
    def baseline(self) -> RankingEntry | None:
        return next((entry for entry in self.entries if entry.samples and entry.role != "candidate"), None)

    def tflops(self, entry: RankingEntry) -> float | None:
        return entry.seconds and self.flops / entry.seconds / 1e12

    def gbps(self, entry: RankingEntry) -> float | None:
        return entry.seconds and self.bytes / entry.seconds / 1e9

    def speedup(self, entry: RankingEntry) -> float | None:
        """The baseline's time over the entry's."""
        baseline = self.baseline
        return baseline.seconds / entry.seconds if baseline and baseline.seconds and entry.seconds else None


def stored_problem(given: Mapping[str, Any]) -> dict[str, int | float | str]:
    return {
        name: str(value).strip("()") if isinstance(value, complex) else value for name, value in given.items()
    }


class BenchInstance(Struct, frozen=True, kw_only=True, tag="instance"):
    """An instance as `muster list --format json` prints it, and where it came from."""

    record: dict[str, Any]
    #: What `Manifest.load` needs in order to find it and every instance that it launches.
    plugins: tuple[str, ...] = ()
    packs: tuple[str, ...] = ()
    #: The fingerprint of the files that ran, linked libraries included. It may be empty.
    fingerprint: str = ""

    def __post_init__(self) -> None:
        if not all(isinstance(self.record.get(key), str) for key in ("pack", "name", "id", "target")):
            raise ValueError("an instance's record needs a pack, name, id and target")


class BenchRun(Struct, kw_only=True):
    folder: Path
    muster: str
    started: str
    level: str
    targets: tuple[str, ...]
    devices: tuple[Device, ...]
    #: None if the run did not finish.
    seconds: float | None = None
    notes: tuple[str, ...] = ()
    errors: tuple[str, ...] = ("the run did not finish",)
    #: By `RankingEntry.label`.
    instances: dict[str, BenchInstance] = field(default_factory=dict)
    rankings: list[Ranking] = field(default_factory=list)

    def candidates(self) -> Iterator[RankingEntry]:
        return (entry for ranking in self.rankings for entry in ranking.entries if entry.role != "baseline")

    def speedups(self) -> list[float]:
        """The best candidate's speedup over the baseline, for each ranking that has timed both."""
        return [
            speedup
            for ranking in self.rankings
            if ranking.best
            and ranking.best.role == "candidate"
            and (speedup := ranking.speedup(ranking.best))
        ]

    @property
    def idle_targets(self) -> list[str]:
        """The targets that were asked for, and for which nothing was timed."""
        timed = {self.instances[entry.label].record["target"] for entry in self.candidates() if entry.samples}
        return idle_targets(self.targets, timed, [device.target for device in self.devices])

    @property
    def exit_status(self) -> int:
        if self.errors or any(entry.verdict.failed for entry in self.candidates()):
            return EXIT_FAILURE
        is_empty = not any(entry.samples for entry in self.candidates())
        return EXIT_NOTHING_RAN if is_empty or self.idle_targets else 0


def rows(run: BenchRun) -> Iterator[dict[str, Any]]:
    """A flat row for each entry. Every row has the same keys."""
    for ranking in run.rankings:
        sizes = {name: ranking.given.get(name) for name in Problem.__struct_fields__}
        for entry in ranking.entries:
            yield {
                "device": ranking.device,
                "signature": ranking.signature,
                **sizes,
                **{key: getattr(entry, key) for key in ("split_k", "pack", "name", "id", "role")},
                "verdict": str(entry.verdict),
                "seconds": entry.seconds,
                "spread": entry.spread,
                "tflops": ranking.tflops(entry),
                "gbps": ranking.gbps(entry),
                "speedup": ranking.speedup(entry),
                "samples": len(entry.samples),
                **{key: getattr(entry, key) for key in ("is_final", "method", "reason", "repro")},
            }
