"""`check` on a GPU, from a process that has already used CUDA."""

import importlib
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import triton
import triton.language as tl

import muster
from muster_sweep import check

pytestmark = pytest.mark.gpu
F16 = {"a": "f16:row", "b": "f16:col", "out": "f16:row", "level": "quick"}
F32 = {"a": "f32:row", "b": "f32:col", "out": "f32:row", "level": "quick"}


def failure(function, **keys):
    with pytest.raises(AssertionError) as raised:
        check(function, **keys)
    return str(raised.value)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    assert torch.ones(1, device="cuda").item() == 1
    return torch


@triton.jit
def gemm(a, b, out, m, n, k, ld_a, ld_b, IS_MASKED: tl.constexpr):
    block, across = tl.program_id(0).to(tl.int64), tl.cdiv(n, 32)
    rows = (block // across * 32 + tl.arange(0, 32))[:, None]
    columns = (block % across * 32 + tl.arange(0, 32))[None, :]
    total = tl.zeros((32, 32), tl.float32)
    for start in range(0, k, 32):
        inner = start + tl.arange(0, 32)
        left = tl.load(a + rows * ld_a + inner[None, :], (rows < m) & (inner[None, :] < k), 0.0)
        right = tl.load(b + columns * ld_b + inner[:, None], (columns < n) & (inner[:, None] < k), 0.0)
        total = tl.dot(left, right, total)
    mask = columns < n
    if IS_MASKED:
        mask = mask & (rows < m)
    tl.store(out + rows * n + columns, total.to(tl.float16), mask)


def wrapper(is_masked=True, takes_strides=True):
    def matmul(a, b):
        (m, k), n = a.shape, b.shape[1]
        out = a.new_empty(m, n)
        strides = (a.stride(0), b.stride(1)) if takes_strides else (k, k)
        gemm[(triton.cdiv(m, 32) * triton.cdiv(n, 32),)](a, b, out, m, n, k, *strides, is_masked)
        return out

    return matmul


@pytest.mark.parametrize(("arrays", "keywords"), [("torch", "device='cuda'"), ("cupy", "dtype='f4'")])
def test_a_function_finds_what_its_caller_left_in_a_workspace(arrays, keywords, tmp_path, monkeypatch):
    pytest.importorskip(arrays, reason=f"needs {arrays}")
    (tmp_path / f"{arrays}_workspace.py").write_text(
        f"import {arrays}\nWORKSPACE = {arrays}.zeros(1 << 25, {keywords})\n"
        f"SCRATCH = {arrays}.empty(1 << 25, {keywords})\n"
        "def matmul(a, b): return (a[:, :, None] * b).sum(1) + WORKSPACE[-1]\n"
        "def reads_unwritten(a, b): return matmul(a, b) + SCRATCH[-1]"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module(f"{arrays}_workspace")
    keys = F32 | {"arrays": arrays, "problems": muster.Problem(3, 5, 7)}
    module.WORKSPACE[0] = 1
    assert check(module.matmul, **keys).verdict == "passed"
    module.SCRATCH[:] = 0
    assert "FAILED reads_unwritten" in failure(module.reads_unwritten, **keys)
    module.WORKSPACE[-1] = 1
    assert "wrong at m=" in failure(module.matmul, **keys)


def test_a_layer_that_its_caller_moved_to_the_gpu_is_there(torch, fresh):
    module = fresh("""
        import torch
        LAYER = torch.nn.PReLU(init=1.0).requires_grad_(False)
        def matmul(a, b): return LAYER(a @ b)""")
    module.LAYER.cuda()
    assert check(module.matmul, arrays="torch", problems=muster.Problem(3, 5, 7), **F32).verdict == "passed"


def test_a_cupy_view_keeps_its_strides():
    cupy = pytest.importorskip("cupy", reason="needs CuPy")
    view = cupy.arange(24, dtype="f4").reshape(4, 6)[::-1, 1::2]
    expected = view.strides, view.tolist()

    def function(a, b):
        assert (view.strides, view.tolist()) == expected
        return a @ b

    assert check(function, arrays="cupy", problems=muster.Problem(3, 5, 7), **F32).verdict == "passed"


@pytest.mark.parametrize(
    ("owner", "viewer"), [("torch", "cupy"), ("cupy", "torch"), ("torch", "torch"), ("cupy", "cupy")]
)
def test_arrays_that_overlap_by_dlpack_still_do(torch, owner, viewer):
    cupy = pytest.importorskip("cupy", reason="needs CuPy")
    whole = torch.arange(8.0, device="cuda") if owner == "torch" else cupy.arange(8, dtype="f4")
    part = importlib.import_module(viewer).from_dlpack(whole[2:6])

    def function(a, b):
        part[1] = -1
        torch.cuda.synchronize()
        assert (whole.tolist(), part.tolist()) == ([0, 1, 2, -1, 4, 5, 6, 7], [2, -1, 4, 5])
        return a @ b

    assert check(function, arrays="torch", problems=muster.Problem(3, 5, 7), **F32).verdict == "passed"


def test_a_triton_wrapper_passes_the_default_level(torch):
    result = check(wrapper(), arrays="torch", **F16 | {"level": "default"})
    assert (result.verdict, result.target, result.reason) == ("passed", "sm_90", "")


def test_a_triton_wrappers_faults_are_caught(torch):
    assert "out_of_bounds" in failure(wrapper(is_masked=False), arrays="torch", **F16)
    assert "wrong" in failure(wrapper(takes_strides=False), arrays="torch", **F16)
    right = wrapper()
    assert "modifies its input" in failure(lambda a, b: right(a.neg_(), -b), arrays="torch", **F16)


def test_a_second_check_has_the_same_executor(torch, capsys):
    right = wrapper()
    for seed in (0, 1):
        check(lambda a, b: print("process", os.getpid()) or right(a, b), arrays="torch", seed=seed, **F16)
    assert len(set(re.findall(r"process (\d+)", capsys.readouterr().err))) == 1


def test_a_torch_function_gets_the_current_stream_and_poisoned_memory(torch):
    def function(a, b, stream):
        assert torch.cuda.current_stream().cuda_stream == stream != 0
        return a @ b

    assert check(function, arrays="torch", **F32).verdict == "passed"
    assert "never written" in failure(lambda a, m, n, b: a.new_empty(m, n), arrays="torch", **F32)
    assert "whose device is cpu" in failure(lambda a, b: (a @ b).cpu(), arrays="torch", **F32)
    assert "ZeroDivisionError" in failure(lambda a, b: (a @ b) + 1 / 0, arrays="torch", **F32)


def test_a_function_that_leaves_the_current_stream_fails(torch):
    def function(a, b):
        with torch.cuda.stream(torch.cuda.default_stream()):
            return a @ b

    keys = F32 | {"level": "default", "problems": muster.Problem(33, 35, 37)}
    assert "work on the wrong stream" in failure(function, arrays="torch", **keys)


def test_what_another_thread_allocates_is_guarded(torch):
    def function(a, b):
        with ThreadPoolExecutor(1) as thread:
            out = thread.submit(a.new_empty, len(a), b.shape[1]).result()
        return torch.mm(a, b, out=out)

    result = check(function, arrays="torch", problems=muster.Problem(3, 5, 7), **F32)
    assert (result.verdict, result.reason) == ("passed", "")


def test_a_compiled_function(torch):
    keys = F32 | {"arrays": "torch", "epilogue": "relu(acc)", "problems": muster.Problem(33, 35, 37)}
    assert check(torch.compile(lambda a, b: (a @ b).relu()), **keys).verdict == "passed"
    assert "wrong" in failure(torch.compile(lambda a, b: (a @ b).abs()), **keys)


def test_a_cupy_function():
    cupy = pytest.importorskip("cupy", reason="needs CuPy")
    assert cupy.ones(1).item() == 1
    strided = cupy.lib.stride_tricks.as_strided

    def right(a, b, stream):
        assert cupy.cuda.get_current_stream().ptr == stream
        return a @ b

    def unmasked(a, b):
        out = a @ b
        cupy.cuda.runtime.memset(out.data.ptr + out.nbytes, 0, 4)
        return out

    def modifies(a, b):
        a *= 2
        return a @ b / 2

    keys = F32 | {"arrays": "cupy"}
    result = check(right, **keys)
    assert (result.verdict, result.reason) == ("passed", "")
    assert "that it allocated" in failure(unmasked, **keys, problems=muster.Problem(3, 3, 3))
    assert "wrong" in failure(lambda a, b: strided(a, a.shape, (a.shape[1] * 4, 4)).copy() @ b, **keys)
    assert "modifies its input" in failure(modifies, **keys)


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax", reason="needs JAX")
    assert jax.numpy.ones(1).device.platform == "gpu"
    return jax


def test_a_jax_function(jax):
    right = jax.jit(lambda a, b: jax.numpy.matmul(a, b, precision="highest"))
    result = check(right, arrays="jax", problems=[muster.Problem(33, 35, 37), muster.Problem(1, 1, 1)], **F32)
    assert (result.verdict, result.target, result.reason) == ("passed", "sm_90", "")


def test_a_jax_function_gets_arrays_as_aligned_as_its_own(jax):
    def needs_alignment(a, b):
        assert a.unsafe_buffer_pointer() % 256 == b.unsafe_buffer_pointer() % 256 == 0
        return (a[:, :, None] * b).sum(1)

    assert check(needs_alignment, arrays="jax", problems=muster.Problem(3, 5, 7), **F32).verdict == "passed"


def pallas_function(beyond, is_intermediate=False):
    """Its kernel stores one element for each program, and has `beyond` more programs than elements."""
    import jax
    from jax.experimental import pallas
    from jax.experimental.pallas import triton as pallas_triton

    def kernel(source, out):
        index = pallas.program_id(0)
        out[index] = source[jax.numpy.minimum(index, out.size - 1)]

    def function(a, b):
        product = (a[:, :, None] * b).sum(1)
        flat = jax.numpy.pad(product.ravel(), (0, int(is_intermediate)))
        call = pallas.pallas_call(
            kernel,
            jax.ShapeDtypeStruct(flat.shape, flat.dtype),
            grid=(flat.size + beyond,),
            compiler_params=pallas_triton.CompilerParams(),
        )
        return call(flat)[: product.size].reshape(product.shape)

    return jax.jit(function)


def test_what_a_pallas_kernel_stores_is_guarded(jax):
    keys = F32 | {"arrays": "jax", "problems": muster.Problem(1, 1, 1)}
    assert check(pallas_function(0), **keys).verdict == "passed"
    assert "4 byte(s) past the end of an array of 8 bytes" in failure(pallas_function(1, True), **keys)
    assert "unwritten at m=" in failure(pallas_function(-1), **keys | {"problems": muster.Problem(1, 2, 1)})
