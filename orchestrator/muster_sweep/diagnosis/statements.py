"""What an element of the output holds and what it should, in words."""

import math

from muster_sweep.checks.reference import Expectation

_MOST_LISTED = 4


def expected_text(expectation: Expectation, index: tuple[int, ...]) -> str:
    low, high, number = expectation.low[index], expectation.high[index], expectation.dtype.number
    if expectation.candidates is not None:
        places = expectation.candidates[index[:3]].nonzero()[0]
        listed = " or ".join(map(str, places[:_MOST_LISTED])) + " or others" * (len(places) > _MOST_LISTED)
        return f"{listed}, where the extreme {'lies' if len(places) == 1 else 'may lie'}"
    if math.isnan(high):
        return "NaN or an infinity, since its sum holds one"
    digits = 17 if number.width == 64 else 10 if number.is_integer else 9
    allowed = (
        f"exactly {low + 0:.{digits}g}" if low == high else f"{low + 0:.{digits}g} to {high + 0:.{digits}g}"
    )
    wraps = number.is_integer and abs(low) > number.max
    return f"{expectation.value[index] + 0:.{digits}g} (bound: {allowed}{', wrapped' * bool(wraps)})"


def statement(element: str, actual: float, expectation: Expectation, index: tuple[int, ...]) -> str:
    part = (".real", ".imag")[index[3]] if expectation.dtype.parts == 2 else ""
    shown = repr(actual) if expectation.dtype.number.width == 64 else f"{actual:.10g}"
    return f"{element}{part} is {shown}; expected {expected_text(expectation, index)}"
