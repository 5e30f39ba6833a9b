"""`muster inspect`."""

import argparse
from pathlib import Path

from muster.terminal import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a cubin, fatbin, hsaco or offload bundle")
    parser.add_argument(
        "--format", choices=("text", "json", "pack"), default="text", help="`pack` prints a starter pack"
    )


def run(arguments: argparse.Namespace) -> int:
    from muster.binaries import describing, read_members
    from muster.cli import starter

    render = {"text": describing.as_text, "json": describing.as_json, "pack": starter.starter_pack}
    print(printable(render[arguments.format](arguments.file, read_members(arguments.file))))
    return 0
