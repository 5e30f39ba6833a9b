"""How pytest is set up for a sweep. This is also the plugin that makes an xdist worker one of Muster's."""

import os

import pytest
import xdist.plugin

#: This keeps the user's own pytest settings and plugins out of a sweep.
ENVIRONMENT = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": ""}
#: pytest's own plugins that a sweep does not need.
_UNUSED_PLUGINS = (
    *("cacheprovider", "doctest", "faulthandler", "junitxml", "legacypath", "logging", "pastebin"),
    *("debugging", "monkeypatch", "python", "recwarn", "setuponly", "setupplan", "skipping", "subtests"),
    *("stepwise", "terminal", "threadexception", "tmpdir", "unittest", "unraisableexception", "warnings"),
)
#: Each option is one word: xdist takes a word that names a file here for a path to be translated.
OPTIONS = (
    *("--rootdir=/", f"-c{os.devnull}", "--noconftest", "--assert=plain", "--capture=no"),
    *(f"-p{__name__}", *(f"-pno:{name}" for name in _UNUSED_PLUGINS)),
)


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """Given xdist's name instead, pytest would search all entry points for it."""
    pluginmanager.register(xdist.plugin)


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.unregister(name="fixtures")  # It would search every plugin, and `-p` cannot bar it.
    if given := getattr(config, "workerinput", None):
        from muster_sweep.workers.worker import Worker  # The controller needs none of what this imports.

        config.pluginmanager.register(Worker(given))
