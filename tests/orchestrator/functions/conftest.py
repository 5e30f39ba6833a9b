import importlib
import sys
import textwrap

import pytest

from muster_sweep.functions.native_contexts import NativeContexts
from muster_sweep.functions.patches import Patches

#: `NATIVE` stands for a native library's state, which nothing can send.
PRELUDE = """
import collections, contextlib, contextvars, functools, importlib, threading, types
import numpy as np
NATIVE = threading.Event()
class Box:
    def __init__(self, **fields):
        vars(self).update(fields)
"""


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Imports a module anew, as an executor does."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(Patches, "applied", [])
    monkeypatch.setattr(Patches, "_imported", {})
    monkeypatch.setattr(NativeContexts, "_seen", {})

    def fresh(source=None):
        if source:
            (tmp_path / "stateful.py").write_text(PRELUDE + textwrap.dedent(source))
        sys.modules.pop("stateful", None)
        return importlib.import_module("stateful")

    yield fresh
    sys.modules.pop("stateful", None)
