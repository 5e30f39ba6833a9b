"""The pytest plugin that a sweep's controller and its workers both load."""

import pytest
import xdist.plugin


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """Given xdist's name instead, pytest would search all entry points for it."""
    pluginmanager.register(xdist.plugin)


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.unregister(name="fixtures")  # It would search every plugin, and `-p` cannot bar it.
    if given := getattr(config, "workerinput", None):
        from muster_sweep.workers.worker import Worker  # The controller needs none of what this imports.

        config.pluginmanager.register(Worker(given))
