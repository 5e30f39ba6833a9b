from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

import muster
from muster.model.problems import nominal_values
from muster.model.tensors import Geometry, element_at, element_count, offset_of, span_of
from support.commands import gemm, kernel

ONE_FACTOR = {"b": None, "launch": [kernel(args=["ptr a", "ptr out"])]}


def described(**keys):
    return [(t.name, str(t.operand), t.axes, t.role) for t in muster.define(**gemm(**keys)).tensors]


def test_a_signature_is_a_list_of_named_tensors():
    assert described(ds=["f16:per_row", "f32:scalar"], epilogue="acc * d0 * d1") == [
        ("a", "f32:row", ("m", "k"), "factor"),
        ("b", "f32:col", ("k", "n"), "factor"),
        ("d0", "f16:per_row", ("m", "1"), "epilogue_input"),
        ("d1", "f32:scalar", ("1", "1"), "epilogue_input"),
        ("out", "f32:row", ("m", "n"), "output"),
    ]
    assert described(op="reduce", **ONE_FACTOR)[0][2] == ("k", "m", "n")
    assert described(op=muster.Operation("row_sum", "mn->m"), **ONE_FACTOR)[1][2] == ("m", "1")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a", Geometry(2, 3, 7, True, 7, 21)),
        ("b", Geometry(2, 7, 5, False, 7, 35)),
        ("d0", Geometry(2, 3, 1, False, 3, 3)),
    ],
)
def test_a_tensors_geometry_follows_from_the_problem(name, expected):
    computation = muster.define(**gemm(ds=["f32:per_row"], epilogue="add")).computation
    values = nominal_values(computation, {"m": 3, "n": 5, "k": 7, "batch": 2}, 1)
    assert computation.by_name[name].geometry_at(values) == expected


@given(st.tuples(*[st.integers(1, 4)] * 3), st.booleans(), st.integers(0, 3), st.integers(0, 3))
def test_offsets_and_elements_are_inverses(shape, row_major, line_padding, plane_padding):
    packed = Geometry(*shape, row_major, 0, 0)
    ld = packed.length + line_padding
    geometry = Geometry(*shape, row_major, ld, ld * packed.lines + plane_padding)
    elements = {offset_of(geometry, *index): index for index in product(*map(range, shape))}
    assert (len(elements), max(elements) + 1) == (element_count(geometry), span_of(geometry))
    assert all(element_at(geometry, at) == elements.get(at) for at in range(-3, span_of(geometry) + 9))


def test_only_the_blas_rule_leaves_an_input_unread():
    blas, plain = (
        muster.define(**gemm(ds=["f32:row"], epilogue=name)).computation
        for name in ("linear_combination", "bilinear")
    )
    assert (blas.unread(0), blas.unread(1), plain.unread(0)) == (("d0",), (), ())
