"""The file that holds a bench run: one JSON object a line, added as results arrive."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from muster import Device, MusterError
from muster.files.stored_json import JSON_ERRORS, from_json, to_json
from muster_sweep.store.folders import BENCH_FILE, SWEEP_FILE, is_bench, why_without
from muster_sweep.timing.results import BenchInstance, BenchRun, Ranking

VERSION = 1


class StartLine(Struct, frozen=True, kw_only=True, tag="start"):
    """The file's first line."""

    version: int = VERSION
    muster: str
    started: str
    level: str
    #: The targets that `--target` named. Something must be timed for each.
    targets: tuple[str, ...] = ()
    devices: tuple[Device, ...] = ()


class EndLine(Struct, frozen=True, kw_only=True, tag="end"):
    """The last line of a run that finished."""

    seconds: float
    notes: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()


BenchLine = StartLine | BenchInstance | Ranking | EndLine


def refuse_existing(folder: Path) -> None:
    if is_bench(folder) or (folder / SWEEP_FILE).exists():
        raise MusterError(f"{folder} already holds a run; name another folder, or remove this one")


class BenchWriter:
    """Writes a new run. A kill loses only the problem that was being timed."""

    def __init__(self, folder: Path, start: StartLine) -> None:
        refuse_existing(folder)
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / BENCH_FILE
        self._path.touch(exist_ok=False)  # Of two runs that start at once, one fails here.
        self.add([start])

    def add(self, lines: Iterable[BenchLine]) -> None:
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
                    if text.strip():
                        run = _with_line(run, from_json(text, BenchLine), Path(folder))
                except JSON_ERRORS:
                    if text.endswith(b"\n"):  # Otherwise the run was killed as it wrote its last line.
                        raise
    except (*JSON_ERRORS, MusterError) as error:
        raise MusterError(f"{path}:{number}: {error}") from None
    if run is None:
        raise MusterError(f"{path} is empty")
    return run


def _with_line(run: BenchRun | None, line: BenchLine, folder: Path) -> BenchRun:
    if run is None and isinstance(line, StartLine):
        facts = {key: value for key, value in msgspec.structs.asdict(line).items() if key != "version"}
        return BenchRun(folder=folder, **facts)
    if run is None or isinstance(line, StartLine):
        raise MusterError("a bench run has one line of the type `start`, which comes first")
    if isinstance(line, BenchInstance):
        run.instances[f"{line.record['pack']}/{line.record['name']}"] = line
    elif isinstance(line, Ranking):
        for entry in line.entries:
            if entry.label not in run.instances:
                raise MusterError(f"no earlier line describes the instance {entry.label}")
        run.rankings.append(line)
    else:
        run.seconds, run.notes, run.errors = line.seconds, line.notes, line.errors
    return run
