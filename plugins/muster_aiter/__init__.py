"""AITER's dense assembly GEMMs: an installed AITER's under `--plugin aiter`, and any tree's as a pack."""

import argparse
from pathlib import Path

import muster

__all__: list[str] = []


@muster.hookimpl
def muster_catalogue(manifest: muster.Manifest) -> None:
    from muster_aiter import catalogue, tree

    for entry in catalogue.entries(tree.installed()):
        manifest.add(entry)


@muster.hookimpl
def muster_commands() -> list[muster.Command]:
    return [muster.Command("aiter", "print a pack for the dense GEMMs of an AITER tree", _configure, _run)]


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tree", metavar="DIR", type=Path, help="a checkout of AITER, or its hsa folder")


def _run(options: argparse.Namespace) -> int:
    from muster_aiter import catalogue, tree

    catalogue.print_pack(tree.hsa_folder(options.tree))
    return 0
