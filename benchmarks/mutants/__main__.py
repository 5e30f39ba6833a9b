"""Races that nobody chose: real machine code, with one synchronising instruction made a NOP.

    python benchmarks/mutants build DIR             needs nvcc, Triton and CUTLASS, but no GPU
    python benchmarks/mutants run DIR [METHOD ...]  needs an H100, and compute-sanitizer for racecheck
    python benchmarks/mutants table DIR             prints the results so far

The methods are quiet, seed0, seed1 and seed2 (the default level), deep and racecheck. Each adds its results
to DIR/results.jsonl. Compilers emit spare barriers, so a mutant counts as faulty only once some method shows
it. The exit status is 1 if a sweep fails an original, or a method cannot judge an instance.
"""

import argparse
import sys
import time
from fnmatch import fnmatch
from pathlib import Path

import methods
from tally import Tally, original_of


def chosen(tally: Tally, method: str, arguments: argparse.Namespace) -> list[str]:
    """The mutants that a method is to run, and their originals."""
    names = {name for name in tally.mutants if any(fnmatch(name, glob) for glob in arguments.name or "*")}
    if arguments.subtle:
        names -= tally.found("quiet")
    if arguments.faulty:
        names &= tally.faulty()
    if method == "deep" or arguments.missed:
        names -= tally.found_by_every_seed()
    return sorted(names | set(map(original_of, names)))


def racecheck(pack: Path, names: list[str], seconds: float) -> dict[str, str]:
    """It can say nothing of a kernel's mutants unless it passes that kernel."""
    outcomes = methods.racecheck(pack, sorted(set(map(original_of, names))), seconds)
    judged = [n for n in names if n not in outcomes and outcomes[original_of(n)] == methods.PASSED]
    return outcomes | methods.racecheck(pack, judged, seconds)


def run(tally: Tally, arguments: argparse.Namespace) -> None:
    pack = arguments.folder / "pack.json"
    for method in arguments.methods or methods.METHODS:
        if not (names := chosen(tally, method, arguments)):
            continue
        started = time.monotonic()
        if method == "racecheck":
            outcomes = racecheck(pack, names, arguments.racecheck_seconds)
        else:
            outcomes = methods.sweep(pack, names, method, arguments.timeout)
        tally.add(method, seconds := time.monotonic() - started, outcomes)
        failed = sum(map(methods.shows_fault, outcomes.values()))
        print(f"{method}: {failed} of {len(names)} failed in {seconds:.0f} s", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=("build", "run", "table"))
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("methods", nargs="*", metavar="METHOD", help="default: all")
    parser.add_argument("--name", action="append", metavar="GLOB", help="only these mutants (repeatable)")
    parser.add_argument("--subtle", action="store_true", help="leave out those that the quiet sweep found")
    parser.add_argument("--missed", action="store_true", help="leave out those that every seed found")
    parser.add_argument("--faulty", action="store_true", help="only those that have been shown to be faulty")
    parser.add_argument(
        "--timeout", type=float, default=2, metavar="SECONDS", help="for one launch, below the deep level"
    )
    parser.add_argument("--racecheck-seconds", type=float, default=25, help="for one instance")
    arguments = parser.parse_args()
    if unknown := set(arguments.methods) - set(methods.METHODS):
        parser.error(f"{', '.join(sorted(unknown))} is none of {', '.join(methods.METHODS)}")
    if arguments.command == "build":
        import building

        building.build(arguments.folder)
        return 0
    tally = Tally(arguments.folder)
    if arguments.command == "run":
        run(tally, arguments)
    print(*tally.table(), "", *tally.remarks(), *tally.errors(), sep="\n")
    return int(bool(tally.errors()))


if __name__ == "__main__":
    sys.exit(main())
