"""A function's own state starts afresh in an executor, and hides no patch beside it."""

import ctypes
import functools
import operator
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

import muster
from muster_sweep import check, open_run
from muster_sweep.functions.attributes import Read
from muster_sweep.functions.mappings import mapped_code
from muster_sweep.functions.patches import Patches
from muster_sweep.functions.pickling import pickled, unpickled
from support.stateful import in_executor

#: Each `f` returns True only if it has started the library in its own process.
STATES = {
    "a singleton of `__new__`": """
        class Runtime:
            instance = None
            def __new__(cls):
                if cls.instance is None:
                    NATIVE.set(); cls.instance = super().__new__(cls)
                return cls.instance
        def f(): return Runtime() and NATIVE.is_set()""",
    "a ctypes context that counts its calls": """
        import ctypes
        class Context(ctypes.Structure): _fields_ = [("data", ctypes.c_void_p), ("calls", ctypes.c_int64)]
        CONTEXT, CALLS = None, iter(range(int.from_bytes(__import__("os").urandom(3)), 1 << 30))
        def f():
            global CONTEXT
            if CONTEXT is None:
                NATIVE.set(); CONTEXT = Context(id(NATIVE))
            CONTEXT.calls = next(CALLS)
            return NATIVE.is_set()""",
    "a singleton of a metaclass": """
        class Once(type):
            made = {}
            def __call__(cls):
                if cls not in cls.made: cls.made[cls] = super().__call__()
                return cls.made[cls]
        class Runtime(metaclass=Once):
            def __init__(self): NATIVE.set()
        def f(): return Runtime() and NATIVE.is_set()""",
    "a context variable": """
        RUNTIME = contextvars.ContextVar("runtime", default=None)
        def f():
            if RUNTIME.get() is None:
                NATIVE.set(); RUNTIME.set(threading.Lock())
            return NATIVE.is_set()""",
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
    "a weak table": """
        import weakref
        KEY, PLANS = Box(), weakref.WeakKeyDictionary()
        def f():
            if KEY not in PLANS:
                NATIVE.set(); PLANS[KEY] = np.ones(4)
            return NATIVE.is_set()""",
    "a library's table": """
        PLANS = collections.ChainMap({"first": np.ones(4)})
        def f(key="second"):
            if key not in PLANS:
                NATIVE.set(); PLANS[key] = np.ones(4)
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
    "a closure's table": """
        def memoized(function):
            results = {}
            def wrapper(key):
                if key not in results: results[key] = function(key)
                return results[key]
            return wrapper
        @memoized
        def plan(key):
            NATIVE.set(); return threading.Lock()
        def f(): return plan(1) and NATIVE.is_set()""",
    "a closure's array": """
        def lazy(own=None):
            def get():
                nonlocal own
                if own is None:
                    NATIVE.set(); own = np.ones(4)
                return own
            return get
        scales = lazy()
        def f(): return scales().all() and NATIVE.is_set()""",
    "an array beside a handle": """
        BUFFER = LIBRARY = None
        def f():
            global BUFFER, LIBRARY
            if BUFFER is None:
                NATIVE.set(); BUFFER = np.random.default_rng().random(4); LIBRARY = threading.Lock()
            return NATIVE.is_set()""",
    "a handle's number": """
        @functools.cache
        def handle():
            NATIVE.set(); return Box(id=3)
        def f(): return handle().id and NATIVE.is_set()""",
    "a handle that a call asks for": """
        import time
        HANDLE = None
        def f():
            global HANDLE
            if HANDLE is None: HANDLE = NATIVE.made = time.time_ns()
            return HANDLE == NATIVE.made""",
    "a table of handles": """
        import time
        HANDLES = {}
        def f(key=0):
            if key not in HANDLES: HANDLES[key] = NATIVE.made = time.time_ns()
            return HANDLES[key] == NATIVE.made""",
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
PATCHES |= {
    "a library's table whose entries lead back to it": """
        CONFIG = collections.UserDict(scale=1); CONFIG["parent"] = CONFIG
        def f(): return CONFIG["scale"]
        def patch(): CONFIG["scale"] = 2""",
    "large weights": """
        ws = np.ones(1 << 21)
        def f(): return ws[-1]
        def patch(): ws[-1] = 2""",
    "large weights that the import leaves unloaded": """
        ws = np.full(1 << 21, -1)
        def f(): return abs(ws[-1])
        def patch(): ws[-1] = 2""",
    "a factory's function that keeps its name": """
        def make(scale):
            def f(): return scale
            return f
        f = make(1)
        def patch(): globals()["f"] = make(2)""",
    "a decorator's setting": """
        def scaled(function, scale=1):
            def set_scale(value): nonlocal scale; scale = value
            wrapper = functools.wraps(function)(lambda: scale * function())
            wrapper.set_scale = set_scale
            return wrapper
        @scaled
        def f(): return 1
        def patch(): f.set_scale(2)""",
    "a closure's array": """
        SCALES = np.ones(4)
        f = (lambda own: lambda: own[0])(SCALES); f.__name__ = f.__qualname__ = "f"
        def patch(): SCALES[0] = 2""",
    "a closure's large array, replaced": """
        def pair(own):
            def replace(other): nonlocal own; own = other
            return lambda: own.size >> 21, replace
        size, replace = pair(np.ones(1 << 21))
        def f(): return size()
        def patch(): replace(np.ones(1 << 22))""",
    "a closure's table": """
        SCALES = {"f32": 1}
        scale = (lambda own: lambda: own["f32"])(SCALES)
        def f(): return scale()
        def patch(): SCALES["f32"] = 2""",
    "a large workspace's contents": """
        WORKSPACE = np.ones(1 << 21)
        def f(): return WORKSPACE[-1]
        def patch(): WORKSPACE[-1] = 2""",
    "a large workspace's size": """
        BUFFERS = {"workspace": np.empty(1 << 21)}
        def f(): return BUFFERS["workspace"].size >> 21
        def patch(): BUFFERS["workspace"] = np.empty(1 << 22)""",
    "a large array that the function writes too": """
        PLAN = Box(table=np.ones(1 << 21))
        def f():
            PLAN.table[0] = 0
            return PLAN.table[1]
        def patch(): PLAN.table[1] = 2""",
    "a context variable": """
        SCALE = contextvars.ContextVar("scale", default=1)
        def f(): return SCALE.get()
        def patch(): SCALE.set(2)""",
    "a thread's setting": """
        LOCAL = threading.local(); LOCAL.scale = 1
        def f(): return LOCAL.scale
        def patch(): LOCAL.scale = 2""",
    "what a constructor reads": """
        SCALE = 1
        class Plan:
            def __init__(self): self.scale = SCALE
        def f(): return Plan().scale
        def patch(): globals()["SCALE"] = 2""",
    "a registered implementation": """
        scale = functools.singledispatch(lambda key: 1)
        def f(): return scale(0)
        def patch(): scale.register(int, lambda key: 2)""",
    "what a registered implementation reads": """
        SCALE, scale = 1, functools.singledispatch(lambda key: 0)
        scale.register(int, lambda key: SCALE)
        def f(): return scale(0)
        def patch(): globals()["SCALE"] = 2""",
    "what `getattr` names": """
        CONFIG = Box()
        def f(): return getattr(CONFIG, "scale", 1)
        def patch(): CONFIG.scale = 2""",
    "what `getattr` chooses": """
        SCALE, KERNELS = 1, Box(gemm_f32=lambda: SCALE)
        def choose(kernels, dtype): return getattr(kernels, f"gemm_{dtype}")
        def f(): return choose(KERNELS, "f32")()
        def patch(): globals()["SCALE"] = 2""",
    "what `vars` shows": """
        CONFIG = Box(scale=1)
        def f(): return dict(**vars(CONFIG))["scale"]
        def patch(): CONFIG.scale = 2""",
    "what `globals` shows": """
        SCALE_f32 = 1
        def f(dtype="f32"): return globals()[f"SCALE_{dtype}"]
        def patch(): globals().update({"SCALE_f32": 2})""",
    "an object without fields": """
        class Plain: scale = 1
        class Fast: scale = 2
        BACKEND = Plain()
        def f(): return BACKEND.scale
        def patch(): globals()["BACKEND"] = Fast()""",
}
#: The function writes these too, so they are known to be patches only once it has run in an executor.
PATCHED_STATES = {
    "a ctypes number": """
        import ctypes
        ALPHA = ctypes.c_float(1)
        def f(): return ALPHA.value
        def patch(): ALPHA.value = 2""",
    "a ctypes table": """
        import ctypes
        TABLES = {"f32": (ctypes.c_int * 3)(1, 1, 1)}
        def f(): return TABLES["f32"][2]
        def patch(): TABLES["f32"][2] = 2""",
    "a ctypes structure with a pointer": """
        import ctypes
        class Params(ctypes.Structure): _fields_ = [("data", ctypes.c_void_p), ("alpha", ctypes.c_float)]
        DATA = np.ones(4); PARAMS = Params(DATA.ctypes.data, 1)
        def f(): return PARAMS.alpha * (PARAMS.data == DATA.ctypes.data)
        def patch(): PARAMS.alpha = 2""",
    "a ctypes structure that a call makes": """
        import ctypes
        class Params(ctypes.Structure): _fields_ = [("alpha", ctypes.c_float)]
        PARAMS = None
        def f():
            global PARAMS
            if PARAMS is None: PARAMS = Params(1)
            return PARAMS.alpha
        def patch(): globals()["PARAMS"] = Params(2)""",
    "a device's ctypes table": """
        import ctypes
        TABLES = {}
        def f(device=0):
            if device not in TABLES: TABLES[device] = (ctypes.c_int * 2 * 3)((1, 1))
            return TABLES[device][0][1]
        def patch(): f(); TABLES[0][0][1] = 2""",
    "a kernel's id in a ctypes number": """
        import ctypes
        CONFIG = Box(id=ctypes.c_int(1))
        def f(): return CONFIG.id.value
        def patch(): CONFIG.id.value = 2""",
    "a kernel's handle in a ctypes number": """
        import ctypes
        KERNEL_HANDLE = ctypes.c_int(1)
        def f(): return KERNEL_HANDLE.value
        def patch(): KERNEL_HANDLE.value = 2""",
    "a cached handle": """
        import ctypes
        @functools.cache
        def get_handle(): return ctypes.c_int(1)
        def f(): return get_handle().value
        def patch(): get_handle().value = 2""",
    "a cached ctypes number": """
        import ctypes
        @functools.cache
        def alpha(): return ctypes.c_float(1)
        def f(): return alpha().value
        def patch(): alpha().value = 2""",
    "a device's cached ctypes number": """
        import ctypes
        @functools.cache
        def alpha(device): return ctypes.c_float(1)
        def f(): return alpha(0).value
        def patch(): alpha(0).value = 2""",
    "a cached workspace": """
        @functools.cache
        def get_workspace(): return np.zeros(4)
        def f(): return 1 + get_workspace()[0]
        def patch(): get_workspace()[0] = 1""",
    "large weights that a call loads": """
        WEIGHTS = None
        def f():
            global WEIGHTS
            if WEIGHTS is None: WEIGHTS = np.ones(1 << 21)
            return WEIGHTS[0]
        def patch(): globals()["WEIGHTS"] = np.full(1 << 21, 2)""",
    "an array that a call makes": """
        SCALES = None
        def f():
            global SCALES
            if SCALES is None: SCALES = np.ones(4)
            return SCALES[0]
        def patch(): globals()["SCALES"] = np.full(4, 2)""",
    "a device's array": """
        SCALES = {}
        def f(device=0):
            if device not in SCALES: SCALES[device] = np.ones(4)
            return SCALES[device][0]
        def patch(): f(); SCALES[0][0] = 2""",
    "a cached array": """
        @functools.cache
        def scales(): return np.ones(4)
        def f(): return scales()[0]
        def patch(): scales()[0] = 2""",
    "a device's cached array": """
        @functools.cache
        def scales(device): return np.ones(4)
        def f(): return scales(0)[0]
        def patch(): scales(0)[0] = 2""",
    "a kernel's id": """
        CONFIG = Box(id=1)
        def f(): return CONFIG.id
        def patch(): CONFIG.id = 2""",
    "an id that a call chooses": """
        CONFIG = Box(id=None)
        def f():
            if CONFIG.id is None: CONFIG.id = 1
            return CONFIG.id
        def patch(): CONFIG.id = 2""",
    "a cached object's id": """
        @functools.cache
        def config(): return Box(id=1)
        def f(): return config().id
        def patch(): config().id = 2""",
    "an id in a table": """
        CONFIGS = {"f32": {"id": 1}}
        def f(): return CONFIGS["f32"]["id"]
        def patch(): CONFIGS["f32"]["id"] = 2""",
    "another of the import's handles": """
        HANDLE, FAST_HANDLE = 1, 2
        def f(): return HANDLE
        def patch(): globals()["HANDLE"] = FAST_HANDLE""",
    "a table of the import's handles": """
        HANDLES = {0: 1}
        def f(): return HANDLES[0]
        def patch(): HANDLES[0] = 2""",
    "a chosen function": """
        KERNEL = None
        def f():
            global KERNEL
            if KERNEL is None: KERNEL = lambda: 1
            return KERNEL()
        def patch(): globals()["KERNEL"] = lambda: 2""",
    "a field of a singleton": """
        class Config:
            instance, scale = None, 1
            def __new__(cls):
                if cls.instance is None: cls.instance = super().__new__(cls)
                return cls.instance
        def f(): return Config().scale
        def patch(): Config().scale = 2""",
    "a field of a singleton that cannot be sent": """
        CONFIG = None
        def config():
            global CONFIG
            if CONFIG is None: CONFIG = Box(scale=1, lock=threading.Lock())
            return CONFIG
        def f(): return config().scale
        def patch(): config().scale = 2""",
    "a flag that a failure clears": """
        IS_FAST = False
        def f():
            global IS_FAST
            try: return 1 + IS_FAST
            except MemoryError: IS_FAST = False
        def patch(): globals()["IS_FAST"] = True""",
    "a tuned configuration": """
        Tile, TUNED = collections.namedtuple("Tile", "scale"), {}
        def f(key=0):
            if key not in TUNED: TUNED[key] = Tile(1)
            return TUNED[key].scale
        def patch(): TUNED[0] = Tile(2)""",
    "a cached table": """
        @functools.lru_cache
        def tile(dtype, *, is_large): return {"scale": 1}
        def f(): return tile(np.dtype("f4"), is_large=True)["scale"]
        def patch(): tile(np.dtype("f4"), is_large=True)["scale"] = 2""",
    "a cached table, by type": """
        @functools.lru_cache(typed=True)
        def tile(size, *, is_large=False): return {"scale": 1}
        def f(): return tile(1)["scale"] + tile(1, is_large=True)["scale"] - 1
        def patch(): tile(1)["scale"] = tile(1, is_large=True)["scale"] = 1.5""",
    "a cached object": """
        @functools.cache
        def tile(dtype): return Box(scale=1)
        def f(): return tile("f32").scale
        def patch(): tile("f32").scale = 2""",
    "an entry of a registry": """
        KERNELS = {}
        def f():
            if not KERNELS: KERNELS.update({"first": lambda: 1, "second": lambda: 1})
            return KERNELS["first"]() * KERNELS["second"]()
        def patch(): f(); KERNELS["first"] = lambda: 2""",
    "an entry of a loaded table": """
        TUNED, IS_LOADED = {}, False
        def f():
            global IS_LOADED
            if not IS_LOADED:
                TUNED.update({0: {"scale": 1}}); IS_LOADED = True
            return TUNED[0]["scale"]
        def patch(): f(); TUNED[0] = {"scale": 2}""",
}
UNSENDABLE = {
    "an added object": "PARTS = []\ndef patch(): PARTS.append(threading.Lock())",
    "a list in place of None": "PARTS = None\ndef patch(): globals()['PARTS'] = [threading.Lock()]",
    "a tuple's item": "PARTS = (NATIVE, 1)\ndef patch(): globals()['PARTS'] = (NATIVE, 2)",
}


@pytest.mark.parametrize("state", STATES)
def test_state_starts_afresh(fresh, state):
    assert (module := fresh(STATES[state])).f() is True
    assert in_executor(fresh, module, calls=2) is True
    assert not Patches.applied


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("patch", PATCHES | PATCHED_STATES)
def test_a_patch_is_not_taken_for_state(fresh, patch, has_run):
    module = fresh((PATCHES | PATCHED_STATES)[patch])
    assert not has_run or module.f() == 1
    module.patch()
    assert module.f() == in_executor(fresh, module) == 2


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("state", PATCHED_STATES)
def test_state_that_was_not_patched_needs_no_second_run(fresh, state, has_run):
    module = fresh(PATCHED_STATES[state])
    assert not has_run or module.f() == 1
    assert in_executor(fresh, module) == 1
    assert not Patches.applied


@pytest.mark.slow
@pytest.mark.parametrize("arrays", ["numpy", "torch"])
def test_an_executor_stays_warm_until_a_workspace_differs_from_its_callers(fresh, tmp_path, arrays):
    pytest.importorskip(arrays, reason="needs PyTorch")
    module = fresh(f"""
        import os, pathlib, {arrays}
        WORKSPACE = {arrays}.zeros(1 << 21, dtype={arrays}.float32)
        def matmul(a, b):
            pathlib.Path({str(tmp_path)!r}, f"{{os.getpid()}}.pid").touch()
            return a @ b + WORKSPACE[-1]
        def stores(a, b):
            WORKSPACE[0] = 1
            return a @ b * WORKSPACE[0]
        def forgets(a, b): return a @ b * WORKSPACE[0]""")
    keys = {"a": "f32:row", "b": "f32:col", "out": "f32:row", "level": "quick", "target": "host"}
    check(module.matmul, arrays=arrays, **keys)
    check(module.matmul, arrays=arrays, **keys)
    assert len(list(tmp_path.glob("*.pid"))) == 1
    module.WORKSPACE[-1] = 1
    with pytest.raises(AssertionError, match="wrong"):
        check(module.matmul, arrays=arrays, **keys)
    module.WORKSPACE[-1] = 0
    check(module.stores, arrays=arrays, **keys)
    with pytest.raises(AssertionError, match="wrong"):
        check(module.forgets, arrays=arrays, **keys)


CONTEXT = """
        import ctypes
        class Context(ctypes.Structure):
            _fields_ = [("data", ctypes.c_void_p), ("size", ctypes.c_int), ("alpha", ctypes.c_float)]
        MADE = {}
        def context():
            if 0 not in MADE: MADE[0] = Context(id(NATIVE), 0, 1)
            return MADE[0]
        CONTEXT = None
        def global_context():
            global CONTEXT
            if CONTEXT is None: CONTEXT = Context(id(NATIVE), 0, 1)
            return CONTEXT
        def matmul(a, b):
            own = GETTER()
            own.size = max(own.size, len(a))
            return own.alpha * a @ b"""


@pytest.mark.slow
@pytest.mark.parametrize("getter", ["context", "global_context"])
def test_a_native_context_may_differ_only_in_what_calls_change(fresh, getter):
    module = fresh(CONTEXT.replace("GETTER", getter))
    problems = [muster.Problem(m=m, n=4, k=4) for m in (2, 8)]
    keys = {"arrays": "numpy", "a": "f32:row", "b": "f32:col", "out": "f32:row", "problems": problems}
    getattr(module, getter)().size = 1000
    for _ in range(2):  # The size has stopped growing when a warm executor gets the second.
        assert check(module.matmul, **keys).verdict == "passed"
    getattr(module, getter)().alpha = 2
    with pytest.raises(AssertionError, match=r"stateful\.(CONTEXT|MADE\.0) differs from the ctypes data"):
        check(module.matmul, **keys)


@pytest.mark.slow
def test_a_number_that_only_the_caller_knows_is_named_with_its_remedy(fresh):
    source = """
        import ctypes, time
        HANDLE = time.time_ns()
        KEPT_HANDLE = ctypes.c_void_p(HANDLE)
        IS_VALID = HANDLE.__eq__
        def bare(a, b): return IS_VALID(HANDLE) * a @ b
        def kept(a, b): return IS_VALID(KEPT_HANDLE.value) * a @ b"""
    module = fresh(source)
    keys = {"arrays": "numpy", "a": "f32:row", "b": "f32:col", "out": "f32:row", "level": "quick"}
    with pytest.raises(AssertionError, match=r"caller's stateful\.HANDLE, since .* a ctypes\.c_void_p"):
        check(module.bare, **keys)
    assert check(module.kept, **keys).verdict == "passed"


@pytest.mark.parametrize("size", [4, 1 << 21])
def test_scratch_that_an_import_leaves_unwritten_keeps_its_poison(fresh, size):
    module = fresh(f"WORKSPACE = np.full({size}, -1).view('f8')\ndef f(): return np.isnan(WORKSPACE).all()")
    module.WORKSPACE[:] = 0
    assert in_executor(fresh, module)


@pytest.mark.slow
def test_what_a_callers_buffer_happens_to_hold_excuses_no_failure(fresh):
    module = fresh("""
        SUMS = None
        def matmul(a, b):
            global SUMS
            if SUMS is None: SUMS = np.empty(4, "f4")
            return a @ b + SUMS[0]""")
    module.SUMS = module.np.zeros(4, "f4")
    with pytest.raises(AssertionError, match=r"(?s)FAILED matmul.*its own stateful\.SUMS, and not"):
        check(module.matmul, arrays="numpy", a="f32:row", b="f32:col", out="f32:row", level="quick")


@pytest.mark.slow
def test_a_check_says_that_it_discards_a_failure_which_it_has_printed(fresh, capsys):
    source = "\n        def matmul(a, b): return f() / 2 * a @ b"
    (module := fresh(PATCHED_STATES["a cached ctypes number"] + source)).patch()
    result = check(module.matmul, arrays="numpy", a="f32:row", b="f32:col", out="f32:row", level="quick")
    assert result.verdict == "passed"
    assert re.search(
        r"(?s)failed: .*discarded: it lacked its caller's stateful\.alpha", capsys.readouterr().err
    )


@pytest.mark.slow
def test_a_check_fails_if_its_state_cannot_be_compared(fresh):
    module = fresh("""
        KERNEL = None
        class Fragile:
            def __call__(self, a, b): return a @ b
            @property
            def __name__(self): raise ValueError("no name")
        def matmul(a, b):
            global KERNEL
            if KERNEL is None: KERNEL = Fragile()
            return KERNEL(a, b)""")
    module.KERNEL = lambda a, b: 2 * a @ b
    with pytest.raises(AssertionError, match="could not be compared"):
        check(module.matmul, arrays="numpy", a="f32:row", b="f32:col", out="f32:row", level="quick")


def test_a_module_that_is_imported_by_its_name_is_patched(fresh, tmp_path, monkeypatch):
    (tmp_path / "by_name.py").write_text("SCALE = 1")
    module = fresh("def f(): return importlib.import_module('by_name').SCALE")
    monkeypatch.setattr("by_name.SCALE", 2)
    data = pickled(module.f, ())
    del sys.modules["by_name"]
    assert unpickled(data)[0]() == 2


@pytest.mark.slow
def test_a_check_that_starts_again_leaves_one_run_that_repeats(fresh, tmp_path):
    module = fresh(PATCHED_STATES["a chosen function"] + "\n        def matmul(a, b): return f() * a @ b")
    keys = {"arrays": "numpy", "a": "f32:row", "b": "f32:col", "out": "f32:row", "level": "quick"}
    check(module.matmul, **keys)
    module.patch()
    with pytest.raises(AssertionError, match="wrong") as failure:
        check(module.matmul, run=tmp_path / "run", problems=iter([muster.Problem(3, 4, 5)]), **keys)
    run = open_run(tmp_path / "run")
    assert ([own.verdict for own in run.instances], run.cases) == (["wrong"], 1)
    command = shlex.split(re.search(r"muster (repro .*)", str(failure.value))[1])
    repro = subprocess.run([sys.executable, "-m", "muster", *command], capture_output=True, text=True)
    assert "wrong: out" in repro.stdout
    assert repro.returncode == 1


OPERATORS = """
import torch
def kernel(a, b): return a @ b
def _direct(a, b): return kernel(a, b)
LIBRARY = torch.library.Library("{space}", "FRAGMENT")
LIBRARY.define("direct(Tensor a, Tensor b) -> Tensor")
LIBRARY.impl("direct", _direct, "CPU")
@torch.library.custom_op("{space}::custom", mutates_args=())
def _custom(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor: return kernel(a, b)
def direct(a, b): return torch.ops.{space}.direct(a, b)
def custom(a, b): return torch.ops.{space}.custom.default(a, b)
def layer(a, b):
    own = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
    own.weight.data = b.T
    return own(a)
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["direct", "custom", "layer"])
def test_a_patch_of_what_pytorch_calls_fails_its_check(fresh, name, monkeypatch):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    module = fresh(OPERATORS.format(space=f"stateful_{name}"))
    if name == "layer":
        monkeypatch.setattr(torch.nn.functional, "linear", lambda a, b, _: 2 * a @ b.T)
    else:
        module.kernel = lambda a, b: 2 * a @ b
    keys = {"a": "f32:row", "b": "f32:col", "out": "f32:row", "level": "quick", "target": "host"}
    with pytest.raises(AssertionError, match="wrong"):
        check(getattr(module, name), arrays="torch", **keys)


@pytest.mark.parametrize("name", ["f", "helper", "Kernel.run"])
def test_a_wrapper_that_takes_the_name_of_what_it_patches_is_refused(fresh, monkeypatch, name):
    module = fresh("""
        class Kernel:
            def run(self): return 1
        def helper(): return Kernel().run()
        def f(): return helper()""")
    inner = operator.attrgetter(name)(module)
    monkeypatch.setattr(f"stateful.{name}", functools.wraps(inner)(lambda *own: 2 * inner(*own)))
    with pytest.raises(muster.LoadError, match=f"stateful.{name} was replaced by a wrapper"):
        in_executor(fresh, module)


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


@pytest.mark.parametrize("name", ["fd", "handle", "LOG_HANDLE"])
def test_a_descriptor_that_the_import_opens_is_the_executors_own(fresh, tmp_path, name):
    opens = f"{name} = os.open({str(tmp_path / 'log')!r}, os.O_CREAT)"
    module = fresh(f"import os\n{opens}\ndef f(): return {name}")
    own = in_executor(fresh, module)
    os.close(own)
    os.close(module.f())
    assert own != module.f()


def test_a_descriptor_of_another_file_is_refused(fresh, tmp_path):
    with (tmp_path / "one").open("w") as one, (tmp_path / "other").open("w") as other:
        module = fresh(f"HANDLE = {one.fileno()}\ndef f(): return HANDLE")
        module.HANDLE = other.fileno()
        with pytest.raises(muster.LoadError, match=r"stateful\.HANDLE was set after"):
            in_executor(fresh, module)


def test_a_handle_that_is_also_the_number_of_a_standard_stream_is_sent(fresh):
    module = fresh("HANDLE = 2\ndef f(): return HANDLE")
    module.HANDLE = os.dup(2)
    assert in_executor(fresh, module) == module.HANDLE
    os.close(module.HANDLE)


@pytest.fixture
def libm():
    return next(file for file in mapped_code() if re.search(r"/libm[.-]", file))


@pytest.mark.parametrize("member", ["", ".cos"])
@pytest.mark.parametrize("is_path", [False, True])
def test_another_build_of_a_ctypes_library_is_refused(fresh, tmp_path, libm, member, is_path):
    first = shutil.copy(libm, tmp_path / "first.so") if is_path else "libm.so.6"
    module = fresh(f"import ctypes\nKERNEL = ctypes.CDLL('{first}'){member}\ndef f(): return bool(KERNEL)")
    assert in_executor(fresh, module)
    other = ctypes.CDLL(shutil.copy(libm, tmp_path / "other.so"))
    module.KERNEL = other.cos if member else other
    with pytest.raises(muster.LoadError, match=r"stateful\.KERNEL was set after"):
        in_executor(fresh, module)


def test_a_library_that_each_import_builds_is_no_patch(fresh, tmp_path, libm):
    module = fresh(f"""
        import ctypes, shutil, tempfile
        LIBRARY = ctypes.CDLL(shutil.copy({libm!r}, tempfile.mkdtemp(dir={str(tmp_path)!r})))
        def f(): return bool(LIBRARY.cos)""")
    assert (in_executor(fresh, module), Patches.applied) == (True, [])


def test_a_library_that_pip_has_put_beside_a_module_is_not_read_as_its_own(fresh, tmp_path):
    for name in ("vendored_library", "own_helper"):
        (tmp_path / f"{name}.py").write_text("SCALE = 1\ndef scale(): return SCALE")
    (record := tmp_path / "vendored-1.dist-info" / "RECORD").parent.mkdir()
    record.write_text("vendored_library.py,,\n")
    module = fresh("import vendored_library as v, own_helper as o\ndef f(): return v.scale() * o.scale()")
    sent, _, _ = Read(module.f, lambda _: True).described(set(), lambda _: b"")
    assert [own.place for own in sent if own.place[-1] == "SCALE"] == [("own_helper", "SCALE")]
