"""Loading what a command line names: its suites, and the manifest that it or they ask for."""

import argparse

from muster import Manifest
from muster.catalogue.manifest import load
from muster.catalogue.plugins import Plugins
from muster.catalogue.project import enter_project
from muster.catalogue.suites import Suite, find_suite
from muster.cli import options


def load_sources(
    arguments: argparse.Namespace, loaded: Plugins | None = None
) -> tuple[Manifest, list[Suite]]:
    """Without --pack or --plugin, load the packs and plugins that the suites name.

    A suite that names neither takes the project's or, if that has none, every installed plugin.
    """
    if not arguments.suite:
        options.take_project_sources(arguments)
        return load(arguments.pack, arguments.plugin, not (arguments.pack or arguments.plugin), loaded), []
    packs, names = arguments.pack, arguments.plugin
    plugins = Plugins()
    suites = [find_suite(name, plugins) for name in arguments.suite]
    if packs or names:
        return Manifest.load(packs, names), suites
    suites = [enter_project().completed(suite) for suite in suites]
    packs = [pack for suite in suites for pack in suite.packs]
    names = [name for suite in suites for name in suite.plugins]
    return load(packs, names, installed=not all(suite.packs or suite.plugins for suite in suites)), suites
