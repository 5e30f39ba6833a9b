"""The options that every command shares: sources and filters."""

import argparse

from muster.catalogue.manifest import Manifest
from muster.catalogue.query import Query, named
from muster.catalogue.view import View
from muster.errors import MusterError, unknown
from muster.files.fields import several
from muster.terminal import warn

_FILTERS = {
    "name": ("GLOB", "instance names"),
    "op": ("OP", "gemm, reduce or epilogue"),
    "target": ("TARGET", "host, sm_90 (with sm_90a), gfx942, … or a glob"),
    "a": ("TYPE", "such as f16:row, f16 or row"),
    "b": ("TYPE", "as for --a"),
    "out": ("TYPE", "as for --a"),
    "acc": ("DTYPE", "the accumulator's dtype"),
    "epilogue": ("EPILOGUE", "a name or an expression"),
    "where": ("EXPRESSION", "such as \"tile_m >= 128 and split != 'none'\""),
}


def add_sources(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sources (repeatable; given either, nothing else is selected)")
    group.add_argument("--pack", action="append", default=[], metavar="FILE", help="a pack in YAML or JSON")
    group.add_argument("--plugin", action="append", default=[], metavar="NAME", help="an installed plugin")


def add_filters(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    group = parser.add_argument_group("filters (repeatable)")
    for name, (metavar, text) in _FILTERS.items():
        group.add_argument(f"--{name}", action="append", default=[], metavar=metavar, help=text)


def load_manifest(arguments: argparse.Namespace) -> Manifest:
    manifest = Manifest.load(arguments.pack, arguments.plugin)
    for error in manifest.errors:
        warn(error)
    for plugin in map(manifest.plugins.named, arguments.plugin):
        if plugin.state == "unavailable":
            warn(plugin)
    return manifest


def query_of(arguments: argparse.Namespace) -> Query:
    return Query(**{name: tuple(getattr(arguments, name)) for name in _FILTERS})


def selected(manifest: Manifest, query: Query) -> View:
    operations = [name.lower() for name in manifest.plugins.operations]
    for op in query.ops():
        if op not in operations:
            raise MusterError(unknown("op", op, operations))
    return query.select(manifest)


def unmet(manifest: Manifest, query: Query) -> list[str]:
    """An error for each name that matches no instance, and each named plugin that is unavailable."""
    errors = [str(plugin) for plugin in manifest.named_plugins if plugin.state == "unavailable"]
    everything = View.of(manifest)
    return errors + [
        f"--name {name} matches no instance" for name in several(query.name) if not named(everything, [name])
    ]


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)
