"""Two names may share an object in the caller, in the executor or in both."""

import functools

import pytest

from muster_sweep.functions.patches import Patches
from muster_sweep.functions.pickling import pickled, unpickled
from support.stateful import in_executor

#: How to make an object with a value, and to read that.
OBJECTS = {
    "array": ("np.full(4, {})", "[0]"),
    "table": ("{{0: {}}}", "[0]"),
    "list": ("[{}]", "[0]"),
    "table with a lock": ("{{0: {}, 1: threading.Lock()}}", "[0]"),
    "record": ("Box(scale={})", ".scale"),
    "object with a lock": ("Box(scale={}, lock=threading.Lock())", ".scale"),
    "object with an array": ("Box(scales=np.full(4, {}))", ".scales[0]"),
    "nested": ("Box(parts=[Box(scale={})])", ".parts[0].scale"),
}


@pytest.mark.parametrize("name", "AB")
@pytest.mark.parametrize("kind", OBJECTS)
def test_replacing_one_name_of_an_object_leaves_the_other_alone(fresh, kind, name):
    made, read = OBJECTS[kind]
    module = fresh(f"A = B = {made.format(1)}\ndef f(): return A{read}, B{read}")
    setattr(module, name, eval(made.format(2), vars(module)))
    assert in_executor(fresh, module) == module.f()


@pytest.mark.parametrize("names", ["AB", "BA"])
@pytest.mark.parametrize("kind", OBJECTS)
def test_one_name_may_be_given_the_others_object(fresh, kind, names):
    made, read = OBJECTS[kind]
    module = fresh(f"A, B = {made.format(1)}, {made.format(2)}\ndef f(): return A{read}, B{read}")
    setattr(module, names[0], getattr(module, names[1]))
    assert in_executor(fresh, module) == module.f()


@pytest.mark.parametrize("kind", OBJECTS)
def test_an_object_that_was_patched_in_place_stays_shared(fresh, kind):
    made, read = OBJECTS[kind]
    module = fresh(f"A = B = {made.format(1)}\ndef f(): return A{read}, B{read}, A is B")
    assert (in_executor(fresh, module), Patches.applied) == ((1, 1, True), [])
    exec(f"A{read} = 2", vars(module))
    assert in_executor(fresh, module) == (2, 2, True)


#: `f` returns something else after the last line, which only the caller runs.
PATCHES = {
    "a sentinel": """
        FAST, SAFE = object(), object(); MODE = SAFE
        def f(): return MODE is FAST, MODE is SAFE
        MODE = FAST""",
    "a key": """
        FAST, SAFE = object(), object(); MODE = SAFE; SCALES = {FAST: 2, SAFE: 1}
        def f(): return SCALES[MODE]
        MODE = FAST""",
    "an entry under a key": """
        FAST, SAFE = Box(), Box(); SCALES = {FAST: 1, SAFE: 1}
        def f(): return SCALES[FAST], SCALES[SAFE]
        SCALES[FAST] = 2""",
    "an object under a key without a repr": """
        SAFE, FAST = Box(), Box(); KERNELS = {own: Box(scale=1, lock=NATIVE) for own in (SAFE, FAST)}
        def f(): return KERNELS[SAFE].scale, KERNELS[FAST].scale
        KERNELS[FAST].scale = 2""",
    "an entry under a key that cannot be sent by its place": """
        FAST = Box(scales=np.ones(1)); SCALES = {FAST: 1}
        def f(): return SCALES[FAST]
        SCALES[FAST] = 2""",
    "a deleted key without a repr": """
        FAST, SAFE = Box(name="fast"), Box(name="safe"); LOCKS = {FAST: NATIVE, SAFE: NATIVE}
        def f(): return [own.name for own in LOCKS]
        del LOCKS[FAST]""",
    "a late entry of a large registry": """
        REGISTRY = Box(); REGISTRY.kernels = [Box(scale=1, owner=REGISTRY) for _ in range(4200)]
        def f(): return REGISTRY.kernels[-1].scale
        REGISTRY.kernels[-1].scale = 2""",
    "a backend that cannot be sent": """
        class Safe(Box): scale = 1
        class Fast(Box): scale = 2
        FAST = Fast(lock=threading.Lock()); BACKEND = Safe()
        def f(): return BACKEND.scale, BACKEND is FAST
        BACKEND = FAST""",
    "an entry of a table": """
        CONFIGS = {"safe": {"scale": 1}}; CONFIG = CONFIGS["safe"]; CONFIGS2 = dict(CONFIGS)
        def f(): return CONFIGS["safe"]["scale"], CONFIG["scale"], CONFIGS2["safe"]["scale"]
        CONFIG = {"scale": 2}""",
    "a chosen entry": """
        CONFIGS = [Box(scale=1), Box(scale=2)]; CONFIG = CONFIGS[0]
        def f(): return CONFIG.scale, [own.scale for own in CONFIGS], CONFIGS.index(CONFIG)
        CONFIG = CONFIGS[1]""",
    "swapped names": """
        A, B = Box(scale=1), Box(scale=2); BOTH = (A, B)
        def f(): return A.scale, B.scale, BOTH[0].scale, BOTH[1].scale
        A, B = B, A""",
    "a view": """
        W = np.ones(4); V = W[:2]; X = W[1:]
        def f(): return W[1], V[1], X[0]
        V = np.zeros(2)""",
    "what a default keeps": """
        CONFIG = Box(scale=1)
        def f(own=CONFIG): return own.scale, CONFIG.scale
        CONFIG = Box(scale=2)""",
    "what a closure keeps": """
        A = B = Box(scale=1); read = (lambda own: lambda: own.scale)(A)
        def f(): return A.scale, B.scale, read()
        A = Box(scale=2)""",
    "what a bound method keeps": """
        class Plan(Box):
            def run(self): return self.scale
        PLAN = Plan(scale=1); run = PLAN.run
        def f(): return PLAN.run(), run()
        PLAN = Plan(scale=2)""",
    "what a cached function keeps": """
        @functools.cache
        def default(): return Box(scale=1)
        CONFIG = default()
        def f(): return CONFIG.scale, default().scale
        CONFIG = Box(scale=2)""",
    "one factory's other function": """
        def make(scales): return lambda: scales[0]
        first, second = make(np.ones(1)), make(np.zeros(1))
        def f(): return first(), second()
        second = first""",
    "two names for a new array": """
        A = B = np.ones(4)
        def f(): return A.size, A is B
        A = B = np.ones(5)""",
    "untied weights": """
        import torch
        first, last = torch.nn.Linear(1, 1), torch.nn.Linear(1, 1); last.weight = first.weight
        def f(): return first.weight.item(), last.weight.item()
        last.weight = torch.nn.Parameter(torch.full((1, 1), 9.0))""",
    "one of two names of a layer": """
        import torch
        first = last = torch.nn.Sequential(torch.nn.Linear(1, 1))
        def f(): return first(torch.ones(1)).item(), last(torch.ones(1)).item()
        last = torch.nn.Sequential(torch.nn.Linear(1, 1))""",
}


@pytest.mark.parametrize("patch", PATCHES)
def test_the_same_places_share_an_object_as_in_the_caller(fresh, patch):
    source, _, last_line = PATCHES[patch].rpartition("\n")
    if "torch" in source:
        pytest.importorskip("torch", reason="needs PyTorch")
    before = (module := fresh(source)).f()
    exec(last_line.strip(), vars(module))
    assert in_executor(fresh, module) == module.f() != before


def test_state_that_leads_to_a_named_object_is_no_obstacle(fresh):
    module = fresh("""
        BUFFERS, UNSET = [np.zeros(1), np.ones(1)], object()
        def make(front, back, plan=UNSET):
            def swap():
                nonlocal front, back, plan
                if plan is UNSET:
                    NATIVE.set(); plan = BUFFERS
                front, back = back, front
                return front is not back
            return swap
        swap = make(*BUFFERS)
        def f(): return swap() and NATIVE.is_set()""")
    assert module.f() is in_executor(fresh, module) is True


@pytest.mark.parametrize("made", ["object()", "Box(name='fast')"])
@pytest.mark.parametrize("test", ["own is FAST", "own in KNOWN"])
def test_a_modules_singleton_keeps_its_identity_in_a_closure(fresh, made, test):
    module = fresh(f"FAST = {made}; KNOWN = {{FAST: 1}}\ndef f(own): return {test}")
    data = pickled(functools.partial(module.f, module.FAST), ())
    fresh()
    assert unpickled(data)[0]()


def test_a_singleton_makes_its_cached_property_again(fresh):
    module = fresh("""
        BY_ID = {}
        class Scalar(Box):
            @functools.cached_property
            def id(self):
                BY_ID[self.bits] = self; return self.bits
        UINT4 = Scalar(bits=4)
        def f(own): return own.id and BY_ID[own.id] is own""")
    assert module.f(module.UINT4)
    data = pickled(functools.partial(module.f, module.UINT4), ())
    fresh()
    assert unpickled(data)[0]()


@pytest.mark.parametrize("is_patched", [False, True])
@pytest.mark.parametrize("made", ["Box(scales=np.ones(1), lock=threading.Lock())", "np.ones(1)"])
@pytest.mark.parametrize("test", ["own is FAST", "FAST is own", "own is Kinds.fast"])
def test_what_a_function_tests_with_is_keeps_its_identity(fresh, made, test, is_patched):
    module = fresh(f"FAST = {made}\nclass Kinds: fast = FAST\ndef f(own): return {test}, np.size(own)")
    if is_patched:
        module.FAST = module.Kinds.fast = module.np.ones(2)
    data = pickled(functools.partial(module.f, module.FAST), ())
    fresh()
    assert unpickled(data)[0]() == (True, 1 + is_patched)
