"""`check` runs a function with the patches that its caller has made."""

import importlib
import sys
import threading
from unittest import mock

import numpy as np
import pytest

import muster
from muster_sweep import check
from muster_sweep.functions.pickling import pickled, unpickled

OPS = """
import functools, os, threading
import numpy as np

SCALE, TABLE, HANDLE, LOCK = 1, {"scale": 1}, id(object()), None
_is_ready, _state = False, None

class Config:
    shared = 1
    def __init__(self):
        self.own = 1
    def scale(self):
        return self.shared * self.factor
config = Config()
vars(config)["factor"] = 1

def helper():
    return 1

def _start():
    global _is_ready, _state
    _is_ready, _state = True, threading.Lock()

REGISTRY = {"best": helper}

@functools.wraps(helper)
def _scale():
    return SCALE * TABLE["scale"] * config.own * config.scale() * helper() * REGISTRY["best"]() * np.exp(0)

def matmul(a, b):
    if not _is_ready:
        _start()
    with _state:
        assert HANDLE and not LOCK
        return a @ b * np.float32(_scale())
"""
PATCHES = {
    "a constant": lambda ops: mock.patch.object(ops, "SCALE", 2),
    "an item": lambda ops: mock.patch.dict(ops.TABLE, scale=2),
    "an object's attribute": lambda ops: mock.patch.object(ops.config, "own", 2),
    "what a method reads": lambda ops: mock.patch.object(ops.config, "factor", 2),
    "a class's attribute": lambda ops: mock.patch.object(ops.Config, "shared", 2),
    "a helper": lambda ops: mock.patch.object(ops, "helper", lambda: 2),
    "a registry's entry": lambda ops: mock.patch.dict(ops.REGISTRY, best=lambda: 2),
    "a library's function": lambda ops: mock.patch.object(np, "exp", lambda x: 2),
}


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Imports the module anew, as an executor does."""
    (tmp_path / "patched_ops.py").write_text(OPS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(np, "exp", np.exp)
    monkeypatch.setattr("muster_sweep.functions.patches.Patches.are_applied", False)

    def fresh():
        sys.modules.pop("patched_ops", None)
        return importlib.import_module("patched_ops")

    yield fresh
    sys.modules.pop("patched_ops")


@pytest.mark.parametrize("patch", PATCHES)
def test_a_patch_reaches_the_executor(fresh, patch):
    ops, one = fresh(), np.ones((1, 1), "f4")
    with PATCHES[patch](ops):
        assert ops.matmul(one, one) == 2
        data = pickled(lambda a, b: ops.matmul(a, b), ())
    handle = (theirs := fresh()).HANDLE
    assert unpickled(data)[0](one, one) == 2
    assert handle == theirs.HANDLE


@pytest.mark.parametrize(("name", "value"), [("LOCK", threading.Lock()), ("helper", mock.Mock())])
def test_a_patch_that_cannot_be_sent_is_refused(fresh, name, value):
    setattr(ops := fresh(), name, value)
    data = pickled(ops.matmul, ())
    fresh()
    with pytest.raises(muster.LoadError, match=f"patched_ops.{name} was set after"):
        unpickled(data)


@pytest.mark.slow
def test_a_patch_fails_its_check_and_no_later_one(fresh):
    keys = {"arrays": "numpy", "a": "f32:row", "b": "f32:col", "out": "f32:row", "level": "quick"}
    ops = fresh()
    with PATCHES["a library's function"](ops), pytest.raises(AssertionError, match="wrong"):
        check(ops.matmul, **keys, problems=muster.Problem(1, 1, 1))
    assert check(ops.matmul, **keys).verdict == "passed"
