"""`check` on NumPy functions."""

import functools
import os
import shlex
import subprocess
import sys
import time

import numpy as np
import pytest

import muster
from muster_sweep import check
from support.programs import PATH

F32 = {"arrays": "numpy", "a": "f32:row", "b": "f32:col", "out": "f32:row", "level": "quick"}
as_strided = np.lib.stride_tricks.as_strided


def failure(function, **keys):
    with pytest.raises(AssertionError) as raised:
        check(function, **F32 | keys)
    return str(raised.value)


def python(folder, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_a_correct_function_passes_the_default_levels_small_cases():
    result = check(lambda a, b: a @ b, **F32 | {"level": "default"}, work_limit=100_000)
    assert result.verdict == "passed"
    assert result.cases > 200


@pytest.mark.parametrize(
    ("function", "keys"),
    [
        (np.matmul, {}),
        (lambda b, a: a @ b, {"a": "f64:col", "b": "f64:row", "out": "f64:col"}),
        (lambda *arrays: (arrays[0] @ arrays[1],), {}),
        (lambda x, w, out, n: np.matmul(x, w[:, :n], out=out), {}),
        (functools.partial(np.matmul, dtype=np.int32), {"a": "i8:row", "b": "i8:col", "out": "i32:row"}),
        (lambda a, b: a @ b, {"a": "cf32:row", "b": "cf32:col", "out": "cf32:row"}),
        (lambda a, b: a.astype("f") @ b.astype("f"), {"a": "bf16:row", "b": "e4m3:col"}),
        (
            lambda x, w, c, alpha, beta: alpha * (x @ w) + beta * c,
            {"ds": "f32:row", "epilogue": "alpha * acc + beta * d0"},
        ),
        (lambda x, w, bias=None: x @ w + bias, {"ds": "f32:per_col", "epilogue": "acc + d0"}),
        (
            lambda a, b, d0, d1: a @ b * d0 + d1,
            {"ds": ["f32:per_row", "f32:scalar"], "epilogue": "acc * d0 + d1"},
        ),
        (lambda a, b, d0: a @ b + d0, {"ds": "f32:per_col", "epilogue": "acc + d0", "batched": True}),
        (lambda a, b, batch: np.stack([a[i] @ b[i] for i in range(batch)]), {}),
        (lambda a: a.sum(0), {"op": "reduce", "b": None}),
        (lambda a: a.sum(1), {"op": "reduce", "b": None, "batched": True}),
        (lambda a: a.sum(1), {"op": muster.Operation("row_sum", "mn->m"), "b": None}),
        (
            lambda a, b, d0: np.add(a @ b, d0, out=d0),
            {"ds": "f32:row", "epilogue": "acc + d0", "alias": {"out": "d0"}},
        ),
        (
            lambda a, b, workspace, size: a @ b * (workspace.size == size),
            {"let": {"size": "m + 3"}, "workspace": "size"},
        ),
        (lambda a, b: a @ b, {"problems": muster.Problem(0, 3, 0)}),
    ],
)
def test_each_way_of_taking_arguments_passes(function, keys):
    assert check(function, **F32 | keys).verdict == "passed"


def unmasked(rows):
    def function(a, b):
        product = a @ b
        out = np.empty_like(product)
        as_strided(out, (len(out) + rows, out.shape[1]), out.strides)[:] = 0
        out[:] = product
        return out

    return function


@pytest.mark.parametrize(
    ("size", "sign"), [(3, "12 byte(s) past the end of"), (64, "faults on an unmapped page")]
)
def test_an_unmasked_store_into_a_returned_array_is_out_of_bounds(size, sign):
    text = failure(unmasked(1), problems=muster.Problem(1, size, 1))
    assert "out_of_bounds at m=1" in text
    assert "that it allocated" in text
    assert sign in text


def test_a_store_before_a_scratch_array_is_out_of_bounds():
    def function(a, b):
        as_strided(np.empty(8, "f"), (2,), (-4,))[:] = 0
        return a @ b

    assert "4 byte(s) before the start of an array of 32 bytes" in failure(function)


def test_what_a_function_allocates_is_poisoned():
    def skips_a_row(a, b):
        out = np.empty((len(a), b.shape[1]), "f")
        out[1:] = a[1:] @ b
        return out

    assert "out[0, 0] was never written" in failure(skips_a_row)
    assert check(lambda a, b: np.zeros((len(a), 1), "f") + a @ b, **F32).verdict == "passed"


def test_an_ignored_stride_fails_unless_the_arrays_are_contiguous():
    def function(a, b):
        return as_strided(a, a.shape, (a.shape[1] * 4, 4)) @ b

    assert "wrong" in failure(function)
    assert check(function, contiguous=True, **F32).verdict == "passed"


def test_a_failure_names_the_parameters_that_got_more_than_a_and_b_by_order():
    def function(x, w, scale=1, bias=0):
        return x @ w * scale + bias

    assert failure(function, ds="f32:per_col", epilogue="acc + d0").endswith("by name: x=a, w=b, scale=d0")
    assert "by order" not in failure(lambda x, w: -x @ w)


def test_a_modified_input_fails():
    def function(a, b):
        a *= 2
        return a @ b / 2

    assert "modifies its input a[" in failure(function)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, b: (a @ b)[None], "whose shape is (1, 1, 1), but out's is (1, 1)"),
        (lambda a, b: (a @ b).astype("d"), "whose dtype is float64, but out's is float32"),
        (lambda a, b: None, "it returned None"),
        (lambda a, b: (a @ b, a), "it returned 2 values"),
        (lambda a, b: sys.exit(0), "SystemExit: 0"),
    ],
)
def test_a_wrong_kind_of_result_fails(function, message):
    assert message in failure(function)


def test_tracebacks_and_prints_reach_the_user_and_the_command_reruns_the_case(capsys, tmp_path):
    def function(a, b):
        print("rows:", len(a))
        raise KeyError("no such tile")

    text = failure(function)
    assert f'File "{__file__}"' in text
    assert 'raise KeyError("no such tile")' in text
    assert "muster_sweep" not in text
    assert "rows: 1\n" in capsys.readouterr().err
    command = shlex.split(text.partition("$ ")[2].partition("\n")[0])
    rerun = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PATH": PATH}, capture_output=True, text=True, check=False
    )
    assert rerun.returncode == 1
    assert "rows: 1\n" in rerun.stdout
    assert "KeyError: 'no such tile'" in rerun.stdout


def test_endless_prints_are_cut_short(capsys):
    check(lambda a, b: print("x" * 3000) or a @ b, **F32)
    printed = capsys.readouterr().err
    assert "Further prints are left out" in printed
    assert len(printed) < 5000


def test_refusals_are_counted_and_shown_and_refusing_everything_is_untested(capsys):
    class Refused(Exception):
        pass

    def function(a, b, m):
        if m == 1:
            raise Refused("one row")
        if m == 32:
            raise muster.Unsupported("whole tiles")
        return a @ b

    result = check(function, refusals=Refused, **F32)
    assert result.not_run >= 2
    assert result.cases > 0
    assert "not run: Refused: one row" in capsys.readouterr().err
    assert "untested" in failure(lambda a, b: 1 / 0, refusals=(ArithmeticError,))
    assert "NOTHING RAN" in failure(function, problems=muster.Problem(32, 1, 1))


def test_an_index_that_infinities_upset_is_not_said_to_be_a_sum():
    def function(a):
        return np.where(a.max(0) > -np.inf, a.argmax(0), -1).astype("i4")

    keys = {"op": "reduce", "reduction": "argmax", "a": "f32:row", "out": "i32:row", "work_limit": 20_000}
    with pytest.raises(AssertionError, match=r"values of a are infinite(, as masked ones are)?\.\n"):
        check(function, arrays="numpy", **keys)


def test_an_imprecise_function_is_told_its_numerics():
    def function(a, b):
        return a.astype("e").astype("f") @ b.astype("e").astype("f")

    assert "numerics: {operand_dtype: " in failure(function)


@pytest.mark.parametrize(
    ("function", "keys", "message"),
    [
        (np.matmul, {"arrays": "pytorch"}, "torch"),
        (np.matmul, {"levle": "quick"}, "'level'"),
        (np.matmul, {"a": "f33:row"}, "f33"),
        (np.matmul, {"a": np.float32}, "a: expected text such as f16:row"),
        (np.matmul, {"resume": True}, "unknown keyword 'resume'"),
        (np.matmul, {"problems": [(3, 4, 5)]}, r"write each as muster.Problem\(m, n, k\)"),
        (np.matmul, {"refusals": ["ValueError"]}, "exception types"),
        (lambda a, b, tile: a @ b, {}, "'tile' gets no value"),
        (lambda a: a, {}, "no parameter for the input b"),
        (lambda a, b, rows=(x for x in "ab"): a @ b, {}, "cannot be sent to an executor"),
        ("matmul", {}, "takes a function"),
    ],
)
def test_bad_arguments_are_named(function, keys, message):
    with pytest.raises(muster.MusterError, match=message):
        check(function, **F32 | keys)


def test_checks_share_an_executor_until_its_code_changes(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    (file := tmp_path / "edited_ops.py").write_text("print('imported')\nSCALE = 1\n")

    def function(a, b):
        from edited_ops import SCALE

        return a @ b * SCALE

    check(function, **F32)
    check(function, **F32, seed=1)
    assert capsys.readouterr().err.count("imported") == 1
    file.write_text("SCALE = 2\n")
    assert "wrong" in failure(function)


NOTEBOOK = """
import linecache
cell = '''
import numpy as np
from muster_sweep import check
def helper(a, b):
    return a @ b[:SKIPPED]
keys = dict(arrays="numpy", a="f32:row", b="f32:col", out="f32:row", level="quick")
SKIPPED = None
print(check(lambda a, b: helper(a, b), **keys).verdict)
SKIPPED = -1
check(lambda a, b: helper(a, b), **keys)
'''
linecache.cache["<cell-1>"] = len(cell), None, cell.splitlines(True), "<cell-1>"
exec(compile(cell, "<cell-1>", "exec"))
"""


def test_a_notebooks_functions_are_sent_as_they_are_now(tmp_path):
    result = python(tmp_path, "-c", NOTEBOOK)
    assert (result.returncode, result.stdout) == (1, "passed\n")
    assert "return a @ b[:SKIPPED]" in result.stderr.partition("AssertionError: FAILED")[2]


TESTS = """
import pytest
from muster_sweep import check

def helper(a, b, scale):
    return a @ b * scale

@pytest.mark.parametrize("scale", [1, 2])
def test_it(scale):
    types = dict(a="f32:row", b="f32:col", out="f32:row")
    check(lambda a, b: helper(a, b, scale), arrays="numpy", level="quick", **types)
"""


@pytest.mark.slow
@pytest.mark.parametrize("options", [["-n", "2"], ["--import-mode=importlib"]])
def test_it_works_under_pytest(tmp_path, options):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "test_ops.py").write_text(TESTS)
    result = python(tmp_path, "-P", "-m", "pytest", "-q", *options)
    assert "1 failed, 1 passed" in result.stdout
    assert "test_it[2] - AssertionError: FAILED" in result.stdout


def test_a_module_that_checks_as_it_is_imported_is_told_so(tmp_path):
    lines = ["from muster_sweep import check", "def f(a, b): return a @ b", f"check(f, **{F32})"]
    (tmp_path / "eager.py").write_text("\n".join(lines))
    assert "put the call in a test" in python(tmp_path, "-c", "import eager").stderr


@pytest.mark.slow
def test_a_function_that_fails_slowly_has_one_slow_start():
    assert "hung" in failure(lambda a, b: time.sleep(1), timeout=0.3, problems=muster.Problem(2, 2, 2))


@pytest.mark.slow
def test_a_function_that_declines_slowly_is_not_repeated_for_ever():
    def declines(a, b):
        time.sleep(0.6)
        raise muster.Unsupported("not today")

    assert "not today" in failure(declines, timeout=0.3, problems=muster.Problem(2, 2, 2))
