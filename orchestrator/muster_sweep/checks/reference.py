"""The definition of a right answer: the least and greatest value that each output number may hold."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from muster import DType
from muster.model.computation import Computation
from muster.model.dtypes import Specials
from muster.model.tensors import Tensor
from muster_sweep.cases.bounds import LARGEST_CAST, Bound
from muster_sweep.checks.ball_arithmetic import Machine, norm
from muster_sweep.checks.buffers import Buffer, Testbed
from muster_sweep.checks.values import Array, generate, generate_period, joined, repeated


class Expectation(Struct, frozen=True):
    """Arrays with the axes batch, row, column and part.

    `low` is NaN where any result is allowed. Where only `high` is NaN, the result must not be finite.
    """

    dtype: DType
    value: Array
    low: Array
    high: Array

    @property
    def judges_anything(self) -> bool:
        """An empty output counts, since nothing may be written for it."""
        return not (self.low.size and np.isnan(self.low).all())

    def rejects(self, actual: Array) -> Array:
        number = self.dtype.number
        with np.errstate(invalid="ignore"):
            if number.is_integer:
                accepted = (actual - self.low) % 2.0**number.width <= self.high - self.low
            else:
                accepted = (self.low <= actual) & (actual <= self.high)
                if number.specials is not Specials.ieee:  # With no infinity, overflow gives NaN.
                    accepted |= np.isnan(actual) & (np.isinf(self.low) | np.isinf(self.high))
                accepted |= np.isnan(self.high) & ~np.isfinite(actual)
        return np.asarray(~accepted & ~np.isnan(self.low))


def input_values(testbed: Testbed, source: Callable[[Buffer], Array] = generate) -> dict[str, Array]:
    """The values of each input that is read, with the axes plane, row and column."""
    buffers = ((tensor.name, testbed.buffers[tensor.name]) for tensor in testbed.contract.computation.inputs)
    return {name: joined(source(buffer)) for name, buffer in buffers if buffer.fill}


def dequantize(computation: Computation, factor: Tensor, inputs: Mapping[str, Array]) -> tuple[Array, Array]:
    """A factor's values, and their magnitudes: what the same formula gives if nothing in it cancels."""
    stored = inputs[factor.name]
    if not (quantization := factor.quantization):
        return stored, norm(stored)
    rows, columns = (
        np.arange(length) // block if block else np.zeros(length, int)
        for length, block in zip(stored.shape[1:], quantization.block_sizes, strict=True)
    )
    parts: dict[str, Any] = {"zero": quantization.constant_zero, "scale": 1, "offset": 0}
    parts |= {
        part: inputs[t.name][:, rows][:, :, columns] for part, t in computation.parts_of(factor).items()
    }
    zero, scale, offset = parts.values()
    return (stored - zero) * scale + offset, (abs(stored) + abs(zero)) * abs(scale) + abs(offset)


def expect(testbed: Testbed) -> Expectation:
    period, shape = expect_period(testbed), testbed.output.shape
    return Expectation(period.dtype, *(repeated(x, shape) for x in (period.value, period.low, period.high)))


def expect_period(testbed: Testbed) -> Expectation:
    """For the part of the output that a periodic case repeats, or else for all of it."""
    contract, case, bound = testbed.contract, testbed.core or testbed.case, testbed.bound
    computation, out = contract.computation, testbed.output
    inputs, shape = input_values(testbed, generate_period), out.period or out.shape

    def term(factor: Tensor, array: Array) -> Array:
        sizes = tuple(map(case.size, computation.indices(factor)))
        planes = case.batch * math.prod(map(case.size, factor.axes[:-2]))
        return np.broadcast_to(array, (planes, *array.shape[1:])).reshape(case.batch, *sizes)

    others = [tensor.name for tensor in computation.epilogue_inputs]
    formula = (
        ",".join(f"z{axes}" for axes in computation.operation.inputs) + f"->z{computation.operation.output}"
    )
    with np.errstate(all="ignore"):
        pairs = [
            [term(f, array) for array in dequantize(computation, f, inputs)] for f in computation.factors
        ]
        acc, total = (
            np.einsum(formula, *own, optimize=True).reshape(shape) for own in zip(*pairs, strict=True)
        )
        radius = bound.relative * total + bound.floor
        is_unknown = ~(total + radius <= bound.sum_max) | ~(norm(acc) + radius <= bound.finished_max)
        if bound.finished_step:
            radius = radius + bound.finished_step * (norm(acc) + radius)
        variables = {name: (d, bound.d_relative * norm(d)) for name, d in inputs.items() if name in others}
        variables |= {
            name: (np.asarray(getattr(case, name) * 1.0), np.zeros(())) for name in ("alpha", "beta")
        }
        machine = Machine(bound, computation.acc.parts == 2, is_unknown)
        ball = machine.run(testbed.program, variables | {"acc": (acc, radius)})
        value = np.broadcast_to(ball.value, shape)
        value = np.stack([value.real, value.imag][: out.dtype.parts], axis=-1)
        radius = np.broadcast_to(ball.radius, shape)[..., None]
        low, high = (
            _least_stored(value - radius, out.dtype, bound),
            -_least_stored(-value - radius, out.dtype, bound),
        )
        unknown = machine.unknown[..., None] | np.isnan(low) | np.isnan(high)
        number = out.dtype.number
        if bound.saturates:
            low, high = np.clip(low, number.min, number.max), np.clip(high, number.min, number.max)
        elif number.is_integer:
            unknown |= (low < -LARGEST_CAST) | (high > LARGEST_CAST)
        low = np.where(unknown, np.nan, low)
        if bound.keeps_non_finite:
            is_affected = ~np.isfinite(total)[..., None]
            low, high = np.where(is_affected, np.inf, low), np.where(is_affected, np.nan, high)
    return Expectation(out.dtype, value, low, high)


def _least_stored(x: Array, dtype: DType, bound: Bound) -> Array:
    """The least that the output can hold after a kernel has computed `x` or more. Ties go either way."""
    number = dtype.number
    if number.is_integer:
        return np.where(bound.may_truncate & (x > 0), np.floor(x), np.ceil(x - 0.5))
    if bound.may_flush:
        x = np.where((x > 0) & (x < 2.0**number.min_exponent), 0.0, x)
    if number.width == 64:
        return x
    spacing = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, number.min_exponent) - number.precision)
    # tf32 is stored as f32, so it need not be rounded at all.
    down = (bound.may_truncate & (x > 0)) | number.has_unused_bits
    x = np.where(down, np.floor(x / spacing), np.ceil(x / spacing - 0.5)) * spacing
    above = number.max if bound.may_truncate or number.has_unused_bits else np.inf
    return np.where(x > number.max, above, np.where(x < -number.max, -np.inf, x))
