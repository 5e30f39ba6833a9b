"""Loading what a command line names: its suites, and the manifest that it or they ask for."""

import argparse

from muster import Manifest
from muster.catalogue.manifest import load
from muster.catalogue.plugins import Plugins
from muster.catalogue.suites import Suite, find_suite


def load_sources(arguments: argparse.Namespace) -> tuple[Manifest, list[Suite]]:
    """Without --pack or --plugin, load the packs and plugins that the suites name.

    If one of the suites names neither, every installed plugin is loaded too.
    """
    packs, names = arguments.pack, arguments.plugin
    if not arguments.suite:
        return Manifest.load(packs, names), []
    plugins = Plugins()
    suites = [find_suite(name, plugins) for name in arguments.suite]
    if packs or names:
        return Manifest.load(packs, names), suites
    packs = [pack for suite in suites for pack in suite.packs]
    names = [name for suite in suites for name in suite.plugins]
    return load(packs, names, installed=not all(suite.packs or suite.plugins for suite in suites)), suites
