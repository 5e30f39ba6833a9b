"""The definition of a right answer: the least and greatest value that each output number may hold."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from muster import DType
from muster.model import epilogues
from muster.model.dtypes import Specials
from muster.model.outputs import RESULT
from muster.model.tensors import Tensor
from muster_sweep.cases.bounds import LARGEST_CAST, Bound
from muster_sweep.checks.ball_arithmetic import Ball, Machine, between, norm
from muster_sweep.checks.buffers import Buffer, Testbed
from muster_sweep.checks.statistics import finished, statistic_of
from muster_sweep.checks.sums import group_ids, keys_of, sums_of
from muster_sweep.checks.values import Array, generate, generate_period, joined, repeated


class Expectation(Struct, frozen=True):
    """Arrays with the axes batch, row, column and part.

    `low` is NaN where any result is allowed. If `high` is then -inf, the element is free: it belongs to no
    group, and may even differ between launches. Where only `high` is NaN, the result must not be finite.
    """

    dtype: DType
    value: Array
    low: Array
    high: Array
    #: For an index, those from `low` to `high` that are right, along the last axis.
    candidates: Array | None = None

    @property
    def is_free(self) -> Array:
        return np.asarray(np.isnan(self.low) & (self.high == -np.inf))

    @property
    def judges_anything(self) -> bool:
        return not np.isnan(self.low).all()

    def rejects(self, actual: Array) -> Array:
        number = self.dtype.number
        with np.errstate(invalid="ignore"):
            if self.candidates is not None:
                accepted = (self.low <= actual) & (actual <= self.high)
                if self.candidates.size:
                    accepted &= np.take_along_axis(
                        self.candidates, np.where(accepted, actual, 0).astype(int), -1
                    )
            elif number.is_integer:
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


def expect(testbed: Testbed) -> Expectation:
    return expect_all(testbed)[testbed.output_name]


def expect_all(testbed: Testbed) -> dict[str, Expectation]:
    """For each output."""
    expectations = expect_periods(testbed)
    if not testbed.core:
        return expectations
    (own,), shape = expectations.values(), testbed.output.shape
    return {
        testbed.output_name: Expectation(
            own.dtype, *(repeated(x, shape) for x in (own.value, own.low, own.high))
        )
    }


def expect_periods(testbed: Testbed) -> dict[str, Expectation]:
    """For the part of each output that a periodic case repeats, or else for all of it."""
    with np.errstate(all="ignore"):
        reference = _Reference(testbed)
        return {output.name: reference.expect(output) for output in testbed.contract.computation.outputs}


def greatest_magnitudes(testbed: Testbed, output: Tensor) -> Array:
    """Of the numbers of an output before they are rounded. NaN where they may be anything."""
    with np.errstate(all="ignore"):
        own, radius = _Reference(testbed).expect_with_radius(output)
        most = np.where(np.isnan(own.low), np.nan, abs(own.value) + radius)
    return repeated(most, testbed.output.shape) if testbed.core else most


class _Reference:
    def __init__(self, testbed: Testbed) -> None:
        computation, case, bound = testbed.contract.computation, testbed.case, testbed.bound
        self._testbed, self._bound, self._shape = testbed, bound, testbed.result_shape
        self._inputs, self._ids = input_values(testbed, generate_period), group_ids(testbed)
        acc, total = sums_of(testbed, self._inputs)
        self._error = bound.relative * total + bound.floor
        unknown = ~(total + self._error <= bound.sum_max)
        sums, depth = Ball(acc, bound.relative * total, total), case.size(computation.operation.summed)
        acc, radius = finished(bound, computation.reduction, sums, bound.floor, depth, bound.has_whole_sums)
        unknown |= ~(norm(acc) + radius <= bound.finished_max)
        if bound.finished_step:
            radius = radius + bound.finished_step * (norm(acc) + radius)
        if bound.is_masked:
            is_infinite = np.isinf(sums.value)
            acc, radius = np.where(is_infinite, sums.value, acc), np.where(is_infinite, 0, radius)
            unknown &= ~is_infinite
        columns = {"acc": slice(None)}
        if computation.gate == "halves":
            columns = {"acc0": slice(self._shape[2]), "acc1": slice(self._shape[2], None)}
        elif computation.gate:
            columns = {"acc0": slice(0, None, 2), "acc1": slice(1, None, 2)}
        self._is_unknown: Array = np.logical_or.reduce([unknown[..., own] for own in columns.values()])
        self._is_not_finite = ~np.isfinite(total)
        self._variables = {name: (acc[..., own], radius[..., own]) for name, own in columns.items()}
        for name in ("alpha", "beta"):
            self._variables[name] = np.asarray(getattr(case, name) * 1.0), np.zeros(())
        for tensor in (tensor for tensor in computation.epilogue_inputs if tensor.name in self._inputs):
            d = self._inputs[tensor.name]
            if computation.shares_rows and tensor.has_batches:
                d = d[self._ids, 0]
            self._variables[tensor.name] = d, bound.d_relative * norm(d)

    def expect(self, output: Tensor) -> Expectation:
        return self.expect_with_radius(output)[0]

    def expect_with_radius(self, output: Tensor) -> tuple[Expectation, Array | float]:
        computation = self._testbed.contract.computation
        if computation.is_partition_index(output):
            keys = keys_of(self._testbed, self._inputs)
            candidates = keys >= (keys.max(axis=-1, initial=-np.inf) - 2 * self._error)[..., None]
            return _index(output.dtype, candidates, self._is_unknown, np.zeros(self._shape, bool)), np.inf
        ball, unknown = self._evaluate(output)
        is_free = np.broadcast_to((self._ids < 0)[..., None], self._shape)
        infinity = np.where(np.isinf(ball.value), np.nan if self._bound.may_give_nan else ball.value, 0)
        if output.is_broadcast:
            statistic = statistic_of(self._testbed, output, ball, unknown)
            ball, unknown, is_free = statistic.ball, statistic.is_unknown, statistic.is_empty
            infinity = statistic.infinity
            if statistic.candidates is not None:
                return _index(output.dtype, statistic.candidates, unknown, is_free), np.inf
        value = np.broadcast_to(ball.value, is_free.shape)
        value = np.stack([value.real, value.imag][: output.dtype.parts], axis=-1)
        radius = np.broadcast_to(ball.radius, is_free.shape)[..., None]
        low, high = _stored(value, radius, unknown[..., None], output.dtype, self._bound)
        if self._bound.is_masked:
            is_infinite, infinity = ((infinity != 0) & ~unknown)[..., None], infinity[..., None]
            least, most = _stored_infinity(infinity, output.dtype, self._bound)
            low, high = np.where(is_infinite, least, low), np.where(is_infinite, most, high)
            value = np.where(is_infinite, infinity, value)
        if self._bound.keeps_non_finite and not output.value:
            is_affected = self._is_not_finite[..., None]
            low, high = np.where(is_affected, np.inf, low), np.where(is_affected, np.nan, high)
        return Expectation(output.dtype, value, *_freed(low, high, is_free[..., None])), radius

    def _evaluate(self, output: Tensor) -> tuple[Ball, Array]:
        """An output's value at each element of the results, and where that may be anything."""
        computation, variables = self._testbed.contract.computation, self._variables
        machine = Machine(self._bound, computation.acc.parts == 2, self._is_unknown)
        if not output.value:
            return machine.run(self._testbed.program, variables), machine.unknown
        if RESULT in epilogues.variables(output.value):
            result = machine.run(self._testbed.program, variables)
            if not (out := computation.output).value:  # It may be taken before it is rounded, or after.
                result, machine.unknown = _kept(result, machine.unknown, out.dtype, self._bound)
            variables = variables | {RESULT: (result.value, result.radius)}
        return machine.run(epilogues.program(output.value), variables), machine.unknown


def _kept(x: Ball, unknown: Array, dtype: DType, bound: Bound) -> tuple[Ball, Array]:
    """The least ball that holds a value and what an output may hold of it, and where that is unknown."""
    number, is_infinite = dtype.number, np.isinf(x.value)
    low, high = _stored(x.value, x.radius, unknown, dtype, bound)
    both = between(np.minimum(low, x.value - x.radius), np.maximum(high, x.value + x.radius))
    stays = is_infinite & (number.has_infinity and not bound.saturates)
    fits = (low >= number.min) & (high <= number.max) & ~is_infinite
    value, radius = np.where(stays, x.value, both.value), np.where(stays, 0, both.radius)
    return Ball(value, radius, abs(value)), unknown | ~(stays | fits)


def _index(dtype: DType, candidates: Array, is_unknown: Array, is_free: Array) -> Expectation:
    count = candidates.shape[-1]
    first = (candidates.argmax(axis=-1) if count else np.zeros(is_free.shape))[..., None].astype(np.float64)
    low, high = (
        np.where(is_unknown[..., None], np.nan, 0.0),
        np.where(is_unknown[..., None], np.inf, count - 1),
    )
    return Expectation(dtype, first, *_freed(low, high, is_free[..., None] | (count == 0)), candidates)


def _freed(low: Array, high: Array, is_free: Array) -> tuple[Array, Array]:
    return np.where(is_free, np.nan, low), np.where(is_free, -np.inf, high)


def _stored(value: Array, radius: Array, unknown: Array, dtype: DType, bound: Bound) -> tuple[Array, Array]:
    """The least and the greatest that an output may hold of a ball."""
    low, high = _least_stored(value - radius, dtype, bound), -_least_stored(-value - radius, dtype, bound)
    number, unknown = dtype.number, unknown | np.isnan(low) | np.isnan(high)
    if bound.saturates or number.specials is Specials.none:
        low, high = np.clip(low, number.min, number.max), np.clip(high, number.min, number.max)
    elif number.is_integer:
        unknown |= (low < -LARGEST_CAST) | (high > LARGEST_CAST)
    return np.where(unknown, np.nan, low), np.where(unknown, np.inf, high)


def _stored_infinity(infinity: Array, dtype: DType, bound: Bound) -> tuple[Array, Array]:
    """As `_stored`. NaN stands for anything that is not finite. Saturation may spare an infinity, or not."""
    number, is_nan = dtype.number, np.isnan(infinity)
    nearest = number.max if bound.saturates else np.inf
    low = np.where(is_nan, np.inf, np.minimum(infinity, nearest))
    unknown = (is_nan & bound.saturates) | (not number.has_range)
    return np.where(unknown, np.nan, low), np.where(unknown, np.inf, np.maximum(infinity, -nearest))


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
