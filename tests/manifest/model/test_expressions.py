import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster import MusterError
from muster.model import epilogues
from muster.model.expressions import Scope, used

VALUES = {"m": 70, "n": 8}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("cdiv(m, 64) * 2 ** 3", 16),
        ("m % 8 == 6 and not n > 8", True),
        ("min(m, n, 9) if 1 < n <= 8 else 0", 8),
        ("n in (4, 8) and dt == 'f16'", True),
        ("tiles << 1 | 1", 11),
        ("n", 9),
        ("round_up(m,\n 32)", 96),
    ],
)
def test_expressions_evaluate_as_python_would(text, value):
    shadowed = (("n", "n + 1"),) if text == "n" else ()
    scope = Scope((("tiles", "cdiv(m, tm)"), ("tm", "16"), ("dt", "'f16'"), *shadowed))
    assert scope.evaluate(text, VALUES) == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("m.real", "only numbers, names"),
        ("__import__('os')", "unknown function"),
        ("(lambda: 1)()", "only numbers, names"),
        ("[x for x in (1, 2)]", "only numbers, names"),
        ("'a' * 10 ** 12", "can only be compared"),
        ("(1, 2) * m", "can only be compared"),
        ("9 ** 9 ** 9", "past the limit"),
        ("1 << 10 ** 12", "past the limit"),
        ("-" * 100 + "1", "levels of nesting"),
        ("1+" * 3000 + "1", "characters"),
        ("m // (n - 8)", "division"),
        ("mm + 1", "did you mean 'm'"),
        ("cdiv(m)", "does not take 1"),
        ("m > 1 && n > 1", "write `and`"),
    ],
    ids=lambda text: text[:24],
)
def test_what_is_outside_the_language_is_refused(text, cause):
    with pytest.raises(MusterError, match=cause):
        Scope().evaluate(text, VALUES)


def test_mentions_count_through_let_and_stop_at_a_shadowing_name():
    scope = Scope((("pitch", "ld_a * size"), ("size", "2"), ("batch", "4")))
    assert scope.mentions("pitch + batch") == {"ld_a"}


def test_definitions_cannot_be_circular_or_square_without_end():
    with pytest.raises(MusterError, match="circular: x -> y -> x"):
        Scope((("x", "y"), ("y", "x"))).evaluate("x", {})
    squares = tuple((f"x{i + 1}", f"x{i} * x{i}") for i in range(50))
    with pytest.raises(MusterError, match="256 bits"):
        Scope((("x0", "3"), *squares)).evaluate("x50", {})


@given(
    st.lists(
        st.sampled_from([*"mn()+-*/%<,0129'. ", "**", "cdiv(", " if ", " else ", " in ", "acc"]), max_size=12
    )
)
def test_any_text_gives_a_value_or_a_message(pieces):
    with contextlib.suppress(MusterError):
        assert isinstance(Scope().evaluate("".join(pieces), VALUES), int | float | complex | str)
    with contextlib.suppress(MusterError):
        assert epilogues.program(epilogues.canonical("".join(pieces)))


def test_epilogues_are_compared_by_formula_but_the_blas_rule_sets_one_apart():
    assert epilogues.same("add_relu", epilogues.canonical("max(acc+d0, 0)"))
    assert epilogues.same("bilinear", epilogues.canonical("alpha*acc + beta*d0"))
    assert not epilogues.same("bilinear", "linear_combination")


def test_a_cycle_is_named_without_what_leads_to_it():
    scope = Scope((("a", "b"), ("b", "c + e"), ("c", "d + c"), ("d", "b + e"), ("e", "1")))
    with pytest.raises(MusterError, match=r"circular: b -> c -> d -> b$"):
        scope.mentions("a")


def test_the_definitions_in_use_come_after_those_that_they_read():
    definitions = {"a": "b + c", "b": "c * m", "c": "c + 1", "idle": "a"}
    assert used(definitions, ("a + n", "b")) == (("c", "c + 1"), ("b", "c * m"), ("a", "b + c"))
