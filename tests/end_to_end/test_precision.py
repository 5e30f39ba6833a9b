"""Measuring precision in suites, on named sizes and after a resume. The fault collection has the kinds."""

import sqlite3
from contextlib import closing

import pytest

import muster_sweep
from support.commands import Swept, muster, write_plugin

PLUGIN = """
import ctypes, json, os
import numpy as np
import muster

def view(pointer, rows, columns):
    return np.ctypeslib.as_array((ctypes.c_float * columns * rows).from_address(pointer))

def chopped(x):
    return (x.view("u4") & 0xFFFFE000).view("f4")

def by_size(a, b, out, m, n, k):
    a, b = view(a, m, k), view(b, k, n)
    view(out, m, n)[:] = chopped(a) @ chopped(b) if m > 16 else (a @ b).astype("f2")

def also_faulty(a, b, out, m, n, k):
    by_size(a, b, out, m, n, k)
    view(out, m, n)[-1, -1] += 64 * (m == 40)

def loses_a_product(a, b, out, m, n, k):
    kept = np.arange(k) != k // 2
    view(out, m, n)[:] = view(a, m, k)[:, kept] @ view(b, k, n)[kept]

@muster.hookimpl
def muster_register(manifest):
    keys = dict(op="gemm", target="host", a="f32:row", b="f32:row", out="f32:row", acc="f32")
    numerics = json.loads(os.environ.get("NUMERICS", "{}"))
    for call in (by_size, also_faulty, loses_a_product):
        manifest.add(dict(name=call.__name__, launch=[dict(call=call)], numerics=numerics, **keys))
"""
SUITE = """
muster: 1
plugins: [stranger]
types: ["(f32, f32, f32, f32, row, row, row)"]
tests: [{name: few, sizes: [12x20x8]}, {name: many, sizes: [40x20x8]}]
"""
BOTH = {"operand_dtype": "tf32", "sum_dtype": "f16"}


@pytest.fixture
def env(tmp_path):
    return write_plugin(tmp_path, PLUGIN)


def declarations(run):
    return {name: result["numerics"] for name, result in run.results.items()}


def test_one_declaration_holds_for_all_of_a_suites_tuples_or_none_is_given(tmp_path, env):
    (suite := tmp_path / "suite.yaml").write_text(SUITE)
    run = Swept(tmp_path, "--suite", suite, "-j1", env=env)
    assert declarations(run) == {"by_size": BOTH, "also_faulty": None, "loses_a_product": None}
    assert run.text.splitlines()[-1].startswith("FAILED: 3 wrong (1 only imprecise);")
    assert run.report["largest"] == {"m": 40, "n": 20, "k": 8, "batch": 1, "split_k": 1}
    pasted = env | {"NUMERICS": str(BOTH).replace("'", '"')}
    assert Swept(tmp_path, "--suite", suite, "--name", "by_size", env=pasted).verdicts == {
        "by_size": "passed"
    }


def test_a_product_lost_from_a_long_sum_is_not_taken_for_a_narrow_sum(tmp_path, env):
    sizes = "--m", 1, "--n", 1, "--k", 6000
    run = Swept(tmp_path, "--plugin", "stranger", "--name", "loses_a_product", *sizes, env=env)
    assert (run.verdicts, declarations(run)) == ({"loses_a_product": "wrong"}, {"loses_a_product": None})


def test_a_sweep_that_ended_before_it_measured_does_so_when_it_is_resumed(tmp_path, env):
    sizes = "--m", "12,40", "--n", 20, "--k", 8
    run = Swept(tmp_path, "--plugin", "stranger", "--name", "by_size", *sizes, env=env)
    (whole,) = muster_sweep.open_run(run.folder).instances
    with closing(sqlite3.connect(run.folder / "run.sqlite")) as database, database:
        database.execute("UPDATE jobs SET verdict = NULL, standing = NULL")
    (cut_short,) = muster_sweep.open_run(run.folder).instances
    assert (whole.numerics, cut_short.numerics, cut_short.largest) == (BOTH, None, whole.largest)
    muster("sweep", "--run", run.folder, "--resume", env=env)
    assert muster_sweep.open_run(run.folder).instances == (whole,)


GELU = """
import ctypes
import numpy as np
import muster

def view(pointer, rows, columns):
    return np.ctypeslib.as_array((ctypes.c_uint16 * columns * rows).from_address(pointer)).view("f2")

def rounded(x):
    return x.astype("f2").astype("f4")

ARGUMENTS = {
    "fused": lambda acc, bias: acc + bias,
    "rounds_on_one_shape": lambda acc, bias: (rounded(acc) if acc.shape == (47, 45) else acc) + bias,
    "only_overflows": lambda acc, bias: np.where(abs(acc) < 65520, acc, rounded(acc)) + bias,
}

def linear_gelu(argument):
    def call(a, b, d0, out, m, n, k):
        with np.errstate(all="ignore"):
            x = argument(view(a, m, k).astype("f4") @ view(b, k, n).astype("f4"), view(d0, 1, n))
            tanh = np.round(np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)) * 2**16) / 2**16
            view(out, m, n)[:] = x * (1 + tanh) / 2
    return call

@muster.hookimpl
def muster_register(manifest):
    keys = dict(op="gemm", target="host", a="f16:row", b="f16:row", out="f16:row", acc="f32")
    keys |= dict(ds=["f16:per_col"], epilogue="gelu_tanh(acc + d0)", requires=["m < 50", "n < 50", "k < 3"])
    for name, argument in ARGUMENTS.items():
        manifest.add(dict(name=name, launch=[dict(call=linear_gelu(argument))], **keys))
"""


@pytest.mark.slow
def test_a_functions_error_is_told_from_the_roundings_around_it(tmp_path):
    found = declarations(Swept(tmp_path, "--plugin", "stranger", "-j1", env=write_plugin(tmp_path, GELU)))
    assert found["rounds_on_one_shape"].pop("function_error", 0) <= 7e-6
    assert found == {
        "fused": {"function_error": 7e-6},
        "rounds_on_one_shape": {"sum_dtype": "f16"},
        "only_overflows": None,
    }
