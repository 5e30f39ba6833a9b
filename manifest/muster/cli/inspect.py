"""`muster inspect`."""

import argparse
from pathlib import Path

from muster.errors import MusterError
from muster.terminal import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, metavar="FILE", help="a cubin, fatbin, hsaco, offload bundle or shared object"
    )
    parser.add_argument(
        "--format", choices=("text", "json", "pack"), default="text", help="`pack` prints a starter pack"
    )


def run(arguments: argparse.Namespace) -> int:
    from muster.binaries import describing, embedded, read_members
    from muster.cli import starter

    render = {"text": describing.as_text, "json": describing.as_json, "pack": starter.starter_pack}
    path, is_for_host = arguments.file, embedded.is_for_host(arguments.file)
    if is_for_host and arguments.format == "pack":
        raise MusterError(
            f"{path} is a file for the host, from which a `module` step cannot load kernels; "
            "call one of its functions in a `library` step"
        )
    members = embedded.read_embedded(path) if is_for_host else read_members(path)
    print(printable(render[arguments.format](path, members)))
    return 0
