"""Calling instances on the host's arrays."""

import ctypes
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import muster
from support import callable
from support.callable import capsule_address, new_capsule
from support.commands import KERNELS, gemm

USES = "a b out m n k batch ld_a ld_b ld_out stride_a stride_b stride_out"


@pytest.fixture(scope="module")
def callers():
    return callable.callers("host")


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype("f4")


def zeros(*shape, dtype="f4"):
    return np.zeros(shape, dtype)


def spy(uses=USES, **keys):
    """A caller whose one step records its arguments, and the list of those records."""
    heard = []
    step = {"call": lambda **values: heard.append(values), "uses": uses.split()}
    return muster.Caller(muster.define(**gemm("spy", launch=[step], **keys))), heard


class Foreign:
    """An array that is known only through DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **keywords):
        return self._array.__dlpack__(**keywords)


class Old(Foreign):
    def __dlpack__(self, stream=None):
        return self._array.__dlpack__()


class Elsewhere(Foreign):
    """It claims to be on a Vulkan device."""

    def __dlpack__(self, stream=None):
        capsule = self._array.__dlpack__()
        ctypes.c_int.from_address(capsule_address(capsule, b"dltensor") + 8).value = 7
        return capsule


class Null(Foreign):
    """Its pointer is null, and its offset is not."""

    def __dlpack__(self, stream=None):
        capsule = self._array.__dlpack__()
        fields = (ctypes.c_uint64 * 6).from_address(capsule_address(capsule, b"dltensor"))
        fields[0], fields[5] = 0, 4096
        return capsule


class Jax(Foreign):
    __module__ = "jaxlib._jax"


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
def describe(tensor, destination):
    tensor.capsule = tensor.array.__dlpack__()
    ctypes.memmove(destination, capsule_address(tensor.capsule, b"dltensor"), 48)
    return 0


class Exchanged:
    """An array that is known only through DLPack's table of C functions."""

    functions = (ctypes.c_uint64 * 7)(1, 0, 0, 0, 0, *[ctypes.cast(describe, ctypes.c_void_p).value] * 2)
    name = b"dlpack_exchange_api"
    __dlpack_c_exchange_api__ = new_capsule(functions, name, None)

    def __init__(self, array):
        self.array = array


class Both(Exchanged):
    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return 1, 0


@pytest.mark.parametrize("wrap", [np.asarray, Foreign, Old, Exchanged, Both])
@pytest.mark.parametrize("kind", callable.KINDS)
def test_each_call_reaches_its_own_arrays_and_spares_their_padding(callers, kind, wrap):
    kept = []
    for seed, alpha in enumerate([2, 2, 2, -0.5]):
        a, b = numbers(3, 6, 9, seed=seed)[:, :5, 1:8], numbers(3, 4, 7, seed=seed + 9).mT
        whole = np.full((3, 7, 6), 99, "f4")
        expected = whole.copy()
        expected[:, :5, 1:5] = alpha * a @ b
        out = (Foreign if wrap is Old else wrap)(whole[:, :5, 1:5])
        assert callers[kind](wrap(a), wrap(b), out=out, alpha=alpha) is out
        kept.append((a, b, whole, expected))
    assert all((whole == expected).all() for _, _, whole, expected in kept)


def test_a_call_leaves_the_programs_rounding_mode_alone(callers):
    libm, upward = ctypes.CDLL("libm.so.6"), 0x800
    callers["plain"](A, B, out=OUT)
    libm.fesetround(upward)
    try:
        callers["plain"](A, B, out=OUT)
        assert libm.fegetround() == upward
    finally:
        libm.fesetround(0)


def test_threads_do_not_disturb_each_other(callers):
    def is_right(seed):
        a, b = numbers(20, 30, seed=seed), numbers(10, 30, seed=seed).T
        return (callers["two_steps"](a, b, out=zeros(20, 10)) == a @ b).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(200)))


def test_a_library_decides_what_it_supports_and_gets_its_workspace():
    args = ["ptr a", "ptr b", "ptr out", "ptr workspace", "i32 m", "i32 n", "i32 k"]
    step = {"library": {"source": str(KERNELS)}, "symbol": "library_gemm", "args": args}
    step |= {"supports": "library_supports", "workspace_size": "library_workspace"}
    call = muster.Caller(muster.define(**gemm(launch=[step])))
    for m in (2, 2, 5000):
        a, b = numbers(m, 12), numbers(4, 12, seed=1).T
        assert (call(a, b, out=zeros(m, 4)) == a @ b).all()
    with pytest.raises(muster.Unsupported, match="k must be a multiple of 12"):
        call(zeros(2, 8), zeros(4, 8).T, out=zeros(2, 4))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *(("bf16", ml_dtypes.bfloat16), ("e4m3", ml_dtypes.float8_e4m3fn), ("tf32", "f4"), ("f16", "f2")),
        *(("e5m2fnuz", ml_dtypes.float8_e5m2fnuz), ("i8", "i1"), ("i4", "u1")),
    ],
)
def test_each_dtype_has_its_array_type(ours, theirs):
    call, heard = spy(a=f"{ours}:row", b=f"{ours}:col")
    a = zeros(4, 32, dtype=theirs)[:, :16]
    call(a, zeros(8, 16, dtype=theirs).T, out=zeros(4, 8))
    per_element = 2 if ours == "i4" else 1
    assert (heard[0]["a"], heard[0]["k"], heard[0]["ld_a"]) == (
        a.ctypes.data,
        16 * per_element,
        32 * per_element,
    )


@pytest.mark.parametrize(
    ("layout", "good", "bad"),
    [
        ("per_row", [(4,), (4, 1)], [(8,), (1, 4), (4, 8)]),
        ("per_col", [(8,), (1, 8), (1, 1, 8)], [(4,), (8, 1), (2, 1, 8)]),
        ("scalar", [(), (1,), (1, 1)], [(2,)]),
    ],
)
def test_a_broadcast_has_its_own_shapes(layout, good, bad):
    call, heard = spy("d0 ld_d0", ds=[f"f32:{layout}"], epilogue="add")
    for shape in good:
        call(zeros(4, 2), zeros(8, 2).T, d0 := zeros(*shape), out=zeros(4, 8))
        assert heard.pop() == {"d0": d0.ctypes.data, "ld_d0": 0}
    for shape in bad:
        with pytest.raises(muster.Unsupported, match="d0 has shape"):
            call(zeros(4, 2), zeros(8, 2).T, zeros(*shape), out=zeros(4, 8))


def test_a_reduce_takes_a_stack_of_matrices():
    call, heard = spy("m n k batch stride_a", op="reduce", b=None)
    call(zeros(2, 3, 5, 8)[:, :, :4], out=zeros(2, 4, 8))
    assert heard == [{"m": 4, "n": 8, "k": 3, "batch": 2, "stride_a": 40}]
    with pytest.raises(muster.Unsupported, match="same stride between all its matrices"):
        call(zeros(2, 4, 4, 8)[:, :3], out=zeros(2, 4, 8))


def test_the_stride_of_a_single_line_means_nothing():
    call, heard = spy("a b out m n k")
    call(zeros(5, 64)[:1, :8], zeros(8, 1), out=zeros(1, 1))
    assert len(heard) == 1


A, B, OUT = zeros(4, 8), zeros(12, 8).T, zeros(4, 12)


@pytest.mark.parametrize(
    ("inputs", "keywords", "cause"),
    [
        ((A,), {}, "the inputs are a, b, but 1 were given"),
        ((A.astype("f8"), B), {}, "a is float64, and must be float32"),
        ((A.astype(">f4"), B), {}, "a is >f4"),
        ((Foreign(A.astype("i2")), B), {}, "a is int16"),
        ((A, B.copy()), {}, r"b has strides \(12, 1\), and must be f32:col"),
        ((zeros(4, 16)[:, ::2], B), {}, "must be f32:row"),
        ((A[0], B), {}, r"a has shape \(8,\), and must be \(m, k\) or \(batch, m, k\)"),
        ((A, zeros(12, 4).T), {}, "so k = 4, but a has k = 8"),
        ((A[:, :0], B[:0]), {}, "k is 0"),
        ((zeros(2, 4, 8), zeros(2, 12, 8).mT), {"out": zeros(2, 4, 12)}, "does not take batch"),
        ((A, zeros(12, 16)[:, :8].T), {}, "ld_b is 16, and must be 8"),
        ((zeros(4, 9)[:, :8], B), {}, "must keep the alignment of 16 bytes"),
        ((A[::-1], B), {}, "cannot overlap itself or run backwards"),
        ((np.broadcast_to(A[0], (4, 8)), B), {}, "cannot overlap itself"),
        ((zeros(33)[1:].reshape(4, 8), B), {}, "not aligned to 16 bytes"),
        ((zeros(3, 8), B), {"out": zeros(3, 12)}, "requires m % 2 == 0"),
        ((A, B), {"out": np.broadcast_to(OUT, OUT.shape)}, "out is read-only"),
        ((A, B), {"out": Foreign(np.broadcast_to(OUT, OUT.shape))}, "out is read-only"),
        ((A, B), {"out": Both(np.broadcast_to(OUT, OUT.shape))}, "out is read-only"),
        ((A, B), {"out": Old(OUT)}, "out is not known to be writable"),
        ((A, B), {"out": Jax(OUT)}, "out is immutable"),
        ((Null(A), B), {}, "a has no memory"),
        ((A, zeros(8, 8).T), {"out": A}, "does not work in place"),
        ((A, B), {"alpha": 2}, "the epilogue identity has no alpha"),
        ((A, B), {"alpha": zeros(1)}, "alpha must be a finite number"),
        ((A, B), {"beta": float("nan")}, "beta must be a finite number"),
        ((A, B), {"stream": "default"}, "stream must be a stream"),
        ((A.tolist(), B), {}, "a list is neither a NumPy array nor"),
        ((Elsewhere(A), B), {}, "input 1 is on DLPack device type 7:0, and out on host:0"),
        ((A, B), {"out": Elsewhere(OUT)}, "which no backend can call"),
    ],
)
def test_a_call_outside_the_contract_is_refused_with_its_cause(inputs, keywords, cause):
    call, heard = spy("a b out m n k ld_a", requires=["m % 2 == 0"])
    call(A, B, out=OUT)  # What is remembered of a sound call must not let the next one through.
    with pytest.raises(muster.Unsupported, match=cause):
        call(*inputs, **{"out": OUT} | keywords)
    assert len(heard) == 1


def test_a_requirement_on_a_pointer_is_checked_at_every_call():
    call, _ = spy(requires=["a % 128 == 0"])
    room = zeros(200)
    start = -room.ctypes.data % 128 // 4
    call(room[start : start + 32].reshape(4, 8), B, out=OUT)
    with pytest.raises(muster.Unsupported, match="requires a % 128 == 0"):
        call(room[start + 16 : start + 48].reshape(4, 8), B, out=OUT)


def test_pointers_may_be_mixed_in_one_expression():
    call, heard = spy("mixed", let={"mixed": "out + (a - b)"})
    for a, b, out in [(A.copy(), B.copy("F"), OUT.copy()) for _ in range(3)]:
        call(a, b, out=out)
        assert heard.pop() == {"mixed": out.ctypes.data + a.ctypes.data - b.ctypes.data}


def test_out_is_an_input_only_in_place_or_where_that_is_not_read():
    keys = {"uses": "out d0 alpha beta", "ds": ["f32:row"], "epilogue": "linear_combination"}
    (in_place, first), (apart, second) = spy(**keys, alias={"out": "d0"}), spy(**keys)
    in_place(A, B, OUT, out=OUT)
    apart(A, B, OUT, out=OUT, beta=0)
    with pytest.raises(muster.Unsupported, match="out must be d0 itself"):
        in_place(A, B, OUT.copy(), out=OUT)
    with pytest.raises(muster.Unsupported, match="does not work in place"):
        apart(A, B, OUT, out=OUT)
    assert (len(first), len(second)) == (1, 1)


def test_an_alias_must_be_exact_and_excuses_no_other_input():
    keys = {"ds": ["f32:row"], "epilogue": "add", "alias": {"out": "d0"}}
    (call, heard), room = spy("out d0 ld_out ld_d0", **keys), zeros(8, 24)
    out = room[:4, :12]
    for d0 in (room[1:5, :12], room[::2, :12]):
        with pytest.raises(muster.Unsupported, match="out must be d0 itself"):
            call(A, B, d0, out=out)
    with pytest.raises(muster.Unsupported, match="out overlaps a"):
        call(room.ravel()[24:56].reshape(4, 8), B, out, out=out)
    assert not heard


class Tensor(Foreign):
    """What Muster asks of PyTorch's tensors. test_on_torch.py has the real ones."""

    __module__ = "torch"
    requires_grad = negated = conjugated = False
    itemsize, offset, version = 4, 0, 0

    def __init__(self, array, **facts):
        vars(self).update(facts, _array=array)
        self.is_neg, self.is_conj = lambda: self.negated, lambda: self.conjugated
        self.storage_offset, self.detach = lambda: self.offset, lambda: Tensor(array)
        self.__dlpack_device__ = array.__dlpack_device__

    def count_a_write(self):
        self.version += 1


def test_what_dlpack_does_not_say_of_a_torch_tensor_is_asked(monkeypatch):
    graph = types.SimpleNamespace(increment_version=Tensor.count_a_write)
    monkeypatch.setitem(
        sys.modules, "torch", types.SimpleNamespace(autograd=types.SimpleNamespace(graph=graph))
    )
    (call, heard), out = spy(), Tensor(OUT)
    call(Tensor(A, requires_grad=True), B, out=out)
    for a, written, cause in [
        (Tensor(A, negated=True), out, "negated"),
        (Tensor(A, conjugated=True), out, "conjugated"),
        (Tensor(A, offset=A.ctypes.data // 4), out, "a has no memory"),
        (Tensor(A), Tensor(OUT, negated=True), "negated"),
        (Tensor(A), Tensor(OUT, requires_grad=True), "out requires grad"),
    ]:
        with pytest.raises(muster.Unsupported, match=cause):
            call(a, B, out=written)
    assert (len(heard), out.version) == (1, 1)


def test_an_empty_output_launches_nothing():
    call, heard = spy()
    call(zeros(0, 8), B, out=zeros(0, 12))
    assert not heard


def test_an_instance_for_another_device_says_so():
    with pytest.raises(muster.Unsupported, match="it is for sm_90, and the arrays are on host:0"):
        spy(target="sm_90")[0](A, B, out=OUT)


def test_the_api_imports_no_array_or_gpu_library():
    code = "import sys, muster; muster.Caller, muster.Selection; print({'numpy', 'cuda'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()\n"
