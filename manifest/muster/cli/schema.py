"""`muster schema`."""

import argparse
import json


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=("pack", "suite", "known"), type=str.lower)


def run(arguments: argparse.Namespace) -> int:
    from muster.catalogue.schemas import SCHEMAS

    print(json.dumps(SCHEMAS[arguments.kind], indent=2))
    return 0
