"""Combining values that are known only to within a radius. device/statistics.h mirrors this."""

import numpy as np
from msgspec import Struct

from muster.model.dtypes import Layout
from muster.model.outputs import Reduction
from muster.model.tensors import Tensor
from muster_sweep.cases.bounds import Bound
from muster_sweep.checks.ball_arithmetic import Ball, between
from muster_sweep.checks.buffers import Testbed
from muster_sweep.checks.sums import group_ids
from muster_sweep.checks.values import Array


class Statistic(Struct, frozen=True):
    """Arrays with the output's planes, rows and columns."""

    ball: Ball
    is_unknown: Array
    #: Where it combines no value, as for an empty group.
    is_empty: Array
    #: The infinity that it is, or NaN if it need only not be finite, or else 0.
    infinity: Array
    #: For an index, along a further axis, the places that may hold the extreme.
    candidates: Array | None = None


def finished(
    bound: Bound, reduction: Reduction, ball: Ball, floor: Array | float, count: Array | int, is_whole: bool
) -> tuple[Array, Array]:
    """The value and radius of a sum, a mean or a norm, given the sum. `floor` is the error of underflows."""
    if reduction is Reduction.mean:
        radius = ball.radius / count + floor
        low, high = ball.value / count - radius, ball.value / count + radius
    elif reduction is Reduction.norm2:
        low, high = (
            np.sqrt(np.maximum(ball.value - ball.radius - floor, 0)),
            np.sqrt(ball.value + ball.radius + floor),
        )
        low, high = low - bound.function_error * high, high + bound.function_error * high
    else:
        return ball.value, ball.radius + floor
    result = between(np.floor(low), np.ceil(high)) if is_whole else between(low, high)
    return result.value, result.radius


def statistic_of(testbed: Testbed, output: Tensor, results: Ball, is_unknown: Array) -> Statistic:
    """`results` has the value of each element of the epilogue."""
    bound, reduction, shape = (
        testbed.bound,
        output.reduction or Reduction.sum,
        testbed.buffers[output.name].shape,
    )
    ids = np.broadcast_to(group_ids(testbed)[..., None], testbed.result_shape)
    planes = np.arange(shape[0])[:, None, None, None]

    def lined(array: Array) -> Array:
        """With the values that each element combines along a last axis."""
        whole = np.broadcast_to(array, testbed.result_shape)
        if output.layout is Layout.scalar:
            return whole.reshape(len(whole), 1, 1, whole[0].size)
        return whole[:, :, None, :] if output.layout is Layout.per_row else whole.swapaxes(1, 2)[:, None]

    counts = lined(ids) >= 0 if output.layout is Layout.per_row else lined(ids) == planes
    value, radius, size = (
        lined(results.value),
        lined(results.radius),
        lined(results.magnitude + results.radius),
    )
    low, high = value - radius, value + radius
    if reduction in (Reduction.amax, Reduction.norm2):
        low, high = np.maximum(abs(value) - radius, 0), abs(value) + radius
    if reduction is Reduction.norm2:
        low, high, size = low * low, high * high, high * high
    if reduction.seeks_least:
        low, high = -high, -low
    unknown, count = np.asarray((lined(is_unknown) & counts).any(axis=-1)), counts.sum(axis=-1)
    infinite = (np.isinf(value) & counts).sum(axis=-1)

    def combined(array: Array, nothing: float, combine: np.ufunc) -> Array:
        return np.asarray(combine.reduce(np.where(counts, array, nothing), axis=-1, initial=nothing))

    if not reduction.adds:
        least, most = combined(low, -np.inf, np.maximum), combined(high, -np.inf, np.maximum)
        ball = between(-most, -least) if reduction.seeks_least else between(least, most)
        # A comparison may prefer a NaN or drop it, but cannot make a number out of nothing else.
        may_meet_nan = bound.may_give_nan & (infinite > 0)
        infinity = np.where(may_meet_nan, np.nan, np.where(np.isinf(least), ball.value, 0))
        if reduction.is_index:
            candidates = counts & ((high >= least[..., None]) | may_meet_nan[..., None])
            return Statistic(ball, unknown, count == 0, infinity, candidates)
        return Statistic(ball, unknown | (may_meet_nan & (infinite < count)), count == 0, infinity)
    ball, magnitude = between(combined(low, 0, np.add), combined(high, 0, np.add)), combined(size, 0, np.add)
    unit = combined(np.where(radius == 0, lowest_bit(value), 0), np.inf, np.minimum)
    is_exact = (
        (reduction is Reduction.sum)
        & (unit >= bound.least_normal)
        & (magnitude <= unit * bound.statistic_limit)
    )
    terms = combined(size > 0, 0, np.add)
    roundings = np.where(is_exact, 0, terms + bound.statistic_extra)
    zeros = (count - terms) * (reduction is Reduction.mean)  # A running mean rounds at these too.
    growth = roundings * bound.statistic_step + zeros * bound.step
    ball = Ball(ball.value, ball.radius + growth / (1 - growth) * magnitude, magnitude)
    unknown |= (infinite == 0) & (~(growth < 1) | ~(magnitude + ball.radius <= bound.statistic_max))
    value, radius = finished(
        bound, reduction, ball, roundings * bound.statistic_tiny, count, bound.is_integer
    )
    return Statistic(Ball(value, radius, magnitude), unknown, count == 0, np.where(infinite, np.nan, 0))


def lowest_bit(x: Array) -> Array:
    """The largest power of two that divides each value; infinity for 0."""
    fraction, exponent = np.frexp(np.where(np.isfinite(x), x, 0))
    whole = np.ldexp(abs(fraction), 53).astype(np.int64)
    return np.where(x == 0, np.inf, np.ldexp((whole & -whole).astype(np.float64), exponent - 53))
