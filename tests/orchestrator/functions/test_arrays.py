"""An executor's function finds its caller's arrays: their values, their strides and their kind."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest

import muster
from muster_sweep import check
from muster_sweep.functions.patches import Patches
from muster_sweep.functions.pickling import pickled, unpickled
from support.stateful import in_executor

VIEWS = ["T", "T[::2]", "T[:, 1:]", "T[::-1, ::-2]", "T[1]", "T[:0, ::2]", "T[None, :, None, 1:]"]
#: Their values are not their bytes.
OPAQUE_TENSORS = {
    "quantized": ("torch.quantize_per_tensor(torch.full((4,), {}), {} / 2, 0, torch.qint8)", "dequantize"),
    "sparse": ("torch.full((4,), {}).to_sparse()", "to_dense"),
    "blocked": ("torch.full((4,), {}).to_mkldnn()", "to_dense"),
}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MUSTER_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize(
    "source",
    [
        "WORKSPACE = np.zeros(1 << 21)\ndef f(): WORKSPACE.fill(1); return True",
        "PARTIAL = np.zeros(1 << 21)\ndef f(): PARTIAL[0] = 1; return True",
        "PARTIAL = np.zeros(1 << 21)\ndef f(): PARTIAL[:4].fill(1); return True",
        "W = (np.broadcast_to(np.nan, 1 << 21),)\ndef f(): return len(W) == 1",
    ],
)
def test_a_large_array_that_its_caller_has_used_is_not_refused(fresh, source):
    (module := fresh(source)).f()
    assert in_executor(fresh, module) is True


@pytest.mark.parametrize("size", [4, 1 << 21])
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e8m0fnu", "uint16", "complex64"])
def test_a_tensor_of_any_dtype_is_compared_and_sent(fresh, dtype, size):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    module = fresh(f"import torch\nW = torch.ones({size}).to(torch.{dtype})\ndef f(): return W[-1].item()")
    assert (in_executor(fresh, module), Patches.applied) == (1, [])
    module.W[-1] = torch.tensor(2.0).to(module.W.dtype)
    assert in_executor(fresh, module) == 2


def test_weights_that_cannot_be_pickled_matter_only_if_they_differ(fresh):
    pytest.importorskip("torch", reason="needs PyTorch")
    module = fresh("import torch\nW = torch.ones(1 << 21); W.loader = NATIVE.set\ndef f(): return W[0]")
    assert in_executor(fresh, module) == 1
    module.W[0] = 2
    with pytest.raises(muster.LoadError, match=r"stateful\.W was set after"):
        in_executor(fresh, module)


def test_equal_weights_are_stored_once(fresh, tmp_path, monkeypatch):
    pytest.importorskip("torch", reason="needs PyTorch")
    monkeypatch.setenv("MUSTER_CACHE_DIR", str(tmp_path))
    first = fresh("import torch\nW = torch.ones(1 << 21)\ndef f(): return W[0]")
    assert in_executor(fresh, first) == in_executor(fresh, fresh()) == 1
    assert len(list(tmp_path.rglob("*.zst"))) == 1


@pytest.mark.parametrize("rows", [3, 1 << 19])
@pytest.mark.parametrize(
    ("library", "transposed", "strides"),
    [("numpy", "W.T.copy().T", "W.strides"), ("torch", "W.T.contiguous().T", "W.stride()")],
)
def test_the_same_values_in_another_order_are_a_patch(fresh, library, transposed, strides, rows):
    pytest.importorskip(library, reason="needs PyTorch")
    module = fresh(f"import {library}\nW = {library}.ones(({rows}, 4))\ndef f(): return {strides}")
    imported = module.f()
    module.W = eval(transposed, vars(module))
    assert in_executor(fresh, module) == module.f() != imported


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_keeps_its_strides(view):
    own = eval(f"whole.{view}", {"whole": np.arange(24.0).reshape(4, 6)})
    sent = unpickled(pickled(lambda: own, ()))[0]()
    np.testing.assert_array_equal(sent, own, strict=True)
    assert not own.size or sent.squeeze().strides == own.squeeze().strides


def test_a_view_keeps_the_padding_between_its_rows():
    own = np.arange(12).reshape(3, 4)[:, :3]
    sent = unpickled(pickled(lambda: own, ()))[0]()
    assert np.lib.stride_tricks.as_strided(sent, (11,), (own.itemsize,)).tolist() == list(range(11))


def test_a_patched_view_still_shares_its_arrays_memory(fresh):
    module = fresh("W = np.ones((3, 4)); V = W[:, ::2]\ndef f(): return V[0, 0], np.shares_memory(V, W)")
    module.W[0, 0] = 2
    assert in_executor(fresh, module) == (2, True)


def test_a_cached_parameter_is_patched(fresh):
    pytest.importorskip("torch", reason="needs PyTorch")
    module = fresh("""
        import torch
        @functools.cache
        def scale(): return torch.nn.Parameter(torch.ones(4))
        def f(): return scale()[0].item()""")
    module.scale().data[0] = 2
    assert in_executor(fresh, module) == 2
    module.scale().data = module.torch.zeros(5)
    with pytest.raises(muster.LoadError, match=r"stateful\.scale\S* was set after"):
        in_executor(fresh, module)


def test_an_added_tensor_that_cannot_be_compared_is_sent(fresh):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    module = fresh("CONFIG = Box()\ndef f(): return getattr(CONFIG, 'mask', None) is None")
    module.CONFIG.mask = torch.ones(4).to_sparse()
    assert in_executor(fresh, module) is False


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", OPAQUE_TENSORS)
def test_a_tensor_that_is_not_dense_is_sent(fresh, kind):
    pytest.importorskip("torch", reason="needs PyTorch")
    made, read = OPAQUE_TENSORS[kind]
    module = fresh(f"import torch\nW = {made.format(1.0, 1.0)}\ndef f(): return W.{read}()[0].item()")
    assert in_executor(fresh, module) == 1
    module.W = eval(made.format(2.0, 2.0), vars(module))
    assert in_executor(fresh, module) == 2


def test_a_tensor_that_can_be_neither_compared_nor_sent_is_refused(fresh):
    pytest.importorskip("torch", reason="needs PyTorch")
    module = fresh("import torch\nW = torch.ones(4).to_sparse(); W.loader = NATIVE.set\ndef f(): return W")
    with pytest.raises(muster.LoadError, match=r"stateful\.W can be neither compared nor sent"):
        in_executor(fresh, module)


@pytest.mark.parametrize(
    "mapped",
    [
        "np.memmap(FILE, 'f4')",
        "np.asarray(np.memmap(FILE, 'f4'))",
        "importlib.import_module('torch').from_file(FILE, shared=True, size=4)",
    ],
)
def test_a_patch_leaves_the_file_of_a_mapped_array_alone(fresh, tmp_path, mapped):
    pytest.importorskip("torch", reason="needs PyTorch")
    np.ones(4, "f4").tofile(weights := tmp_path / "weights")
    np.full(4, 2, "f4").tofile(other := tmp_path / "other")
    module = fresh(f"FILE = {str(weights)!r}\nW = {mapped}\ndef f(): return W[0]")
    module.W = eval(mapped, vars(module) | {"FILE": str(other)})
    assert in_executor(fresh, module) == 2
    assert np.fromfile(weights, "f4").tolist() == [1] * 4


@pytest.mark.parametrize("damage", ["emptied", "cut", "changed"])
def test_a_damaged_copy_is_stored_again(fresh, cache, damage):
    module = fresh("W = np.random.default_rng(0).random(1 << 21)\ndef f(): return W[-1], W.sum()")
    module.W[-1] = 2
    in_executor(fresh, module)
    (file,) = cache.rglob("*.zst")
    data = file.read_bytes()
    damaged = {"emptied": b"", "cut": data[:-999], "changed": data[:-999] + bytes(8) + data[-991:]}
    file.write_bytes(damaged[damage])
    assert in_executor(fresh, module) == module.f()


def test_a_rerun_without_its_copy_says_to_check_again(fresh, cache):
    module = fresh("W = np.ones(1 << 21)\ndef f(): return W[-1]")
    module.W[-1] = 2
    data = pickled(module.f, ())
    next(cache.rglob("*.zst")).unlink()
    fresh()
    with pytest.raises(muster.LoadError, match="run the check again"):
        unpickled(data)


def age(cache, hours):
    for file in cache.rglob("*"):
        os.utime(file, (time.time(), file.stat().st_mtime - 3600 * hours))


def test_the_copies_that_were_used_longest_ago_make_room(fresh, cache, monkeypatch):
    monkeypatch.setattr("muster_sweep.functions.storage._MOST_BYTES", 5 << 20)
    module, files = fresh("W = None\ndef f(): return W[0]"), {}

    def use(seed):
        module.W = np.random.default_rng(seed).integers(256, size=1 << 21, dtype="u1")
        pickled(module.f, ())
        files.update((seed, file) for file in set(cache.rglob("*.zst")) - set(files.values()))
        return [seed for seed, file in files.items() if file.exists()]

    for seed in (0, 1, 0):
        use(seed)
        age(cache, hours=2)
    assert use(2) == [0, 2]
    assert use(3) == [2, 3]
    assert use(4) == [2, 3, 4], "a check that is running may need them"


@pytest.mark.slow
def test_large_functions_make_room_and_small_ones_stay(cache, monkeypatch):
    monkeypatch.setattr("muster_sweep.functions.storage._MOST_BYTES", 0)
    keys = {"arrays": "numpy", "a": "f32:row", "b": "f32:col", "out": "f32:row", "level": "quick"}
    for size in (1, 1 << 18, 1 << 19):
        age(cache, hours=2)
        check((lambda own: lambda a, b: own[0] * a @ b)(b"\1" * 8 * size), **keys)
    assert sorted(file.stat().st_size >> 20 for file in cache.glob("checks/*/*.pickle")) == [0, 4]
    (pack,) = (file for file in cache.glob("checks/*/pack.json") if not any(file.parent.glob("*.pickle")))
    command = [sys.executable, "-m", "muster", "repro", "lambda", "--pack", pack, "--case", "m=1,n=1,k=1"]
    assert "run the check again" in subprocess.run(command, capture_output=True, text=True).stdout


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_views_of_one_block_are_sent_as_one(fresh, cache, library):
    pytest.importorskip(library, reason="needs PyTorch")
    module = fresh(f"""
        import {library}
        W = {library}.zeros((64, 2048)); ROWS = list(W)
        def f():
            ROWS[1][0] += 1
            return W[1, 0]""")
    module.W = module.W + 1
    module.ROWS = list(module.W)
    assert len(pickled(module.f, ())) < 1.5 * module.W.nbytes
    assert in_executor(fresh, module) == 2


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize(("imported", "patched"), [(4, 2), (2, 4)])
def test_views_overlap_as_the_callers_do(fresh, library, imported, patched):
    pytest.importorskip(library, reason="needs PyTorch")
    module = fresh(f"""
        import {library}
        POOL = {library}.zeros(8); A, B = POOL[:4], POOL[{imported}:][:4]
        def f():
            A[:] = 1; B[:] = 2
            return float(A.sum())""")
    module.B = module.POOL[patched:][:4]
    assert in_executor(fresh, module) == module.f()


def test_a_view_that_was_aligned_by_hand_stays_aligned(fresh):
    module = fresh("""
        RAW = np.zeros(4096, "u1"); W = RAW[-RAW.ctypes.data % 256 + 256 :][:1024]
        def f(): return len(RAW), W.ctypes.data % 256""")
    assert (in_executor(fresh, module), Patches.applied) == ((4096, 0), [])
    view = module.W
    assert unpickled(pickled(lambda: view.ctypes.data % 256, ()))[0]() == 0


#: Each `f` returns 1, and 2 after the last line.
TENSOR_PATCHES = {
    "a parameter's class": """
        class Packed(torch.nn.Parameter):
            def unpack(self): return self.sum()
        LAYER = torch.nn.Linear(1, 1); LAYER.weight = Packed(torch.ones(1))
        def f(): return LAYER.weight.unpack()
        LAYER.weight = Packed(torch.ones(2))""",
    "an attribute": """
        W = torch.ones(1); W.scale = 1; W.lock = threading.Lock()
        def f(): return W.scale
        W.scale = 2""",
    "an added attribute": """
        W = torch.ones(1)
        def f(): return 1 + getattr(W, "is_shuffled", False)
        W.is_shuffled = True""",
    "scales that only a library reads": """
        import operator
        W = torch.ones(1); W.state = logging.Filter(); W.state.scales = torch.ones(1); STATE = W.state
        read = operator.attrgetter("state.scales")
        def f(): return STATE and read(W)
        W.state.scales += 1""",
    "a wrapper's scale": """
        class Scaled(torch.Tensor):
            def __new__(cls, data, scale): return cls._make_wrapper_subclass(cls, data.shape)
            def __init__(self, data, scale): self.inner, self.factor = data, scale
            @classmethod
            def __torch_dispatch__(cls, operator, types, arguments, keywords):
                own = arguments[0]
                return Scaled(operator(own.inner, *arguments[1:], **keywords), own.factor)
        W = Scaled(torch.ones(1), 1)
        def f(): return W.clone().factor
        W = Scaled(torch.ones(1), 2)""",
    "a layer in the place of None": """
        LAYER = None
        def f(): return 1 if LAYER is None else len(LAYER(torch.ones(1)))
        LAYER = torch.nn.Linear(1, 2)""",
    "a table of layers in the place of None": """
        LAYERS = None
        def f(): return len(LAYERS["first"](torch.ones(1))) if LAYERS else 1
        LAYERS = {"first": torch.nn.Linear(1, 2)}""",
    "a layer that is added to a table": """
        LAYERS = {}
        def f(): return 1 + sum(len(own(torch.ones(1))) for own in LAYERS.values())
        LAYERS["first"] = torch.nn.Linear(1, 1)""",
    "an object with a tensor in the place of None": """
        PLAN = None
        def f(): return PLAN.scales.sum() if PLAN else 1
        PLAN = Box(scales=torch.ones(2))""",
    "a pruned weight": """
        from torch.nn.utils import prune
        LAYER = torch.nn.Linear(2, 1, bias=False); LAYER.weight.data = torch.tensor([[2.0, -1.0]])
        def f(): return LAYER(torch.ones(2))
        prune.l1_unstructured(LAYER, "weight", 1)""",
    "packed weights": """
        LAYER = torch.ao.nn.quantized.dynamic.Linear(1, 1)
        def packed(scale): return torch.quantize_per_tensor(torch.ones(1, 1) * scale, scale, 0, torch.qint8)
        LAYER.set_weight_bias(packed(1.0), None)
        def f(): return LAYER(torch.ones(1, 1)).round()
        LAYER.set_weight_bias(packed(2.0), None)""",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("patch", TENSOR_PATCHES)
def test_all_of_a_tensor_is_compared_and_sent(fresh, patch):
    pytest.importorskip("torch", reason="needs PyTorch")
    source, _, last_line = TENSOR_PATCHES[patch].rpartition("\n")
    module = fresh(f"        import logging, torch{source}")
    assert in_executor(fresh, module) == 1
    exec(last_line.strip(), vars(module))
    assert in_executor(fresh, module) == module.f() == 2


def test_tensors_can_still_be_resized_each_by_itself(fresh):
    pytest.importorskip("torch", reason="needs PyTorch")
    module = fresh("""
        import torch
        A, B, C = None, None, torch.ones(4)
        def f(): return len({own.resize_(8).data_ptr() for own in (A, B, C)})""")
    module.A, module.B = module.torch.empty(0), module.torch.empty(0)
    assert in_executor(fresh, module) == module.f() == 3


@pytest.mark.parametrize("is_writable", [False, True])
def test_a_read_only_array_stays_so(is_writable):
    (own := np.ones(4)).flags.writeable = is_writable
    assert unpickled(pickled(lambda: own.flags.writeable, ()))[0]() is is_writable


@pytest.mark.parametrize("owner", ["numpy", "torch"])
def test_a_tensor_and_its_numpy_view_share_memory(owner):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    tensor = torch.ones(4) if owner == "torch" else torch.from_numpy(array := np.ones(4))
    view = (tensor.numpy() if owner == "torch" else array)[1:]
    assert unpickled(pickled(lambda: view.fill(2) or tensor.tolist(), ()))[0]() == [1, 2, 2, 2]


@pytest.mark.parametrize("has_run", [False, True])
def test_a_lazy_layer_is_as_its_caller_has_it(fresh, has_run):
    pytest.importorskip("torch", reason="needs PyTorch")
    module = fresh(
        "import torch\nLAYER = torch.nn.LazyLinear(4)\ndef f(): return LAYER(torch.ones(2)).tolist()"
    )
    expected = module.f() if has_run else None
    assert len(result := in_executor(fresh, module)) == 4
    assert not has_run or result == expected


def test_an_uninitialized_parameter_keeps_its_attributes():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    (own := torch.nn.UninitializedParameter()).shards = [1, 2]
    assert unpickled(pickled(lambda: (type(own), own.shards), ()))[0]() == (type(own), [1, 2])


@pytest.mark.parametrize("view", ["whole[1:]", "np.lib.stride_tricks.as_strided(whole[1:], (3,), (8,))"])
@pytest.mark.parametrize("made", ["np.zeros(4)", "np.frombuffer(bytearray(32))"])
def test_views_share_their_arrays_memory_however_they_were_made(made, view):
    whole = eval(made)
    part = eval(view, {"np": np, "whole": whole})
    assert unpickled(pickled(lambda: part.fill(2) or whole.tolist(), ()))[0]() == [0, 2, 2, 2]


#: Two arrays of four f32, of which the second starts at the first's third element.
OVERLAPPING = {
    "a mapped file": "W = np.memmap(FILE, 'f4', 'c'); A, B = W[:4], W[2:6]",
    "plain views of a mapped file": "W = np.asarray(np.memmap(FILE, 'f4', 'c')); A, B = W[:4], W[2:6]",
    "a buffer": "W = bytearray(32); A, B = (np.frombuffer(W, 'f4', 4, start) for start in (0, 8))",
    "an array and a tensor": "W = np.zeros(8, 'f4'); A, B = W[:4], torch.from_numpy(W[2:6])",
    "two tensors": "W = np.zeros(8, 'f4'); A, B = torch.from_numpy(W[:4]), torch.from_numpy(W[2:6])",
    "DLPack": "W = torch.zeros(8); A, B = np.from_dlpack(W[:4]), torch.from_dlpack(W[2:6])",
}
APART = "A, B = copy.deepcopy(A), copy.deepcopy(B)"


@pytest.mark.parametrize("overlapping", OVERLAPPING)
@pytest.mark.parametrize(("is_apart", "was_apart"), [(False, False), (False, True), (True, False)])
def test_arrays_overlap_only_if_the_callers_do(fresh, tmp_path, overlapping, is_apart, was_apart):
    pytest.importorskip("torch", reason="needs PyTorch")
    np.zeros(8, "f4").tofile(file := tmp_path / "weights")
    made = OVERLAPPING[overlapping]
    module = fresh(f"""
        import copy, torch
        FILE = {str(file)!r}
        {made}; {APART * was_apart}
        def f():
            A[:] = 1; B[:] = 2
            return A.tolist(), type(A), type(B)""")
    if is_apart != was_apart:
        exec(APART if is_apart else made, vars(module))
    expected = [1, 1, 1, 1] if is_apart else [1, 1, 2, 2]
    assert in_executor(fresh, module) == (expected, type(module.A), type(module.B))
    assert bool(Patches.applied) == (is_apart != was_apart)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_view_that_its_caller_has_copied_overlaps_no_more(fresh, library):
    pytest.importorskip(library, reason="needs PyTorch")
    module = fresh(f"""
        import {library}
        POOL = {library}.zeros(8); A, B = POOL[:4], POOL[2:6]
        def f():
            A[:] = 1; B[:] = 2
            return float(A.sum()), float(POOL.sum())""")
    module.B = module.B + 0
    assert in_executor(fresh, module) == (4, 4)
    assert Patches.applied == ["stateful.B"]


def test_overlapping_arrays_keep_their_alignment():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    whole = torch.zeros(256, dtype=torch.uint8).numpy()
    odd, aligned = torch.from_numpy(whole[1:80]), torch.from_numpy(whole[64:].view("f4"))
    sent = unpickled(pickled(lambda: (odd.data_ptr() % 64, aligned.data_ptr() - odd.data_ptr()), ()))[0]
    assert sent() == (1, 63)
