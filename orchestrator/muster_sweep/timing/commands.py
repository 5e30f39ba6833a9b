"""`muster bench` and `muster select`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from muster import MusterError
from muster.calling.selection_file import Winner, read_selection
from muster.cli import options, sizes
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster.errors import unknown
from muster.terminal import counted, one_line, table, warn
from muster_sweep.planning.settings import Settings
from muster_sweep.planning.sources import load_sources
from muster_sweep.store import history
from muster_sweep.sweeping import coverage_of
from muster_sweep.timing import selecting, text
from muster_sweep.timing.bench_file import open_bench
from muster_sweep.timing.benching import Benchmark
from muster_sweep.timing.requests import requests_for
from muster_sweep.timing.staleness import stale_winners

_SHOWN = 10


def bench(arguments: argparse.Namespace) -> int:
    problems, query = sizes.problems_of(arguments), options.query_of(arguments)
    if not problems and not arguments.suite:
        raise MusterError("name the problems to time: --m, --n and --k, --problems FILE.csv, or --suite NAME")
    settings = Settings(level=arguments.level, timeout=arguments.timeout)
    manifest, suites = load_sources(arguments)
    if arguments.device and arguments.device not in (devices := list(map(str, manifest.devices))):
        raise MusterError(unknown("device", arguments.device, devices))
    coverage = coverage_of(manifest, options.selected(manifest, query), problems, suites)
    requests, notes = requests_for(coverage, problems)
    benchmark = Benchmark(
        manifest,
        settings,
        device=arguments.device,
        baseline=arguments.baseline,
        drops_slow=not arguments.no_drop,
    )
    benchmark.notes += notes
    benchmark.errors += coverage.errors
    if coverage.instances:
        benchmark.errors += options.unmet(manifest, query)
    else:  # Nothing is timed, which has an exit status of its own.
        named = map(manifest.plugins.named, arguments.plugin)
        benchmark.notes.append("no instance matches")
        benchmark.notes += [str(plugin) for plugin in named if plugin.state == "unavailable"]
    run = benchmark.run(requests, query.targets(), arguments.run)
    history.remember(run.folder)
    print(text.as_text(run, _SHOWN))
    return run.exit_status


def _sizes(winner: Winner) -> str:
    return f"m={winner.m} n={winner.n} k={winner.k}" + f" batch={winner.batch}" * (winner.batch > 1)


def select(arguments: argparse.Namespace) -> int:
    if bool(arguments.runs) == bool(arguments.check):
        raise MusterError("name either bench runs to select from, or a selection to --check")
    if arguments.check:
        return _check(arguments.check)
    selecting.require_replaceable(arguments.output)
    runs = [open_bench(folder) for folder in arguments.runs]
    for run in runs:
        for error in run.errors:
            warn(f"{run.folder}: {error}")
    if not (chosen := selecting.choose(runs, warn)):
        warn(f"there is nothing to select, so {arguments.output} was not written")
        return EXIT_NOTHING_RAN
    noisy = [(choice.winner, choice.doubt) for choice in chosen if choice.doubt]
    for winner, other in noisy:
        warn(f"at {_sizes(winner)}, the times of {winner.name} and {other.name} are too noisy to rank")
    if noisy and not arguments.accept_noise:
        advice = "time those problems again on a quiet device and name that run too, or pass --accept-noise"
        warn(f"{arguments.output} was not written; {advice}")
        return EXIT_FAILURE
    winners = selecting.save(arguments.output, chosen).winners
    _print_winners(winners)
    print(one_line(f"{counted(len(winners), 'winner')} saved in {arguments.output}"))
    return 0


def _check(path: Path) -> int:
    selection = read_selection(path)
    stale = list(stale_winners(selection))
    for winner, change in stale:
        print(one_line(f"{winner.pack}/{winner.name} at {_sizes(winner)} is invalid: {change}"))
    print(f"{len(selection.winners) - len(stale):,} of {counted(len(selection.winners), 'winner')} valid")
    return EXIT_FAILURE if stale else 0


def _print_winners(winners: Sequence[Winner]) -> None:
    for heading in dict.fromkeys((winner.signature, winner.device) for winner in winners):
        print(one_line(" on ".join(heading)))
        rows = [
            ["", _sizes(w), w.name, f"split_k={w.split_k}" * (w.split_k > 1), text.duration(w.seconds)]
            for w in winners
            if (w.signature, w.device) == heading
        ]
        print(table(rows))
