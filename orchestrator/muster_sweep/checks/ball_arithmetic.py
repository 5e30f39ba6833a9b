"""Running an epilogue on values that are known only to within a radius. device/ball.h mirrors this."""

import math
from collections.abc import Callable, Mapping
from functools import reduce

import numpy as np
from msgspec import Struct

from muster.model.epilogues import Program
from muster_sweep.cases.bounds import DIVISION_STEPS, LARGEST_EXP_ARGUMENT, REFERENCE_STEP, Bound
from muster_sweep.cases.epilogue_traits import CARRYING
from muster_sweep.checks.values import Array


class Ball(Struct, frozen=True):
    """Whatever a correct kernel has computed so far lies within `radius` of `value`."""

    value: Array
    radius: Array
    #: The value that the same sums and products give on magnitudes, which bounds them in any order.
    magnitude: Array


def norm(value: Array) -> Array:
    return np.asarray(np.abs(value.real) + np.abs(value.imag) if np.iscomplexobj(value) else np.abs(value))


def _exp(x: Array) -> Array:
    return np.asarray(np.exp(np.clip(x, -LARGEST_EXP_ARGUMENT, LARGEST_EXP_ARGUMENT)))


def _phi(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erfc, 1, 1)(-x / math.sqrt(2)), dtype=np.float64) / 2


_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "exp": _exp,
    "sigmoid": lambda x: 1 / (1 + _exp(-x)),
    "tanh": np.tanh,
    "phi": _phi,
}


class Machine:
    """A stack machine over balls. `unknown` marks elements where a correct kernel may give anything."""

    def __init__(self, bound: Bound, is_complex: bool, unknown: Array) -> None:
        self._bound = bound
        self._product_steps = 2 if is_complex else 1
        self.unknown = unknown

    def run(self, program: Program, variables: Mapping[str, tuple[Array, Array]]) -> Ball:
        """`variables` holds each one's value and radius."""
        stack: list[Ball] = []
        for instruction, operand in program:
            before, was_unknown = list(stack), self.unknown
            if instruction in ("const", "load"):
                value, radius = variables[operand] if isinstance(operand, str) else (operand, 0.0)
                value = np.asarray(value)
                result = self._rounded(Ball(value, np.asarray(radius), norm(value)), 1, may_be_exact=True)
            elif instruction == "dup":
                result = stack[-1]
            elif instruction == "select":
                otherwise, then, right, left = (stack.pop() for _ in range(4))
                result = _select(left, right, then, otherwise)
            elif instruction in ("add", "sub", "mul", "div", "min", "max"):
                right = stack.pop()
                result = self._binary(instruction, stack.pop(), right)
            else:
                result = self._unary(instruction, stack.pop())
            if self._bound.is_masked:
                result = self._carried(instruction, before[len(stack) :] or [result], result, was_unknown)
            stack.append(result)
        return stack.pop()

    def _carried(self, instruction: str, operands: list[Ball], result: Ball, was_unknown: Array) -> Ball:
        """An infinity that every kernel keeps has no radius, and is no overflow. Any other is unknown."""
        meets = reduce(np.logical_or, (np.isinf(x.value) for x in operands))
        stays = meets & np.isinf(result.value) & (instruction in CARRYING)
        for x in operands if instruction in ("mul", "div") else ():  # Its terms must have one sure sign.
            stays = stays & (x.radius < abs(x.value)) & (x.magnitude <= abs(x.value) + x.radius)
        self.unknown = np.where(stays, was_unknown, self.unknown | meets)
        return Ball(result.value, np.where(stays, 0.0, result.radius), result.magnitude)

    def _rounded(self, ball: Ball, steps: int, may_be_exact: bool) -> Ball:
        """Add the error of holding a result in the epilogue's dtype."""
        bound = self._bound
        total = ball.magnitude + ball.radius
        self.unknown = self.unknown | ~(total <= bound.value_max)
        if bound.is_integer:
            error = np.where(ball.value == np.floor(ball.value), 0.0, 1.0)
        else:
            error = steps * bound.step * total + bound.tiny
            if may_be_exact:
                is_exact = (ball.radius == 0) & self._fits(ball.magnitude) & self._fits(ball.value.real)
                error = np.where(is_exact & self._fits(ball.value.imag), 0.0, error)
        return Ball(ball.value, ball.radius + error, ball.magnitude)

    def _fits(self, x: Array) -> Array:
        scaled = np.ldexp(np.frexp(x)[0], self._bound.exact_bits + 1)
        return np.asarray((x == 0) | ((np.abs(x) >= self._bound.least_normal) & (scaled == np.floor(scaled))))

    def _binary(self, instruction: str, x: Ball, y: Ball) -> Ball:
        is_exact = self._bound.is_exact
        if instruction in ("add", "sub"):
            value = x.value + y.value if instruction == "add" else x.value - y.value
            return self._rounded(Ball(value, x.radius + y.radius, x.magnitude + y.magnitude), 1, is_exact)
        if instruction == "mul":
            radius = norm(x.value) * y.radius + norm(y.value) * x.radius + x.radius * y.radius
            product = Ball(x.value * y.value, radius, x.magnitude * y.magnitude)
            return self._rounded(product, self._product_steps, is_exact)
        if instruction == "div":
            least = np.abs(y.value) - y.radius
            # A fast reciprocal gives zero near the top of the range.
            self.unknown = self.unknown | ~((least > 0) & (y.magnitude <= self._bound.value_max / 4))
            value = x.value / y.value
            quotient = Ball(value, (x.radius + np.abs(value) * y.radius) / least, x.magnitude / least)
            return self._rounded(quotient, DIVISION_STEPS, False)
        pick = np.minimum if instruction == "min" else np.maximum
        return between(
            pick(x.value - x.radius, y.value - y.radius), pick(x.value + x.radius, y.value + y.radius)
        )

    def _unary(self, instruction: str, x: Ball) -> Ball:
        if instruction in ("neg", "abs"):
            return Ball(-x.value if instruction == "neg" else np.abs(x.value), x.radius, x.magnitude)
        if instruction == "round":  # A tie may go either way.
            return between(np.ceil(x.value - x.radius - 0.5), np.floor(x.value + x.radius + 0.5))
        if instruction in ("sqrt", "rsqrt"):
            return self._root(x, is_reciprocal=instruction == "rsqrt")
        function = _FUNCTIONS[instruction]  # All of them rise, so the ends of the ball stay its ends.
        low, high = function(x.value - x.radius), function(x.value + x.radius)
        # exp's error grows with its argument. The others lie within ±1, and are often computed from 1 - y.
        error = self._bound.function_error * (
            (1 + np.abs(x.value) + x.radius) * high if instruction == "exp" else 1
        )
        if instruction == "exp":
            self.unknown = self.unknown | ~(x.value + x.radius < LARGEST_EXP_ARGUMENT)
        return self._rounded(between(low - error, high + error), 1, False)

    def _root(self, x: Ball, is_reciprocal: bool) -> Ball:
        """A subnormal argument may be taken for 0."""
        least, is_small = x.value - x.radius, x.value - x.radius < self._bound.least_normal
        self.unknown = self.unknown | (is_small if is_reciprocal else least < 0)
        low, high = np.sqrt(np.where(is_small, 0.0, least)), np.sqrt(np.abs(x.value) + x.radius)
        low, high = (1 / high, 1 / low) if is_reciprocal else (low, high)
        error = self._bound.function_error * high
        return self._rounded(between(low - error, high + error), 1, False)


def between(low: Array, high: Array) -> Ball:
    value, radius = low / 2 + high / 2, high / 2 - low / 2
    return Ball(value, radius + np.where(radius > 0, REFERENCE_STEP * np.abs(value), 0.0), np.abs(value))


def _select(left: Ball, right: Ball, then: Ball, otherwise: Ball) -> Ball:
    """`then` where left < right, else `otherwise`; both where rounding could decide."""
    may_be_less = left.value - left.radius < right.value + right.radius
    may_be_other = left.value + left.radius >= right.value - right.radius
    lows = [
        np.where(may, b.value - b.radius, np.inf)
        for may, b in ((may_be_less, then), (may_be_other, otherwise))
    ]
    highs = [
        np.where(may, b.value + b.radius, -np.inf)
        for may, b in ((may_be_less, then), (may_be_other, otherwise))
    ]
    return between(np.minimum(*lows), np.maximum(*highs))
