"""A function is checked under its caller's settings."""

import subprocess
import sys

import pytest

import muster
from muster_sweep import check

pytestmark = pytest.mark.slow
KEYS = {"a": "f32:row", "b": "f32:col", "out": "f32:row", "target": "host", "level": "quick"}
KEYS["problems"] = muster.Problem(3, 4, 5)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch", reason="needs PyTorch, which ci/run installs")
    from muster_sweep.functions.libraries import torch_settings

    before = torch_settings.read()
    yield torch
    torch_settings.write(before)
    assert torch_settings.read() == before


def test_a_function_that_is_wrong_only_under_its_callers_autocast_fails(torch):
    def function(a, b):
        return (a @ b).float()

    with torch.autocast("cpu"), pytest.raises(AssertionError, match="wrong"):
        check(function, arrays="torch", **KEYS | {"level": "default"})
    assert check(function, arrays="torch", **KEYS).verdict == "passed"


@pytest.mark.parametrize(
    "program",
    [
        "torch.set_float32_matmul_precision('medium')",
        "torch.set_float32_matmul_precision('high'); matmul.allow_tf32 = False",
        "matmul.allow_tf32 = True; torch.backends.cudnn.allow_tf32 = False",
        "matmul.fp32_precision = 'tf32'; torch.backends.cudnn.conv.fp32_precision = 'ieee'",
        "matmul.allow_tf32 = True; matmul.fp32_precision = 'ieee'",
        "torch.backends.fp32_precision = 'tf32'",
        "matmul.allow_fp16_accumulation = True; matmul.allow_bf16_reduced_precision_reduction = False",
        "torch.use_deterministic_algorithms(True, warn_only=True); torch.backends.mkldnn.enabled = False",
        "torch.set_default_dtype(torch.float64); torch.set_grad_enabled(False); torch.set_num_threads(3)",
        "torch.set_default_device('meta')",
        "pass",
    ],
)
def test_a_function_sees_what_its_caller_has_set_in_torch(torch, program):
    def seen():
        values = []
        for reader in (
            *("matmul.allow_tf32", "matmul.fp32_precision", "torch.get_float32_matmul_precision()"),
            *("torch.backends.cudnn.allow_tf32", "torch.backends.cudnn.conv.fp32_precision"),
            *("torch.backends.mkldnn.matmul.fp32_precision", "torch.backends.mkldnn.enabled"),
            *("matmul.allow_fp16_accumulation", "matmul.allow_bf16_reduced_precision_reduction"),
            *("torch.get_deterministic_debug_mode()", "torch.is_grad_enabled()", "torch.get_num_threads()"),
            *("torch.empty(0).dtype", "torch.empty(0).device"),
        ):
            try:
                values.append(eval(reader, {"torch": torch, "matmul": torch.backends.cuda.matmul}))
            except RuntimeError:
                values.append("mixed")
        return values

    def function(a, b):
        assert seen() == expected
        return (a.double() @ b.double()).float()

    exec(program, {"torch": torch, "matmul": torch.backends.cuda.matmul})
    expected = seen()
    assert check(function, arrays="torch", **KEYS).verdict == "passed"


def test_a_function_sees_its_callers_options_for_inductor(torch):
    from torch._inductor import config

    def function(a, b):
        assert (config.max_autotune, config.cpp.enable_unsafe_math_opt_flag) == (is_set, is_set)
        return a @ b

    for is_set in (True, False):
        with config.patch({"max_autotune": is_set, "cpp.enable_unsafe_math_opt_flag": is_set}):
            assert check(function, arrays="torch", **KEYS).verdict == "passed"


def test_a_callers_settings_keep_the_executor_warm_and_reach_a_function_on_other_arrays(torch, capsys):
    def function(a, b):
        assert torch.get_default_dtype() == torch.float64
        if not hasattr(torch, "has_had_settings"):
            torch.has_had_settings = print("new torch")
        return a @ b

    torch.set_default_dtype(torch.float64)
    check(function, arrays="numpy", **KEYS)
    check(function, arrays="torch", **KEYS)
    assert capsys.readouterr().err.count("new torch") == 1


def test_a_function_sees_what_its_caller_has_set_in_jax():
    jax = pytest.importorskip("jax", reason="needs JAX, which ci/run installs")

    def expecting(*expected):
        def function(a, b):
            assert (jax.config.jax_default_matmul_precision, jax.numpy.ones(1).dtype) == expected
            return a @ b

        return function

    with jax.default_matmul_precision("highest"), jax.enable_x64(True):
        assert check(expecting("highest", "float64"), arrays="jax", **KEYS).verdict == "passed"
    assert check(expecting(None, "float32"), arrays="jax", **KEYS).verdict == "passed"


def test_a_variable_reaches_a_warm_executor_and_no_other_library_is_imported():
    program = """
import os, sys, muster, muster_sweep
def function(a, b):
    assert not {"torch", "jax"} & sys.modules.keys()
    return a @ b * int(os.environ.get("VENDOR_SCALE", 1))
keys = dict(arrays="numpy", a="f32:row", b="f32:col", out="f32:row", problems=muster.Problem(3, 4, 5))
print(muster_sweep.check(function, **keys).verdict, {"torch", "jax"} & sys.modules.keys())
os.environ["VENDOR_SCALE"] = "2"
muster_sweep.check(function, **keys)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert result.stdout == "passed set()\n"
    assert "wrong at m=" in result.stderr
