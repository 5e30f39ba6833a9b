"""How pytest is set up for a sweep."""

import os

#: This keeps the user's own pytest settings and plugins out of a sweep.
ENVIRONMENT = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": ""}
#: pytest's own plugins that a sweep does not need.
_UNUSED_PLUGINS = (
    *("assertion", "capture"),
    *("cacheprovider", "doctest", "faulthandler", "junitxml", "legacypath", "logging", "pastebin"),
    *("debugging", "monkeypatch", "python", "recwarn", "setuponly", "setupplan", "skipping", "subtests"),
    *("stepwise", "terminal", "threadexception", "tmpdir", "unittest", "unraisableexception", "warnings"),
)
#: Each option is one word: xdist takes a word that names a file here for a path to be translated.
OPTIONS = (
    *("--rootdir=/", f"-c{os.devnull}", "--noconftest"),
    *("-pmuster_sweep.workers.plugin", *(f"-pno:{name}" for name in _UNUSED_PLUGINS)),
)
