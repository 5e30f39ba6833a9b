"""The reference's sums, with the sums of their terms' magnitudes. device/sums.h mirrors this."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from muster.model.computation import Computation
from muster.model.outputs import Reduction
from muster.model.tensors import Tensor
from muster_sweep.checks.ball_arithmetic import norm
from muster_sweep.checks.buffers import Testbed
from muster_sweep.checks.values import Array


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


def sums_of(testbed: Testbed, inputs: Mapping[str, Array]) -> tuple[Array, Array]:
    """Both have the axes plane, row and column. With a gate, the columns are b's."""
    computation, case = testbed.contract.computation, testbed.core or testbed.case
    planes, rows, columns = testbed.result_shape
    values, magnitudes = zip(*(dequantize(computation, f, inputs) for f in computation.factors), strict=True)
    if computation.shares_rows:
        return _by_group(testbed, *values), _by_group(testbed, *magnitudes)
    if not computation.reduction.adds:
        keys = keys_of(testbed, inputs)
        extreme = keys.max(axis=-1, initial=-np.inf)
        largest = np.where(np.isinf(keys), 0, abs(keys)).max(axis=-1, initial=0)  # Infinities do not round.
        return -extreme if computation.reduction.seeks_least else extreme, largest
    if computation.reduction is Reduction.norm2:
        values = magnitudes = (values[0] ** 2,)

    def summed(arrays: tuple[Array, ...]) -> Array:
        terms = []
        for factor, array in zip(computation.factors, arrays, strict=True):
            stack = math.prod(map(case.size, factor.axes[:-2]))
            sizes = (case.size(axis) for axis in factor.axes if axis != "1")
            terms.append(np.broadcast_to(array, (planes * stack, *array.shape[1:])).reshape(planes, *sizes))
        formula = ",".join(f"z{axes}" for axes in computation.operation.inputs)
        total = np.einsum(f"{formula}->z{computation.operation.output}", *terms, optimize=True)
        return np.asarray(total).reshape(planes, rows, columns * computation.sums_per_result)

    return summed(values), summed(magnitudes)


def keys_of(testbed: Testbed, inputs: Mapping[str, Array]) -> Array:
    """For a `reduce` that seeks an extreme: what it seeks the greatest of, along a last axis."""
    computation, (planes, rows, columns) = testbed.contract.computation, testbed.result_shape
    stack = np.moveaxis(
        inputs[computation.factors[0].name].reshape(planes, testbed.case.k, rows, columns), 1, -1
    )
    return (
        abs(stack)
        if computation.reduction is Reduction.amax
        else -stack
        if computation.reduction.seeks_least
        else stack
    )


def group_ids(testbed: Testbed) -> Array:
    """For each plane and row of the results, the plane of its b and ds, or -1 if it has no group."""
    planes, rows, _ = testbed.result_shape
    if testbed.contract.computation.groups:
        return np.frombuffer(testbed.group_ids, np.int32).reshape(planes, rows)
    return np.broadcast_to(np.arange(planes)[:, None], (planes, rows))


def _by_group(testbed: Testbed, a: Array, b: Array) -> Array:
    groups, (ids,) = testbed.contract.computation.groups, group_ids(testbed)
    assert groups
    sums, order = np.zeros((1, len(ids), b.shape[-1]), np.result_type(a, b)), np.argsort(ids, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(ids[order])) + 1):
        if len(rows):
            sums[0, rows] = a[0, rows // groups.top_k] @ b[ids[rows[0]] % len(b)]
    return sums
