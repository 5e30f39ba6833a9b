"""`check` on PyTorch and JAX functions, on the CPU."""

import ctypes
import mmap
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import muster
from muster_sweep import check

pytestmark = pytest.mark.slow
F32 = {"a": "f32:row", "b": "f32:col", "out": "f32:row", "level": "quick", "target": "host"}
TORCH = F32 | {"arrays": "torch"}


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="needs PyTorch, which ci/run installs")


def failure(function, **keys):
    with pytest.raises(AssertionError) as raised:
        check(function, **TORCH | keys)
    return str(raised.value)


def test_torch_passes_the_default_level_with_every_case_run(torch):
    result = check(torch.matmul, **TORCH | {"level": "default"})
    assert (result.verdict, result.not_run, result.reason) == ("passed", 0, "")


def test_torch_takes_out_and_operators_and_narrow_dtypes(torch):
    bf16 = {"a": "bf16:row", "b": "bf16:col", "out": "bf16:row"}
    assert check(lambda a, b, out: torch.mm(a, b, out=out), **TORCH | bf16).verdict == "passed"
    assert check(torch.ops.aten.mm.default, **TORCH).verdict == "passed"
    assert check(lambda a, b: a.float() @ b.float(), **TORCH | {"a": "e4m3:row"}).verdict == "passed"


def test_a_second_check_does_not_import_torch_again(torch, capsys):
    def function(a, b):
        if not hasattr(torch, "has_been_seen"):
            torch.has_been_seen = print("new torch")
        return a @ b

    check(function, **TORCH)
    check(function, **TORCH, seed=1)
    assert capsys.readouterr().err.count("new torch") == 1


def test_an_ignored_stride_and_a_modified_input_fail(torch):
    assert "wrong" in failure(lambda a, b: a.as_strided(a.shape, (a.shape[1], 1)) @ b)
    assert "modifies its input a[" in failure(lambda a, b: a.mul_(2) @ b / 2)


def test_an_empty_tensor_is_poisoned(torch):
    def function(a, b):
        return torch.empty(len(a), b.shape[1]).add_(a @ b)

    assert "FAILED function" in failure(function)


def test_an_exception_survives_the_freeing_of_tensors(torch):
    assert "ZeroDivisionError" in failure(lambda a, b: (a @ b) + 1 / 0)


def test_a_tensor_on_another_device_fails(torch):
    assert "whose device is meta" in failure(lambda a, b: (a @ b).to("meta"))


@pytest.mark.parametrize(
    ("n", "sign"), [(3, "12 byte(s) past the end of"), (64, "faults on an unmapped page")]
)
def test_an_unmasked_store_into_a_returned_tensor_is_out_of_bounds(torch, n, sign):
    def function(a, b):
        out = a @ b
        ctypes.memset(out.data_ptr() + out.nbytes, 0, out.shape[1] * 4)
        return out

    text = failure(function, problems=muster.Problem(1, n, 1))
    assert "out_of_bounds at m=1" in text
    assert sign in text


@pytest.mark.parametrize("arrays", ["torch", "numpy"])
def test_what_another_thread_allocates_is_guarded(torch, arrays):
    def in_a_thread(stray):
        def product(a, b):
            scratch = np.asarray(a @ b)
            ctypes.memset(scratch.ctypes.data + scratch.nbytes, 0, stray)
            return a @ b

        def function(a, b):
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(product, a, b).result()

        return function

    keys = {"arrays": arrays, "problems": muster.Problem(1, 3, 1)}
    result = check(in_a_thread(0), **F32 | keys)
    assert (result.verdict, result.reason) == ("passed", "")
    assert "4 byte(s) past the end of an array of 12 bytes" in failure(in_a_thread(4), **keys)


def test_a_pass_says_so_if_the_returned_array_is_not_guarded(torch, capsys):
    def function(a, b):
        out = torch.frombuffer(mmap.mmap(-1, 4096), dtype=a.dtype, count=6).view(2, 3)
        return out.copy_(a @ b)

    keys = TORCH | {"problems": muster.Problem(2, 3, 4)}
    assert check(lambda a, b: torch.from_numpy(a.numpy() @ b.numpy()), **keys).reason == ""
    assert check(lambda a, b, out: torch.mm(a, b, out=out), **keys).reason == ""
    result = check(function, **keys)
    assert result.verdict == "passed"
    assert "not in guarded memory" in result.reason
    assert f"function: {result.reason}" in capsys.readouterr().err


def test_a_compiled_function_is_compiled_again_in_the_executor(torch):
    def backend(graph, inputs):
        return lambda *arrays: [result * 2 for result in graph(*arrays)]

    text = failure(torch.compile(lambda a, b: a @ b, backend=backend), problems=muster.Problem(1, 1, 1))
    assert "wrong at m=1" in text


def test_a_changed_setting_does_not_reach_the_next_check(torch):
    check(lambda a, b: torch.set_default_dtype(torch.float64) or a @ b, **TORCH)
    assert check(lambda a, b: a @ b + torch.zeros(1), **TORCH).verdict == "passed"


def test_a_triton_kernel_is_sent_with_its_source():
    import triton
    import triton.language as tl

    @triton.autotune([triton.Config({"BLOCK": 8})], key=[])
    @triton.jit(do_not_specialize=["out"])
    def kernel(out, BLOCK: tl.constexpr):
        tl.store(out, BLOCK)

    def function(a, b):
        assert "tl.store(out, BLOCK)" in kernel.fn.src
        assert kernel.fn.params[0].do_not_specialize
        return a @ b

    assert check(function, **F32, arrays="numpy").verdict == "passed"


@pytest.fixture(scope="module")
def jax():
    return pytest.importorskip("jax", reason="needs JAX, which ci/run installs")


def test_jax_is_checked_in_guarded_memory(jax, capsys):
    keys = F32 | {"arrays": "jax"}
    result = check(jax.jit(lambda a, b: a @ b), **keys)
    assert (result.verdict, result.not_run, result.reason) == ("passed", 0, "")
    assert "heap" not in capsys.readouterr().err
    f64 = {"a": "f64:col", "b": "f64:row", "out": "f64:col"}
    assert check(jax.numpy.matmul, **keys | f64).verdict == "passed"
    assert "wrong" in failure(lambda a, b: a @ b + 1, arrays="jax")
    assert "must return its output" in failure(lambda a, b, out: None, arrays="jax")


def test_jax_gets_narrow_dtypes_batches_and_broadcasts_in_fenced_memory(jax):
    def function(a, b, scale, bias):
        return (a.astype("f4") @ b.astype("f4")) * scale + bias

    types = {"a": "e4m3:col", "b": "bf16:col", "ds": ["f32:scalar", "f16:per_row"], "align": 1}
    keys = F32 | types | {"arrays": "jax", "epilogue": "acc * d0 + d1", "batched": True}
    problems = [muster.Problem(3, 5, 7, batch=2), muster.Problem(1, 5, 1, batch=3)]
    result = check(jax.jit(function), **keys, problems=problems)
    assert (result.verdict, result.not_run) == ("passed", 0)


@pytest.fixture(scope="module")
def calling(jax, tmp_path_factory):
    """Makes a function that calls the kernel of ffi_calls.cpp with one of its faults."""
    source, library = Path(__file__).with_name("ffi_calls.cpp"), tmp_path_factory.mktemp("ffi") / "calls.so"
    flags = ["-std=c++17", "-w", "-shared", "-fPIC", f"-I{jax.ffi.include_dir()}"]
    subprocess.run(["c++", *flags, source, "-o", library], check=True)

    def calling(fault):
        def function(a, b):
            jax.ffi.register_ffi_target("gemm", jax.ffi.pycapsule(ctypes.CDLL(library).Gemm))
            out = jax.ShapeDtypeStruct((a.shape[0], b.shape[1]), a.dtype)
            return jax.ffi.ffi_call("gemm", out)(a, b, fault=fault)

        return function

    return calling


def test_a_custom_call_of_jax_works_on_the_fenced_buffers(calling):
    keys = {"arrays": "jax", "problems": muster.Problem(1, 1, 1)}
    transposed = {"arrays": "jax", "a": "f32:col", "problems": muster.Problem(2, 2, 2)}
    assert check(calling(0), **F32 | transposed).verdict == "passed"
    assert "modifies its input a[0, 0]" in failure(calling(3), **transposed)
    assert "out_of_bounds at m=" in failure(calling(2), **transposed)
    assert check(calling(0), **F32 | keys).verdict == "passed"
    assert "wrong at m=1" in failure(calling(1), **keys)
    assert "modifies its input a[0, 0]" in failure(calling(3), **keys)
    assert "out_of_bounds at m=1" in failure(calling(2), **keys)


def test_the_output_of_a_custom_call_of_jax_is_poisoned_and_fenced(calling):
    keys = {"arrays": "jax", "problems": muster.Problem(2, 3, 2)}
    assert "12 byte(s) past the end of an array of 24 bytes" in failure(calling(4), **keys)
    assert "unwritten at m=" in failure(calling(5), **keys)
    assert "faults on an unmapped page" in failure(
        calling(4), arrays="jax", problems=muster.Problem(1, 16, 1)
    )


def test_each_intermediate_array_of_a_jitted_function_is_guarded(jax, calling):
    def padding(fault):
        """The kernel's operands and result are all intermediate, and XLA could put them in one buffer."""
        pad, kernel = jax.numpy.pad, calling(fault)
        return jax.jit(lambda a, b: kernel(pad(a, ((0, 1), (0, 9))), pad(b, ((0, 9), (0, 0))))[:-1])

    keys = {"arrays": "jax", "problems": muster.Problem(1, 1, 1)}
    assert check(padding(0), **F32 | keys).verdict == "passed"
    assert "4 byte(s) past the end of an array of 8 bytes" in failure(padding(4), **keys)
    assert "wrong at m=1" in failure(padding(1), **keys)


def test_an_executor_in_which_another_librarys_function_started_xla_is_replaced(jax, monkeypatch, capsys):
    def function(a, b):
        print("process", os.getpid())
        return jax.numpy.matmul(a, b)

    monkeypatch.setenv("FOR_A_NEW_EXECUTOR", "1")
    keys = F32 | {"problems": muster.Problem(1, 1, 1)}
    check(lambda a, b: np.array(function(a, b)), arrays="numpy", **keys)
    check(function, arrays="jax", **keys)
    assert len(set(re.findall(r"process (\d+)", capsys.readouterr().err))) == 2
