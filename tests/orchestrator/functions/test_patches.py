"""`check` runs a function with the patches that its caller has made."""

import ctypes
import importlib
import io
import os
import pickle
import socket
import sys
import tempfile
import threading
from contextlib import nullcontext
from fractions import Fraction
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import muster
from muster_sweep import check
from muster_sweep.functions.attributes import Read
from muster_sweep.functions.patches import Patches
from muster_sweep.functions.pickling import pickled, unpickled

OPS = """
import collections, dataclasses, fractions, functools, logging, math, os, pathlib, sys, threading, types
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

def jitted():
    import triton
    return triton.jit(helper)

def constant(value):
    return lambda: value

Tile = collections.namedtuple("Tile", "scale")
SCALAR, ARRAY, TILE, OPTIONS = np.float32(1), np.ones(1, "f4"), Tile(1), types.SimpleNamespace(gain=1)
BY_DTYPE, HOOKS, PARTIAL, MADE = {np.dtype("f4"): helper}, [], functools.partial(int, 1), constant(1)
WIDE, LONG, LARGE = 1 << 40, [1] * 5000, np.ones((1 << 20) + 1, "f4")
TUNED, STARTED, FLAGS, PLANS = {}, set(), {"is_ready": False}, []
LOG, STREAM, PID = logging.getLogger("ops"), sys.stderr, os.getpid()

@dataclasses.dataclass(slots=True)
class Slotted:
    factor: int = 1

class Holder:
    factor = 1
    def __init__(self):
        self.lock = threading.Lock()
    def run(self):
        return self.factor
    @functools.cached_property
    def tile(self):
        return 1
    @functools.cached_property
    def scratch(self):
        return np.full(1, os.getpid())

class Options(dict):
    __getattr__ = dict.__getitem__

class Heir(Holder):
    pass

KEPT, SLOTTED, HOLDERS, RECORDS, NAMED = Holder(), Slotted(), [Holder()], [], Options(factor=1)
MIXED, ORDERED, FOLDER = {"factor": 1, "lock": threading.Lock()}, collections.OrderedDict(), pathlib.Path("a")
UNNAMED, CLOSED, LOCAL, SLOTS = Holder(), Holder(), threading.local(), {"handle": None}
CACHE = {}
_TILE = _IS_FAST = _CHOSEN = _CONTEXT = None

@functools.cache
def settings():
    return Holder()

@functools.cache
def table():
    return {"factor": 1}

@functools.cache
def cached_scale():
    return SCALE

def scaled_by(holder):
    return lambda function: functools.wraps(function)(lambda: function() * holder.factor)

@scaled_by(CLOSED)
def decorated():
    return 1

def tile():
    global _TILE
    _TILE = _TILE or 1
    return _TILE

def is_fast():
    global _IS_FAST
    if _IS_FAST is None:
        _IS_FAST = False
    return _IS_FAST

def chosen():
    global _CHOSEN
    if _CHOSEN is None:
        _CHOSEN = Slotted()
    return _CHOSEN

def context():
    global _CONTEXT
    if _CONTEXT is None:
        _CONTEXT = Holder()
    return _CONTEXT

def begin():
    CACHE[0] = KEPT
    LOCAL.is_begun, SLOTS["handle"] = True, threading.Lock()

def _objects(*, holder=UNNAMED):
    begin()
    assert context() and KEPT.scratch == os.getpid()
    held = (holder, settings(), chosen(), SLOTTED, NAMED, *HOLDERS, *RECORDS, *ORDERED.values())
    scale = math.prod(own.factor for own in held) * KEPT.run() * KEPT.tile * Heir().run() * decorated()
    scale *= MIXED["factor"] * table()["factor"] * len(FOLDER.name) * tile.factor
    scale *= int(fractions.Fraction(1).limit_denominator())
    return scale * tile() * (1 + is_fast())
tile.factor = 1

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
        return a @ b * np.float32(_scale() * _more() * _objects() * _backend())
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
    "an attribute over its class's": lambda ops: mock.patch.object(ops.KEPT, "factor", 2),
    "an object's method": lambda ops: mock.patch.object(ops.KEPT, "run", lambda: 2),
    "an inherited method": lambda ops: mock.patch.object(ops.Heir, "run", lambda _: 2),
    "a cached property": lambda ops: mock.patch.object(ops.KEPT, "tile", 2),
    "a function's attribute": lambda ops: mock.patch.object(ops.tile, "factor", 2),
    "a slot": lambda ops: mock.patch.object(ops.SLOTTED, "factor", 2),
    "an object in a list": lambda ops: mock.patch.object(ops.HOLDERS[0], "factor", 2),
    "an object in a default": lambda ops: mock.patch.object(ops.UNNAMED, "factor", 2),
    "an object in a closure": lambda ops: mock.patch.object(ops.CLOSED, "factor", 2),
    "a cached function's object": lambda ops: mock.patch.object(ops.settings(), "factor", 2),
    "a cached function's table": lambda ops: mock.patch.dict(ops.table(), factor=2),
    "a list of records": lambda ops: mock.patch.object(ops, "RECORDS", [ops.Slotted(2)]),
    "a dict's subclass": lambda ops: mock.patch.dict(ops.NAMED, factor=2),
    "an ordered dict": lambda ops: mock.patch.dict(ops.ORDERED, first=ops.Slotted(2)),
    "an item beside a lock": lambda ops: mock.patch.dict(ops.MIXED, factor=2),
    "a path": lambda ops: mock.patch.object(ops, "FOLDER", Path("ab")),
    "a number with a lazy default": lambda ops: mock.patch.object(ops, "_TILE", 2),
    "a switch with a lazy default": lambda ops: mock.patch.object(ops, "_IS_FAST", True),
    "a record with a lazy default": lambda ops: mock.patch.object(ops.chosen(), "factor", 2),
    "a library's method": lambda ops: mock.patch.object(Fraction, "limit_denominator", lambda _: 2),
    "a library's function": lambda ops: mock.patch.object(np, "exp", lambda x: 2),
}


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Imports the module anew, as an executor does."""
    (tmp_path / "patched_ops.py").write_text(OPS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(np, "exp", np.exp)
    monkeypatch.setattr(Fraction, "limit_denominator", Fraction.limit_denominator)
    monkeypatch.setattr(Patches, "applied", [])

    def fresh():
        sys.modules.pop("patched_ops", None)
        return importlib.import_module("patched_ops")

    yield fresh
    sys.modules.pop("patched_ops", None)


@pytest.mark.parametrize("patch", PATCHES)
def test_a_patch_reaches_the_executor(fresh, patch):
    ops, one = fresh(), np.ones((1, 1), "f4")
    with PATCHES[patch](ops):
        assert ops.matmul(one, one) == 2
        data = pickled(lambda a, b: ops.matmul(a, b), ())
    handle = (theirs := fresh()).HANDLE
    assert unpickled(data)[0](one, one) == 2
    assert handle == theirs.HANDLE


def test_what_a_call_has_set_up_stays_the_callers(fresh):
    ops, one = fresh(), np.ones((1, 1), "f4")
    ops.matmul(one, one)
    data = pickled(ops.matmul, ())
    theirs = fresh()
    unpickled(data)
    assert (theirs._CONTEXT, theirs._is_ready, theirs.SLOTS) == (None, False, {"handle": None})
    assert not vars(theirs.LOCAL)
    assert "scratch" not in vars(theirs.KEPT)


def test_what_belongs_to_a_process_stays_its_own(fresh, monkeypatch):
    ops, one = fresh(), np.ones((1, 1), "f4")
    ops.LOG, ops.STREAM = mock.Mock(), io.StringIO()
    data = pickled(ops.matmul, ())
    monkeypatch.setattr(os, "getpid", os.getppid)
    fresh()
    assert unpickled(data)[0](one, one) == 1
    assert not Patches.applied


@pytest.mark.parametrize(("name", "is_patch"), [("TABLE_FD", False), ("STAGES", True)])
@pytest.mark.parametrize("opened", [tempfile.TemporaryFile, lambda: socket.socket(socket.AF_UNIX)])
def test_a_descriptor_stays_its_own_but_a_number_that_equals_one_does_not(fresh, opened, name, is_patch):
    with opened() as ours, opened() as theirs:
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

    places = [own.place for own in Read(function, lambda _: True).described(set(), pickle.dumps)[0]]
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


@pytest.mark.slow
def test_a_layers_hook_reaches_the_executor_and_a_new_part_is_refused(fresh):
    torch = pytest.importorskip("torch", reason="needs PyTorch")

    def with_model():
        (ops := fresh()).model = torch.nn.Sequential(torch.nn.Identity())
        return ops

    (ops := with_model()).model[0].register_forward_hook(lambda layer, inputs, out: 2 * out)
    hooked = pickled(lambda a: ops.model(a), ())
    ops.model.append(torch.nn.ReLU())
    longer = pickled(lambda a: ops.model(a), ())
    with_model()
    assert unpickled(hooked)[0](torch.ones(1)) == 2
    with pytest.raises(muster.LoadError, match=r"patched_ops\.model\.1 was set after"):
        unpickled(longer)


@pytest.mark.slow
def test_an_autotuners_configurations_reach_the_executor(fresh):
    triton = pytest.importorskip("triton", reason="needs Triton")

    def with_kernel():
        ops = fresh()
        ops.kernel = triton.autotune([triton.Config({"B": 16}), triton.Config({"B": 32})], [])(ops.jitted())
        return ops

    (ops := with_kernel()).kernel.configs = [triton.Config({"B": 64}, pre_hook=lambda _: None)]
    data = pickled(lambda: ops.kernel, ())
    with_kernel()
    assert [config.kwargs for config in unpickled(data)[0]().configs] == [{"B": 64}]


@pytest.mark.parametrize(("name", "value"), [("LOCK", threading.Lock()), ("helper", mock.Mock())])
def test_a_patch_that_cannot_be_sent_is_refused(fresh, name, value):
    setattr(ops := fresh(), name, value)
    data = pickled(ops.matmul, ())
    fresh()
    with pytest.raises(muster.LoadError, match=f"patched_ops.{name} was set after"):
        unpickled(data)


def test_one_changed_element_of_a_large_array_is_sent(fresh):
    (ops := fresh()).LARGE[1] = 2
    data = pickled(ops.matmul, ())
    held = fresh().LARGE
    unpickled(data)
    assert held[:3].tolist() == [1, 2, 1]


@pytest.mark.slow
def test_a_patch_fails_its_check_and_no_later_one(fresh):
    keys = {"arrays": "numpy", "a": "f32:row", "b": "f32:col", "out": "f32:row", "level": "quick"}
    ops = fresh()
    with PATCHES["a library's function"](ops), pytest.raises(AssertionError, match="wrong"):
        check(ops.matmul, **keys, problems=muster.Problem(1, 1, 1))
    assert check(ops.matmul, **keys).verdict == "passed"


@pytest.mark.slow
def test_an_earlier_checks_cache_does_not_hide_a_patch(fresh):
    keys = {"arrays": "numpy", "a": "f32:row", "b": "f32:col", "out": "f32:row", "level": "quick"}
    ops = fresh()

    def function(a, b):
        return a @ b * np.float32(ops.cached_scale())

    assert check(function, **keys).verdict == "passed"
    with PATCHES["a constant"](ops), pytest.raises(AssertionError, match="wrong"):
        check(function, **keys)
