"""`check` runs a function with the patches that its caller has made."""

import ctypes
import importlib
import io
import os
import pickle
import sys
import threading
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import muster
from muster_sweep import check
from muster_sweep.functions.patches import Patches, attributes_read
from muster_sweep.functions.pickling import pickled, unpickled

OPS = """
import collections, functools, logging, os, sys, threading, types
import numpy as np

SCALE, TABLE, HANDLE, LOCK = 1, {"scale": 1}, id(object()), None
_is_ready, _state, BACKEND = False, None, None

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

def _gain(value=1):
    other = Config()
    other.factor = other.own
    return value

def _start():
    global _is_ready, _state
    _is_ready, _state = "cpu", threading.Lock()

def _backend():
    global BACKEND
    BACKEND = BACKEND or "plain"
    return {"plain": 1, "fast": 2}[BACKEND]

REGISTRY = {"best": helper}

def constant(value):
    return lambda: value

Tile = collections.namedtuple("Tile", "scale")
SCALAR, ARRAY, TILE, OPTIONS = np.float32(1), np.ones(1, "f4"), Tile(1), types.SimpleNamespace(gain=1)
BY_DTYPE, HOOKS, PARTIAL, MADE = {np.dtype("f4"): helper}, [], functools.partial(int, 1), constant(1)
WIDE, LONG, LARGE = 1 << 40, [1] * 5000, np.ones((1 << 20) + 1, "f4")
TUNED, STARTED, FLAGS, PLANS = {}, set(), {"is_ready": False}, []
LOG, STREAM, PID = logging.getLogger("ops"), sys.stderr, os.getpid()

def _more():
    if "cpu" not in STARTED and not FLAGS["is_ready"]:
        STARTED.add("cpu")
        FLAGS["is_ready"] = True
        PLANS.append(threading.Lock())
    assert PLANS and LOG and STREAM and PID == os.getpid()
    scale = SCALAR * ARRAY[0] * TILE[0] * OPTIONS.gain * BY_DTYPE[ARRAY.dtype]() * PARTIAL() * MADE()
    scale *= (WIDE >> 40) * LONG[-1] * LARGE[0] * _gain()
    return scale * TUNED.setdefault((1, 1), 1) + sum(hook() for hook in HOOKS)

@functools.wraps(helper)
def _scale():
    return SCALE * TABLE["scale"] * config.own * config.scale() * helper() * REGISTRY["best"]() * np.exp(0)

def matmul(a, b):
    if not _is_ready:
        _start()
    with _state:
        assert HANDLE and not LOCK
        return a @ b * np.float32(_scale() * _more() * _backend())
"""
PATCHES = {
    "a constant": lambda ops: mock.patch.object(ops, "SCALE", 2),
    "a wide integer": lambda ops: mock.patch.object(ops, "WIDE", 1 << 41),
    "a long list": lambda ops: mock.patch.object(ops, "LONG", [1] * 4999 + [2]),
    "a default": lambda ops: nullcontext(setattr(ops._gain, "__defaults__", (2,))),
    "an item": lambda ops: mock.patch.dict(ops.TABLE, scale=2),
    "an object's attribute": lambda ops: mock.patch.object(ops.config, "own", 2),
    "what a method reads": lambda ops: mock.patch.object(ops.config, "factor", 2),
    "a class's attribute": lambda ops: mock.patch.object(ops.Config, "shared", 2),
    "a helper": lambda ops: mock.patch.object(ops, "helper", lambda: 2),
    "a registry's entry": lambda ops: mock.patch.dict(ops.REGISTRY, best=lambda: 2),
    "a NumPy scalar": lambda ops: mock.patch.object(ops, "SCALAR", np.float32(2)),
    "an array": lambda ops: mock.patch.object(ops, "ARRAY", np.full(1, 2, "f4")),
    "a named tuple": lambda ops: mock.patch.object(ops, "TILE", ops.Tile(2)),
    "a namespace's attribute": lambda ops: mock.patch.object(ops.OPTIONS, "gain", 2),
    "a table of functions": lambda ops: mock.patch.dict(ops.BY_DTYPE, {np.dtype("f4"): lambda: 2}),
    "a list of functions": lambda ops: mock.patch.object(ops, "HOOKS", [ops.helper]),
    "a partial function": lambda ops: mock.patch.object(ops, "PARTIAL", partial(int, 2)),
    "a factory's function": lambda ops: mock.patch.object(ops, "MADE", ops.constant(2)),
    "a choice with a lazy default": lambda ops: mock.patch.object(ops, "BACKEND", "fast"),
    "a tuned setting": lambda ops: mock.patch.dict(ops.TUNED, {(1, 1): 2}),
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


def test_what_belongs_to_a_process_stays_its_own(fresh, monkeypatch):
    ops, one = fresh(), np.ones((1, 1), "f4")
    ops.LOG, ops.STREAM = mock.Mock(), io.StringIO()
    data = pickled(ops.matmul, ())
    monkeypatch.setattr(os, "getpid", os.getppid)
    fresh()
    assert unpickled(data)[0](one, one) == 1
    assert not Patches.are_applied


@pytest.mark.parametrize(("name", "is_patch"), [("TABLE_FD", False), ("STAGES", True)])
def test_a_file_descriptor_stays_its_own_but_a_number_that_equals_one_does_not(fresh, name, is_patch):
    with Path(__file__).open() as ours, Path(__file__).open() as theirs:
        setattr(ops := fresh(), name, ours.fileno())
        data = pickled(lambda: (ops.TABLE_FD, ops.STAGES), ())
        setattr(other := fresh(), name, theirs.fileno())
        unpickled(data)
        assert getattr(other, name) == (ours if is_patch else theirs).fileno()


def test_the_state_of_pytest_and_of_any_folder_of_packages_is_no_patch(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "elsewhere.py").write_text("STATE = None\ndef is_on():\n    return STATE is not None")
    monkeypatch.syspath_prepend(folder)
    (library := importlib.import_module("elsewhere")).STATE = threading.Lock()

    def function(a):
        assert library.is_on() == a

    places = [own.place for own in attributes_read(function, lambda _: True, pickle.dumps)]
    assert not [place for place in places if place[0].startswith(("elsewhere", "_pytest"))]


def test_an_address_in_the_heap_stays_its_own(fresh):
    block = ctypes.create_string_buffer(4096)
    (ops := fresh()).HANDLE = ctypes.addressof(block) + 16
    data = pickled(ops.matmul, ())
    (theirs := fresh()).HANDLE = handle = ops.HANDLE - 16
    unpickled(data)
    assert handle == theirs.HANDLE


@pytest.mark.slow
def test_the_state_of_a_layer_and_its_parts_reaches_the_executor(fresh):
    torch = pytest.importorskip("torch", reason="needs PyTorch")

    def with_model():
        (ops := fresh()).model = torch.nn.Sequential(torch.nn.Dropout(1), torch.nn.Linear(1, 1, bias=False))
        return ops

    ops = with_model()
    torch.nn.init.constant_(ops.model.eval()[1].weight, 3)
    data = pickled(lambda a: ops.model(a), ())
    with_model()
    assert unpickled(data)[0](torch.ones(1)) == 3


@pytest.mark.parametrize(
    ("name", "value"),
    [("LOCK", threading.Lock()), ("helper", mock.Mock()), ("LARGE", np.zeros((1 << 20) + 1, "f4"))],
)
def test_a_patch_that_cannot_be_sent_is_refused(fresh, name, value):
    setattr(ops := fresh(), name, value)
    data = pickled(ops.matmul, ())
    fresh()
    with pytest.raises(muster.LoadError, match=f"patched_ops.{name} was set after"):
        unpickled(data)


def test_one_changed_element_of_a_large_array_is_refused(fresh):
    (ops := fresh()).LARGE[1] = 2
    data = pickled(ops.matmul, ())
    fresh()
    with pytest.raises(muster.LoadError, match=r"patched_ops\.LARGE was set after"):
        unpickled(data)


@pytest.mark.slow
def test_a_patch_fails_its_check_and_no_later_one(fresh):
    keys = {"arrays": "numpy", "a": "f32:row", "b": "f32:col", "out": "f32:row", "level": "quick"}
    ops = fresh()
    with PATCHES["a library's function"](ops), pytest.raises(AssertionError, match="wrong"):
        check(ops.matmul, **keys, problems=muster.Problem(1, 1, 1))
    assert check(ops.matmul, **keys).verdict == "passed"
