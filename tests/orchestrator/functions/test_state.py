"""A function's own state starts afresh in an executor, and hides no patch beside it."""

import importlib
import sys
import textwrap

import pytest

import muster
from muster_sweep import check
from muster_sweep.functions.patches import Patches
from muster_sweep.functions.pickling import pickled, unpickled

#: `NATIVE` stands for a native library's state, which nothing can send.
PRELUDE = """
import contextlib, functools, threading, types
NATIVE = threading.Event()
class Box:
    def __init__(self, **fields):
        vars(self).update(fields)
"""
#: Each `f` returns True only if it has started the library in its own process.
STATES = {
    "an attribute, through a getter": """
        RUNTIME = Box(is_ready=False)
        def runtime(): return RUNTIME
        def f():
            own = runtime()
            if not own.is_ready:
                NATIVE.set(); own.is_ready = True
            return NATIVE.is_set()""",
    "an attribute, through a cached function": """
        @functools.cache
        def runtime(): return Box(is_ready=False)
        def f():
            if not (own := runtime()).is_ready:
                NATIVE.set(); own.is_ready = True
            return NATIVE.is_set()""",
    "an attribute, through a context manager": """
        RUNTIME = Box(is_ready=False)
        @contextlib.contextmanager
        def runtime(): yield RUNTIME
        def f():
            with runtime() as own:
                if not own.is_ready:
                    NATIVE.set(); setattr(own, "is_ready", True)
            return NATIVE.is_set()""",
    "an attribute, in a base's method": """
        class Base:
            def start(self):
                if not self.is_ready:
                    NATIVE.set(); self.is_ready = True
        class Heir(Base):
            is_ready = False
            def start(self): super().start()
        PARTS = {0: Heir()}
        def f():
            for _, part in PARTS.items(): part.start()
            return NATIVE.is_set()""",
    "an attribute, in a decorated method": """
        def locked(method): return lambda *own: method(*own)
        class Runtime:
            is_ready = False
            @locked
            def start(self):
                if not self.is_ready:
                    NATIVE.set(); self.is_ready = True
        RUNTIME = Runtime()
        def f():
            RUNTIME.start()
            return NATIVE.is_set()""",
    "a class's attribute": """
        class Runtime:
            is_ready = False
            @classmethod
            def start(cls):
                if not cls.is_ready:
                    NATIVE.set(); cls.is_ready = True
        def f():
            Runtime.start()
            return NATIVE.is_set()""",
    "an item, through a variable": """
        STATE = {"ready": False, "library": None}
        def f():
            own = STATE
            if not own["ready"]:
                NATIVE.set(); own["library"] = threading.Lock(); own["ready"] = True
            return NATIVE.is_set()""",
    "an item, through an import": """
        STATE = {}
        def f():
            from stateful import STATE as own
            if not own:
                NATIVE.set(); own.update(ready=True)
            return NATIVE.is_set()""",
    "a table in a table": """
        BY_DEVICE = {0: {}}
        def f(key=1):
            plans = BY_DEVICE[0]
            if key not in plans:
                NATIVE.set(); plans[key] = Box(key=key)
            return NATIVE.is_set()""",
    "a table that is an argument": """
        PLANS = {}
        def plan(key, table):
            if key not in table:
                NATIVE.set(); table[key] = Box(key=key)
        def f():
            plan(1, table=PLANS)
            return NATIVE.is_set()""",
    "a table that is a default": """
        def f(key=1, plans={}):
            if key not in plans:
                NATIVE.set(); plans[key] = True
            return NATIVE.is_set()""",
    "a cached function's table": """
        @functools.cache
        def plans(): return {}
        def f(key="a"):
            if key not in plans():
                NATIVE.set(); plans()[key] = True
            return NATIVE.is_set()""",
    "sizes beside their buffers": """
        SIZES, BUFFERS = {}, {}
        def f(key=1):
            if SIZES.get(key, 0) < 8:
                SIZES[key] = 8; BUFFERS[key] = bytearray(8)
            return len(BUFFERS[key]) == 8""",
    "a cached property": """
        class Runtime:
            @functools.cached_property
            def version(self):
                NATIVE.set(); return 3
        RUNTIME = Runtime()
        def f(): return RUNTIME.version and NATIVE.is_set()""",
    "a handle's number": """
        import time
        @functools.cache
        def handle():
            NATIVE.made = time.time_ns()
            return Box(id=NATIVE.made)
        def f(): return handle().id == NATIVE.made""",
}
#: Each `f` returns 1, and 2 after `patch`.
PATCHES = {
    "an attribute whose name another object's has": """
        CONFIG = Box(is_fast=False)
        class Plan:
            def load(self, config): self.is_fast = config.is_fast
        def f():
            (plan := Plan()).load(CONFIG)
            return 1 + plan.is_fast
        def patch(): CONFIG.is_fast = True""",
    "an attribute that is set on a copy": """
        import copy
        CONFIG = Box(is_fast=False)
        def f():
            own = copy.copy(CONFIG); own.is_fast = False
            return 1 + CONFIG.is_fast
        def patch(): CONFIG.is_fast = True""",
    "a property": """
        class Config:
            @property
            def scale(self): return 1
        CONFIG = Config()
        def f(): return CONFIG.scale
        def patch(): Config.scale = property(lambda _: 2)""",
    "a class method": """
        class Config:
            @classmethod
            def scale(cls): return 1
        def f(): return Config.scale()
        def patch(): Config.scale = classmethod(lambda _: 2)""",
    "a cached property's record": """
        class Runtime:
            @functools.cached_property
            def config(self): return Box(scale=1)
        RUNTIME = Runtime()
        def f(): return RUNTIME.config.scale
        def patch(): RUNTIME.config.scale = 2""",
    "a tuned setting beside a True": """
        TUNED = {"split": True}
        def f(key="scale"): return TUNED.setdefault(key, 1)
        def patch(): TUNED["scale"] = 2""",
    "a setting beside a flag": """
        STATE = {"ready": False, "scale": 1}
        def f():
            STATE["ready"] = True
            return STATE["scale"]
        def patch(): STATE["scale"] = 2""",
    "a tuned setting beside a cache and a count": """
        TUNED, COMPILED, MISSES = {}, {}, 0
        def f(key=1):
            global MISSES
            if key not in TUNED:
                MISSES += 1; TUNED[key] = 1
            if key not in COMPILED:
                COMPILED[key] = threading.Lock()
            return TUNED[key]
        def patch(): TUNED[1] = 2""",
    "one of two defaults": """
        SCALE = LOCK = None
        def f():
            global SCALE, LOCK
            if SCALE is None: SCALE = 1
            if LOCK is None: LOCK = threading.Lock()
            return SCALE
        def patch(): globals()["SCALE"] = 2""",
    "a deleted item": """
        TABLE = {"scale": 1, "lock": threading.Lock()}
        def f(): return TABLE.get("scale", 2)
        def patch(): del TABLE["scale"]""",
    "an added item": """
        TABLE = {(0, 0): threading.Lock()}
        def f(): return TABLE.get((1, 1), 1)
        def patch(): TABLE[1, 1] = 2""",
    "a list's item": """
        PARTS = [threading.Lock(), 1]
        def f(): return PARTS[1]
        def patch(): PARTS[1] = 2""",
    "a shortened list": """
        PARTS = [threading.Lock(), 2, 1]
        def f(): return PARTS[-1]
        def patch(): PARTS.pop()""",
    "a deleted attribute": """
        class Config(Box): scale = 2
        CONFIG = Config(scale=1)
        def f(): return CONFIG.scale
        def patch(): del CONFIG.scale""",
}
UNSENDABLE = {
    "an added object": "PARTS = []\ndef patch(): PARTS.append(threading.Lock())",
    "a list in place of None": "PARTS = None\ndef patch(): globals()['PARTS'] = [threading.Lock()]",
    "a tuple's item": "PARTS = (NATIVE, 1)\ndef patch(): globals()['PARTS'] = (NATIVE, 2)",
}


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Imports a module anew, as an executor does."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(Patches, "applied", [])

    def fresh(source=None):
        if source:
            (tmp_path / "stateful.py").write_text(PRELUDE + textwrap.dedent(source))
        sys.modules.pop("stateful", None)
        return importlib.import_module("stateful")

    yield fresh
    sys.modules.pop("stateful")


def in_executor(fresh, module):
    data = pickled(module.f, ())
    fresh()
    return unpickled(data)[0]()


@pytest.mark.parametrize("state", STATES)
def test_state_starts_afresh(fresh, state):
    assert (module := fresh(STATES[state])).f() is True
    assert in_executor(fresh, module) is True
    assert not Patches.applied


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("patch", PATCHES)
def test_a_patch_is_not_taken_for_state(fresh, patch, has_run):
    module = fresh(PATCHES[patch])
    assert not has_run or module.f() == 1
    module.patch()
    assert module.f() == in_executor(fresh, module) == 2


@pytest.mark.parametrize("patch", UNSENDABLE)
def test_a_container_that_cannot_be_matched_is_refused(fresh, patch):
    (module := fresh(f"def f(): return PARTS\n{UNSENDABLE[patch]}")).patch()
    with pytest.raises(muster.LoadError, match=r"stateful\.PARTS\S* was set after"):
        in_executor(fresh, module)


@pytest.mark.slow
def test_a_crash_names_the_patches(fresh):
    (module := fresh("KEY = 'a'\ndef f(a, b): return {'a': a @ b}[KEY]")).KEY = "b"
    with pytest.raises(AssertionError, match=r"It ran with its caller's stateful\.KEY\."):
        check(module.f, arrays="numpy", a="f32:row", b="f32:col", out="f32:row", level="quick")
