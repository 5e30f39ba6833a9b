"""Registers `bench` and `select`. What they need is imported only when they run."""

import argparse
from pathlib import Path

from muster import Command, hookimpl
from muster.cli import options, sizes


def _configure_bench(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--run", type=Path, metavar="DIR", help="where to store the run (default: a new folder in the cache)")
    add(
        "--suite", action="append", default=[], metavar="NAME", help="take problems from a suite, or its file"
    )
    add(
        "--level",
        choices=("quick", "default", "deep"),
        default="default",
        type=str.lower,
        help="how hard each problem is checked before it is timed",
    )
    add("--timeout", type=float, metavar="SECONDS", help="for one launch, as in a sweep")
    add("--device", help="such as cuda:1 (default: the first that can run an instance)")
    add("--no-drop", action="store_true", help="time clear losers as carefully as the best, as for a diff")
    add("--baseline", metavar="PLUGIN", help="whose instances to compare with (default: cublas, on CUDA)")
    add("--no-baseline", dest="baseline", action="store_const", const="", help="compare with none")
    options.add_filters(parser)
    sizes.add_sizes(parser)


def _configure_select(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="*", type=Path, metavar="DIR", help="the folders of bench runs")
    add("-o", "--output", type=Path, default="selection.json", metavar="FILE", help="default: %(default)s")
    add("--accept-noise", action="store_true", help="save winners even from times too noisy to rank")
    add("--check", type=Path, metavar="FILE", help="instead, fail if a selection's winners have changed")


def _bench(arguments: argparse.Namespace) -> int:
    from muster_sweep.timing.commands import bench

    return bench(arguments)


def _select(arguments: argparse.Namespace) -> int:
    from muster_sweep.timing.commands import select

    return select(arguments)


@hookimpl
def muster_commands() -> list[Command]:
    return [
        Command("bench", "time the instances that pass on each problem", _configure_bench, _bench),
        Command(
            "select", "save the best instance for each problem of bench runs", _configure_select, _select
        ),
    ]
