"""`muster report` and `muster diff`."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from muster import MusterError
from muster.cli.main import EXIT_FAILURE
from muster.terminal import warn
from muster_sweep.reporting import bench, data, junit, markdown, text
from muster_sweep.reporting.diff import benches, changes, formats, sides
from muster_sweep.reporting.format_names import DIFF_FORMATS, FORMATS
from muster_sweep.reporting.page.bench import bench_page
from muster_sweep.reporting.page.sweep import sweep_page
from muster_sweep.store import folders, history
from muster_sweep.store.results import Run, open_run
from muster_sweep.timing import comparing
from muster_sweep.timing.bench_file import open_bench
from muster_sweep.timing.results import BenchRun

#: Each writer yields lines.
SWEEP_WRITERS: dict[str, Callable[[Run], Iterator[str]]] = {
    "text": text.lines,
    "json": data.sweep_json,
    "markdown": markdown.sweep_markdown,
    "csv": data.sweep_csv,
    "junit": junit.sweep_junit,
    "html": sweep_page,
}
BENCH_WRITERS: dict[str, Callable[[BenchRun], Iterator[str]]] = {
    "text": bench.bench_text,
    "json": bench.bench_json,
    "markdown": bench.bench_markdown,
    "csv": bench.bench_csv,
    "junit": bench.bench_junit,
    "html": bench_page,
}
_DIFF_WRITERS = {"text": formats.diff_text, "json": formats.diff_json, "markdown": formats.diff_markdown}


def _format(arguments: argparse.Namespace, choices: Iterable[str]) -> str:
    suffix = arguments.output.suffix.lower() if arguments.output else ""
    by_suffix = next((name for name, suffixes in FORMATS.items() if suffix in suffixes), "text")
    name = arguments.format or by_suffix
    if name not in choices:
        raise MusterError(f"{arguments.command} writes {', '.join(choices)}, and not {name}")
    return name


def _refuse_to_overwrite(output: Path | None, *inputs: Path) -> None:
    files = (file for path in inputs for file in (path, path / folders.SWEEP_FILE, path / folders.BENCH_FILE))
    if output and output.is_file() and any(file.is_file() and file.samefile(output) for file in files):
        raise MusterError(f"{output} is what is being read; name another file")


def _write(lines: Iterable[str], output: Path | None) -> None:
    ended = (line + "\n" for line in lines)
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        with output.open("w", encoding="utf-8") as file:
            file.writelines(ended)
    else:
        sys.stdout.writelines(ended)


def _latest(other: Path | None = None) -> Path:
    """The latest run or, given one side of a diff, the latest other run that compares with it."""
    if not other:
        return history.latest(folders.SWEEP_FILE, folders.BENCH_FILE)
    return history.latest(
        folders.BENCH_FILE if folders.is_bench(other) else folders.SWEEP_FILE, besides=other
    )


def _sides(old: Path | None, new: Path | None) -> tuple[Path, Path]:
    if old and new:
        return old, new
    new = _latest(old)
    old = old or _latest(new)
    warn(f"comparing {old} with {new}")
    return old, new


def report(arguments: argparse.Namespace) -> int:
    name, folder = _format(arguments, FORMATS), arguments.run or _latest()
    if not arguments.run:
        warn(f"the latest run is {folder}")
    _refuse_to_overwrite(arguments.output, folder)
    if folders.is_bench(folder):
        _write(BENCH_WRITERS[name](open_bench(folder)), arguments.output)
    else:
        _write(SWEEP_WRITERS[name](open_run(folder)), arguments.output)
    return 0


def diff(arguments: argparse.Namespace) -> int:
    name, paths = _format(arguments, DIFF_FORMATS), _sides(arguments.old, arguments.new)
    _refuse_to_overwrite(arguments.output, *paths)
    for path in paths:
        if not path.exists():
            raise MusterError(f"{path}: there is no such file or folder")
    bench_runs = [path for path in paths if folders.is_bench(path)]
    if len(bench_runs) == 1:
        (other,) = (path for path in paths if path not in bench_runs)
        raise MusterError(
            f"{bench_runs[0]} is a bench run and {other} is not; timings compare only with timings"
        )
    if bench_runs:
        threshold = comparing.THRESHOLD if arguments.threshold is None else arguments.threshold
        comparison = comparing.compare(open_bench(paths[0]), open_bench(paths[1]), threshold)
        lines, status = benches.COMPARISON_WRITERS[name](comparison), comparison.exit_status
    elif arguments.threshold is not None:
        raise MusterError("--threshold is for bench runs, and neither side is one")
    else:
        found = changes.compare(*map(sides.open_side, paths))
        lines, status = _DIFF_WRITERS[name](found), EXIT_FAILURE if found.regressions else 0
    _write(lines, arguments.output)
    return status if arguments.check else 0
