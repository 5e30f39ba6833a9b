"""Registers `report`."""

import argparse
from pathlib import Path

from muster import Command, hookimpl


def _configure_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="DIR", help="a sweep's folder")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def _report(arguments: argparse.Namespace) -> int:
    from muster_sweep.reporting import text
    from muster_sweep.runs.results import open_run

    run = open_run(arguments.run)
    print(text.as_json(run) if arguments.format == "json" else text.as_text(run, with_table=True))
    return 0


@hookimpl
def muster_commands() -> list[Command]:
    return [Command("report", "render a stored run", _configure_report, _report)]
