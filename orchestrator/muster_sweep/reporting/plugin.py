"""Registers `report` and `diff`. What they need is imported only when they run."""

import argparse
import math
from pathlib import Path

from muster import Command, hookimpl
from muster_sweep.reporting.format_names import DIFF_FORMATS, FORMATS


def _add_output(parser: argparse.ArgumentParser, formats: tuple[str, ...]) -> None:
    add = parser.add_argument
    add("--format", choices=formats, type=str.lower, help="default: as the suffix of FILE says, or text")
    add("-o", "--output", type=Path, metavar="FILE", help="write to a file rather than to stdout")


def _configure_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run", type=Path, nargs="?", metavar="DIR", help="a sweep or a bench run (default: the latest)"
    )
    _add_output(parser, tuple(FORMATS))


def _percentage(text: str) -> float:
    try:
        if 0 <= (value := float(text.strip().removesuffix("%"))) < math.inf:
            return value / 100
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a percentage such as 5, not {text!r}")


def _configure_diff(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "old",
        type=Path,
        nargs="?",
        metavar="OLD",
        help="a run's folder, a pack, or saved `muster list --format json` (default: the last run but one)",
    )
    add("new", type=Path, nargs="?", metavar="NEW", help="as OLD (default: the latest run)")
    _add_output(parser, DIFF_FORMATS)
    add(
        "--check",
        action="store_true",
        help="exit with 1 on a regression: a new failure, a lost signature or a slower kernel",
    )
    add(
        "--threshold",
        type=_percentage,
        metavar="PERCENT",
        help="for bench runs, the least change in time that counts (default: 5)",
    )


def _report(arguments: argparse.Namespace) -> int:
    from muster_sweep.reporting.commands import report

    return report(arguments)


def _diff(arguments: argparse.Namespace) -> int:
    from muster_sweep.reporting.commands import diff

    return diff(arguments)


@hookimpl
def muster_commands() -> list[Command]:
    return [
        Command("report", "render a stored run", _configure_report, _report),
        Command("diff", "compare two manifests or runs", _configure_diff, _diff),
    ]
