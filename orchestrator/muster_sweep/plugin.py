"""Registers `sweep`, `merge`, `repro` and `show`. What they need is imported only when they run."""

import argparse
from pathlib import Path
from typing import Any

from muster import Command, Instance, Manifest, hookimpl
from muster.cli import listing, options, sizes
from muster.cli.importing import import_for_good
from muster_sweep.planning.levels import LEVELS


def _configure_sweep(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--run", type=Path, metavar="DIR", help="where to store the run (default: a new folder in the cache)")
    add("--level", choices=LEVELS, type=str.lower, help="how hard to check")
    add("--suite", action="append", default=[], metavar="NAME", help="a registered suite, or a suite's file")
    add(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="for one launch (default: 10, and more for large problems)",
    )
    add(
        "-j",
        "--jobs",
        type=options.positive_integer,
        metavar="N",
        help="workers on each host (default: the cores, or up to 4 a GPU)",
    )
    add("--seed", type=int, help="changes every case's data, and moves derived sizes within their classes")
    add("--checker", choices=("device", "numpy"), help="default: device, wherever it can be built")
    add(
        "--work-limit",
        type=options.positive_integer,
        metavar="N",
        help="the most multiply-adds of a derived case, or of a suite's problem on the host",
    )
    add(
        "--quiet-device",
        action="store_true",
        default=None,
        help="leave out the cases that provoke races and stream faults on a GPU",
    )
    add("-x", "--exitfirst", action="store_true", help="stop at the first failure that is not a known one")
    add(
        "--lf",
        "--last-failed",
        dest="last_failed",
        action="store_true",
        help="run the instances that failed in the latest sweep, with its options",
    )
    add = parser.add_argument_group("large sweeps and CI").add_argument
    add("--resume", action="store_true", help="finish the run in --run DIR, or start it if there is none")
    add("--since", metavar="DIR", help="carry over that run's passes, where nothing has changed")
    add("--shard", metavar="I/N", help="run one of N even parts, counted from 1")
    add("--known", metavar="FILE", help="known failures, each with a reason and an expiry date")
    add(
        "--host",
        action="append",
        default=[],
        metavar="HOST",
        help="run on these ssh hosts: [USER@]NAME[//python=PATH][//ssh_config=FILE], or local (repeatable)",
    )
    options.add_filters(parser)
    sizes.add_sizes(parser)


def _configure_repro(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("instance", metavar="NAME", help="an instance's name, or pack/name")
    add("--case", required=True, help="a case as a sweep prints it, such as m=8,n=8,k=72,probe=real")
    add("--save", type=Path, metavar="FILE.npz", help="save the operands, the bounds and the output")
    add("--device", help="such as cuda:1 (default: the first that can run the instance)")
    add(
        "--checker",
        choices=("device", "numpy"),
        help="default: numpy for one launch, which adds no other kernel",
    )
    options.add_sources(parser)


def _configure_merge(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", type=Path, nargs="+", metavar="DIR", help="every shard's run")
    parser.add_argument("--run", type=Path, required=True, metavar="DIR", help="where to store the whole")


def _configure_show(parser: argparse.ArgumentParser) -> None:
    listing.configure_show(parser)
    add = parser.add_argument_group("cases").add_argument
    add("--cases", action="store_true", help="also list the cases that a sweep would run")
    add("--level", choices=LEVELS, type=str.lower, help="list the cases of this level")
    add("--seed", type=int, help="list the cases of this seed")


def _show(arguments: argparse.Namespace) -> int:
    def cases(manifest: Manifest, instance: Instance) -> dict[str, Any]:
        if not (arguments.cases or arguments.level or arguments.seed is not None):
            return {}
        from muster_sweep.planning.listing import listed_cases

        given = {key: value for key in ("level", "seed") if (value := getattr(arguments, key)) is not None}
        return listed_cases(manifest, instance, sizes.problems_of(arguments), **given)

    return listing.run_show(arguments, cases)


def _run(arguments: argparse.Namespace) -> int:
    import_for_good("muster_sweep.commands")
    from muster_sweep import commands

    return int(getattr(commands, arguments.command)(arguments))


@hookimpl
def muster_commands() -> list[Command]:
    return [
        Command("sweep", "check instances against their contracts", _configure_sweep, _run),
        Command("merge", "join a sweep's shards, if they are complete", _configure_merge, _run),
        Command("repro", "rerun one case in the foreground", _configure_repro, _run),
        Command("show", "show one instance's whole contract, and its cases", _configure_show, _show),
    ]
