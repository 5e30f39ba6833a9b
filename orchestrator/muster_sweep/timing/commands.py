"""`muster bench` and `muster select`."""

import argparse
import math
from collections.abc import Iterator, Sequence

from muster import Instance, Manifest, MusterError, Problem
from muster.calling.selection_file import Winner, read_selection
from muster.catalogue.matching import Matcher
from muster.catalogue.suites import Suite
from muster.cli import options, sizes
from muster.cli.main import EXIT_FAILURE, EXIT_NOTHING_RAN
from muster.errors import unknown
from muster.terminal import counted, one_line, table, warn
from muster_sweep.planning.sources import load_sources
from muster_sweep.timing import selecting, text
from muster_sweep.timing.results import open_bench

_SHOWN = 10


def bench(arguments: argparse.Namespace) -> int:
    from muster_sweep.timing.benching import Bench
    from muster_sweep.timing.ranking import Settings

    problems, query = sizes.problems_of(arguments), options.query_of(arguments)
    if not problems and not arguments.suite:
        raise MusterError("name the problems to time: --m, --n and --k, --problems FILE.csv, or --suite NAME")
    if arguments.timeout is not None and not 0 < arguments.timeout < math.inf:
        raise MusterError(f"the timeout is a number of seconds above 0, not {arguments.timeout}")
    manifest, suites = load_sources(arguments)
    if arguments.device and arguments.device not in (devices := list(map(str, manifest.devices))):
        raise MusterError(unknown("device", arguments.device, devices))
    selected = list(options.selected(manifest, query))
    settings = Settings(level=arguments.level, timeout=arguments.timeout, keeps_losers=arguments.no_drop)
    run = Bench(manifest, settings, arguments.device, arguments.baseline)
    if suites:
        wishes = list(_suite_wishes(manifest, suites, selected, problems, run.notes, run.errors))
    else:
        _require_whole(problems, selected)
        wishes = [(instance, problems, False) for instance in selected]
    if not selected:
        run.notes.append("no instance matches")
        run.notes += [
            str(p) for p in map(manifest.plugins.named, arguments.plugin) if p.state == "unavailable"
        ]
    stored = run.run(wishes, query.targets(), arguments.run)
    print(text.as_text(stored, _SHOWN))
    return stored.exit_status


def _require_whole(problems: Sequence[Problem], instances: Sequence[Instance]) -> None:
    """Refuse a problem whose sizes suit none of the selected operations."""
    needs = sorted({instance.signature.operation.sizes for instance in instances}, key=len)
    for problem in problems:
        if needs and not any(problem.given().keys() >= set(sizes) for sizes in needs):
            missing = " and ".join(size for size in needs[0] if size not in problem.given())
            raise MusterError(f"only whole problems can be timed, and {problem} lacks {missing}")


def _suite_wishes(
    manifest: Manifest,
    suites: Sequence[Suite],
    selected: Sequence[Instance],
    problems: Sequence[Problem],
    notes: list[str],
    errors: list[str],
) -> Iterator[tuple[Instance, Sequence[Problem], bool]]:
    """Each tuple's instances among those selected. Problems, if any are given, replace the tuples' own."""
    matcher, chosen = Matcher(manifest), {(instance.pack, instance.name) for instance in selected}
    for test in (test for suite in suites for test in suite.tests):
        try:
            matches = [i for i in matcher.matching(test) if (i.pack, i.name) in chosen]
        except MusterError as error:
            errors.append(str(error))
            continue
        _require_whole(problems, matches)
        needed = set(test.signature.operation.sizes)
        if whole := problems or [problem for problem in test.problems if problem.given().keys() >= needed]:
            yield from ((instance, whole, not problems) for instance in matches)
        elif matches:
            notes.append(f"{test} has no sizes to time")


def _place(winner: Winner) -> str:
    return f"m={winner.m} n={winner.n} k={winner.k}" + f" batch={winner.batch}" * (winner.batch > 1)


def select(arguments: argparse.Namespace) -> int:
    if bool(arguments.runs) == bool(arguments.check):
        raise MusterError("name either bench runs to select from, or a selection to --check")
    if arguments.check:
        selection = read_selection(arguments.check)
        stale = list(selecting.stale(selection))
        for winner, change in stale:
            print(one_line(f"{winner.pack}/{winner.name} at {_place(winner)} is invalid: {change}"))
        print(f"{len(selection.winners) - len(stale):,} of {counted(len(selection.winners), 'winner')} valid")
        return EXIT_FAILURE if stale else 0
    selecting.require_replaceable(arguments.output)
    runs = [open_bench(folder) for folder in arguments.runs]
    for run in runs:
        for error in run.errors:
            warn(f"{run.folder}: {error}")
    if not (chosen := selecting.choose(runs, warn)):
        warn(f"there is nothing to select, so {arguments.output} was not written")
        return EXIT_NOTHING_RAN
    noisy = [(choice.winner, choice.rival) for choice in chosen if choice.rival]
    for winner, rival in noisy:
        warn(f"at {_place(winner)}, the times of {winner.name} and {rival.name} are too noisy to rank")
    if noisy and not arguments.accept_noise:
        advice = "time those problems again on a quiet device and name that run too, or pass --accept-noise"
        warn(f"{arguments.output} was not written; {advice}")
        return EXIT_FAILURE
    winners = selecting.save(arguments.output, chosen).winners
    for heading in dict.fromkeys((winner.signature, winner.device) for winner in winners):
        print(one_line(" on ".join(heading)))
        rows = [
            ["", _place(w), w.name, f"split_k={w.split_k}" * (w.split_k > 1), text.duration(w.seconds)]
            for w in winners
            if (w.signature, w.device) == heading
        ]
        print(table(rows))
    print(one_line(f"{counted(len(winners), 'winner')} saved in {arguments.output}"))
    return 0
