"""A bench run's results, and the file that holds them: one JSON object a line, added as they arrive."""

import os
import statistics
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from muster import Device, MusterError, Problem
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster.files.stored_json import JSON_ERRORS, from_json, to_json
from muster.model.problems import parse_scalar
from muster.model.signature import COUNTS
from muster_sweep.store.folders import BENCH_FILE, SWEEP_FILE, is_bench, why_without
from muster_sweep.verdicts import Verdict

VERSION = 1

#: A baseline stands beside the candidates. It is one of them too only if the user selected it.
Role = Literal["candidate", "baseline", "both"]


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True):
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


def ranked(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """The finalists from the fastest, then those that were dropped, then the untimed from the gravest."""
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
    #: The inputs read once, and the output written once.
    bytes: int
    entries: tuple[Entry, ...]

    def __post_init__(self) -> None:
        for name, value in self.problem.given().items():
            if name in COUNTS and not (isinstance(value, int) and value > 0):
                raise ValueError(f"{name} = {value} is not a size")

    @property
    def problem(self) -> Problem:
        values: dict[str, Any] = {
            k: parse_scalar(v) if isinstance(v, str) else v for k, v in self.given.items()
        }
        return Problem(**values)

    @property
    def best(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.samples and entry.role != "baseline"), None)

    @cached_property
    def baseline(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.samples and entry.role != "candidate"), None)

    def tflops(self, entry: Entry) -> float | None:
        return entry.seconds and self.flops / entry.seconds / 1e12

    def gbps(self, entry: Entry) -> float | None:
        return entry.seconds and self.bytes / entry.seconds / 1e9

    def speedup(self, entry: Entry) -> float | None:
        """The baseline's time over the entry's."""
        baseline = self.baseline
        return baseline.seconds / entry.seconds if baseline and baseline.seconds and entry.seconds else None


def stored_problem(given: Mapping[str, Any]) -> dict[str, int | float | str]:
    return {
        name: str(value).strip("()") if isinstance(value, complex) else value for name, value in given.items()
    }


class Start(Struct, frozen=True, kw_only=True, tag="start"):
    """The file's first line."""

    version: int = VERSION
    muster: str
    started: str
    level: str
    #: What `--target` named. Each must have a timing.
    targets: tuple[str, ...] = ()
    devices: tuple[Device, ...] = ()


class Member(Struct, frozen=True, kw_only=True, tag="instance"):
    """An instance as `muster list --format json` prints it, and where it came from."""

    record: dict[str, Any]
    #: What `Manifest.load` needs to find it, and all that it launches.
    plugins: tuple[str, ...] = ()
    packs: tuple[str, ...] = ()
    #: Of the files that ran, linked libraries included. It may be missing.
    fingerprint: str = ""

    def __post_init__(self) -> None:
        if not all(isinstance(self.record.get(key), str) for key in ("pack", "name", "id", "target")):
            raise ValueError("an instance's record needs a pack, name, id and target")


class End(Struct, frozen=True, kw_only=True, tag="end"):
    """The last line of a run that finished."""

    seconds: float
    notes: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()


Line = Start | Member | Ranking | End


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
    #: By `Entry.label`.
    instances: dict[str, Member] = field(default_factory=dict)
    rankings: list[Ranking] = field(default_factory=list)

    def candidates(self) -> Iterator[Entry]:
        return (entry for ranking in self.rankings for entry in ranking.entries if entry.role != "baseline")

    @property
    def idle_targets(self) -> list[str]:
        """The targets that were asked for, and for which nothing was timed."""
        from muster.catalogue.query import idle_targets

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


def refuse_existing(folder: Path) -> None:
    if is_bench(folder) or (folder / SWEEP_FILE).exists():
        raise MusterError(f"{folder} already holds a run; name another folder, or remove this one")


class Writer:
    """Writes a new run. A kill loses only the problem that was being timed."""

    def __init__(self, folder: Path, start: Start) -> None:
        refuse_existing(folder)
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / BENCH_FILE
        self._path.touch(exist_ok=False)  # Of two runs that start at once, one fails here.
        self.add([start])

    def add(self, lines: Iterable[Line]) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write("".join(f"{to_json(line)}\n" for line in lines))


class _Version(Struct):
    version: int


def open_bench(folder: str | os.PathLike[str]) -> BenchRun:
    """Read the run that `muster bench` stored in a folder."""
    path = Path(folder, BENCH_FILE)
    if not path.is_file():
        raise MusterError(f"{folder} holds no bench run: {why_without(path.parent, BENCH_FILE)}")
    run, number = None, 0
    try:
        with path.open("rb") as file:
            for number, text in enumerate(file, 1):
                if number == 1 and (version := from_json(text, _Version).version) != VERSION:
                    raise MusterError(f"its format is version {version}, and this Muster reads {VERSION}")
                try:
                    run = _with_line(run, from_json(text, Line), Path(folder)) if text.strip() else run
                except JSON_ERRORS:
                    if text.endswith(b"\n"):  # Otherwise the run was killed as it wrote its last line.
                        raise
    except (*JSON_ERRORS, MusterError) as error:
        raise MusterError(f"{path}:{number}: {error}") from None
    if run is None:
        raise MusterError(f"{path} is empty")
    return run


def _with_line(run: BenchRun | None, line: Line, folder: Path) -> BenchRun:
    if run is None and isinstance(line, Start):
        facts = {key: value for key, value in msgspec.structs.asdict(line).items() if key != "version"}
        return BenchRun(folder=folder, **facts)
    if run is None or isinstance(line, Start):
        raise MusterError("a bench run has one line of the type `start`, which comes first")
    if isinstance(line, Member):
        run.instances[f"{line.record['pack']}/{line.record['name']}"] = line
    elif isinstance(line, Ranking):
        for entry in line.entries:
            if entry.label not in run.instances:
                raise MusterError(f"no earlier line describes the instance {entry.label}")
        run.rankings.append(line)
    else:
        run.seconds, run.notes, run.errors = line.seconds, line.notes, line.errors
    return run
