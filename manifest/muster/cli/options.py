"""The options that every command shares: sources and filters."""

import argparse
import re

from muster.catalogue.manifest import Manifest, opt_in_hint
from muster.catalogue.project import enter_project
from muster.catalogue.query import Query, named
from muster.catalogue.view import View
from muster.errors import MusterError, closest, unknown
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
    group = parser.add_argument_group(
        "sources (repeatable; default: those of [tool.muster] in pyproject.toml, or else what is installed)"
    )
    group.add_argument("pack_files", nargs="*", default=[], metavar="PACK", help="as --pack")
    group.add_argument("--pack", action="append", default=[], metavar="FILE", help="a pack in YAML or JSON")
    group.add_argument("--plugin", action="append", default=[], metavar="NAME", help="an installed plugin")


def add_filters(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    group = parser.add_argument_group("filters (repeatable)")
    for name, (metavar, text) in _FILTERS.items():
        group.add_argument(f"--{name}", action="append", default=[], metavar=metavar, help=text)


def take_project_sources(arguments: argparse.Namespace) -> None:
    """Select the project's packs and plugins, unless the command line names its own."""
    if not (arguments.pack or arguments.plugin):
        project = enter_project()
        arguments.pack, arguments.plugin = list(map(str, project.packs)), list(project.plugins)


def load_manifest(arguments: argparse.Namespace) -> Manifest:
    take_project_sources(arguments)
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
    if not (found := query.select(manifest)):
        everything = View.of(manifest)
        for name in several(query.name):
            if not named(everything, [name]) and (advice := _advice(manifest, name)):
                warn(f"--name {name} matches no instance{advice}")
    return found


def _advice(manifest: Manifest, name: str) -> str:
    """Where else the name may be, and what else may be meant."""
    return opt_in_hint(manifest) + _suggestion(View.of(manifest), name)


def _suggestion(instances: View, name: str) -> str:
    """A wider glob that does match, or else a name that is spelt nearly alike."""
    for glob in (f"*{name.strip('*')}*", f"*{name.strip('*').lower()}*"):
        if count := len(named(instances, [glob])):
            return f"; did you mean {glob!r}, which matches {count:,}?"
    close = None if re.search(r"[*?\[]", name) else closest(name, instances.near(name))
    return f"; did you mean {close!r}?" if close else ""


def unmet(manifest: Manifest, query: Query) -> list[str]:
    """An error for each name that matches no instance, and each named plugin that is unavailable."""
    errors = [str(plugin) for plugin in manifest.named_plugins if plugin.state == "unavailable"]
    everything = View.of(manifest)
    return errors + [
        f"--name {name} matches no instance{_advice(manifest, name)}"
        for name in several(query.name)
        if not named(everything, [name])
    ]


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)
