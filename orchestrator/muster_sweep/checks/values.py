"""Operands' values as NumPy arrays, and their bits."""

from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from muster import DType
from muster.model.packing import packed_offset
from muster.model.tensors import Shape, offset_of
from muster_sweep.cases.fills import MASKS, NON_FINITE_PERIOD, Fill, NonFinite
from muster_sweep.checks.buffers import Buffer

Array = NDArray[Any]

_GOLDEN = 0x9E3779B97F4A7C15
#: The lowest of the random bits under a fill's `mask`, and of those under its `jitter`.
_ALTERNATING = np.uint64(1 << 56 | 1)


def _mix(seed: int, index: Array) -> Array:
    """SplitMix64's output for each index of the stream that `seed` names."""
    z = (index.astype(np.uint64) + np.uint64(seed * _GOLDEN % 2**64)) * np.uint64(_GOLDEN)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(z ^ (z >> np.uint64(31)))


def repeated(core: Array, shape: Shape) -> Array:
    """An array that repeats another along its first three axes."""
    for axis, size in enumerate(shape):
        if size != core.shape[axis]:
            core = np.take(core, np.arange(size) % core.shape[axis], axis)
    return core


def generate(buffer: Buffer) -> Array:
    """A filled buffer's values as float64, with the axes plane, row, column and part."""
    return repeated(generate_period(buffer), buffer.shape)


def generate_period(buffer: Buffer) -> Array:
    """The values that a buffer repeats, which are all of them unless its case is periodic."""
    fill, number = buffer.fill, buffer.dtype.number
    assert fill
    shape = (*(buffer.period or buffer.shape), buffer.dtype.parts)
    plane, row, column, _ = np.indices(shape, sparse=True)
    random = _mix(fill.seed, np.arange(np.prod(shape))).reshape(shape)
    if fill.alternates:
        parity = (plane + row + column + (fill.seed >> 4 & 1)).astype(np.uint64) & np.uint64(1)
        random = random & ~_ALTERNATING | parity * _ALTERNATING
    exponent = fill.exponent + ((random >> np.uint64(56)) & np.uint64(fill.jitter)).astype(np.int64)
    line = row if fill.by_row else column
    if fill.spread:  # The first line takes the top of the range, and the second its bottom.
        drawn = ((_mix(fill.seed + 1, line) >> np.uint64(32)) * np.uint64(fill.spread)) >> np.uint64(32)
        exponent = exponent + np.where(
            line == 0, fill.spread - 1, np.where(line == 1, 0, drawn.astype(np.int64))
        )
    whole = (np.uint64(fill.low) + (random & np.uint64(fill.mask))).astype(np.float64)
    if fill.lift:
        whole = whole + fill.lift * _lifts(fill, shape, plane, row, column)
    dropped = np.uint64(52 - fill.precision)
    with np.errstate(over="ignore"):
        values = np.ldexp((whole.view(np.uint64) >> dropped << dropped).view(np.float64), exponent)
    if fill.is_signed:
        values = np.where(random >> np.uint64(63), -values, values)
    elif fill.is_negative:
        values = -values
    values = values + fill.centre  # This also turns -0 into 0.
    if fill.period > 1:
        key = fill.plane_weight * plane + fill.row_weight * row + fill.column_weight * column + fill.phase
        values = np.where(key % fill.period == 0, values, fill.centre * fill.is_signed)
    values = np.clip(values, number.min, number.max)
    if fill.non_finite.is_mask:
        signs = _mask_signs(fill, shape, plane, row, column)
        values = np.where(signs, np.copysign(np.inf, signs), values)
    elif fill.non_finite:
        infinity = np.where(line // NON_FINITE_PERIOD % 2, -np.inf, np.inf)
        special = np.nan if fill.non_finite is NonFinite.nan else infinity
        values = np.where(line % NON_FINITE_PERIOD == 0, special, values)
    if fill.kept:
        values = np.where(_is_kept(fill, plane, row, column), values, 0.0)
    if fill.has_negative_zeros:
        values = np.where((values == 0) & (random >> np.uint64(63) > 0), -0.0, values)
    return np.asarray(values)


def _lifts(fill: Fill, shape: tuple[int, ...], plane: Array, row: Array, column: Array) -> Array:
    """Along a stack, half of the peaks lie at its ends or near them, and the others anywhere."""
    if not (depth := fill.depth):
        return np.asarray((row == fill.lifted_row) * 1 + (column == fill.lifted_column))
    if fill.steps:
        return np.asarray(plane % depth * fill.steps // depth)
    random = _mix(fill.seed + 3, (plane // depth * shape[1] + row) * shape[2] + column)
    kind, low = (random >> np.uint64(61)).astype(np.int64), random & np.uint64(0xFFFFFFFF)
    near = np.minimum((random >> np.uint64(32)).astype(np.int64) & 31, depth - 1) * (kind >= 2)
    anywhere = (low * np.uint64(depth) >> np.uint64(32)).astype(np.int64)
    return np.asarray(
        plane % depth == np.where(kind >= 4, anywhere, np.where(kind % 2, depth - 1 - near, near))
    )


def _mask_signs(fill: Fill, shape: tuple[int, ...], plane: Array, row: Array, column: Array) -> Array:
    """The sign of the infinity that a mask puts at each place, or 0."""
    rows, columns, depth = shape[1], shape[2], fill.depth or 1
    line, place, length = {
        NonFinite.masked_rows: (row, column, columns),
        NonFinite.masked_columns: (column, row, rows),
        NonFinite.masked_matrix: (0 * row, row * columns + column, rows * columns),
        NonFinite.masked_stacks: ((plane // depth * rows + row) * columns + column, plane % depth, depth),
    }[fill.non_finite]
    turn = (line + fill.phase) % MASKS
    is_one = place == (_mix(fill.seed + 4, line) >> np.uint64(32)).astype(np.int64) % length
    half = (_mix(fill.seed + 5, line * length + place) >> np.uint64(63)).astype(np.int64)
    kinds = np.broadcast_arrays(1, 1 - is_one, is_one, half, np.where(is_one, -1, half), 0)
    return np.asarray(np.choose(turn // 2, kinds) * (turn % 2 * 2 - 1))


def _is_kept(fill: Fill, plane: Array, row: Array, column: Array) -> Array:
    """Under structured sparsity, each four places of a line draw one of the fill's sixteen patterns."""
    line, along = (row, column) if fill.is_sparse_in_rows else (column, row)
    place = along // fill.place_length
    pattern = _mix(fill.seed + 2, ((plane * 0x10001 + line) << 32) + place // 4) >> np.uint64(60)
    return np.asarray(
        np.uint64(fill.kept) >> (pattern * np.uint64(4) + (place % 4).astype(np.uint64)) & np.uint64(1)
    )


def unsigned(dtype: DType) -> Any:
    """The type that holds one number's bits."""
    return np.dtype(f"u{max(dtype.number.width // 8, 1)}")


def _storage(dtype: DType) -> Any:
    """A number of 4 bits takes a byte there, and lies in its low nibble."""
    if hasattr(np, dtype.numpy_name):
        return dtype.numpy_name
    import ml_dtypes  # It takes several times as long to import as NumPy.

    return getattr(ml_dtypes, dtype.numpy_name)


def to_bits(dtype: DType, values: Array) -> Array:
    bits = values.astype(_storage(dtype)).view(unsigned(dtype))
    return np.asarray(bits & 0xF if dtype.number.width == 4 else bits)


def from_bits(dtype: DType, bits: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(bits.view(_storage(dtype)), np.float64)


def to_bytes(dtype: DType, bits: Array) -> bytes:
    return (bits[0::2] | bits[1::2] << 4 if dtype.number.width == 4 else bits).tobytes()


def from_bytes(dtype: DType, data: bytes) -> Array:
    bits = np.frombuffer(data, unsigned(dtype))
    return np.stack([bits & 0xF, bits >> 4], axis=1).ravel() if dtype.number.width == 4 else bits


def positions(buffer: Buffer) -> Array:
    """Where in its window each of a buffer's numbers lies, with the axes plane, row, column and part."""
    parts = buffer.dtype.parts
    plane, row, column, part = np.indices((*buffer.shape, parts), sparse=True)
    if buffer.digits:
        row, column = 0 * row, packed_offset(buffer.digits, row, column)
    return np.asarray(buffer.lead + offset_of(buffer.geometry, plane, row, column) * parts + part)


def image(buffer: Buffer, group_ids: bytes = b"") -> Array:
    """The bits of every number in a buffer's window, before a launch."""
    bits = np.full(buffer.numbers, buffer.padding, unsigned(buffer.dtype))
    if buffer.digits or not buffer.fill:
        whole = buffer.geometry.planes, buffer.geometry.rows, buffer.geometry.columns
        bits[positions(replace(buffer, shape=whole, digits=()))] = buffer.constant
    if buffer.fill:
        bits[positions(buffer)] = repeated(to_bits(buffer.dtype, generate_period(buffer)), buffer.shape)
    if buffer.is_masked:
        bits[positions(buffer)[np.frombuffer(group_ids, np.int32).reshape(buffer.shape[:2]) < 0]] = (
            buffer.padding
        )
    if buffer.data:
        bits[positions(buffer).ravel()] = np.frombuffer(buffer.data, np.uint32)
    return bits


def joined(values: Array) -> Array:
    """Values with their last axis, of one or two parts, made into real or complex numbers."""
    return (
        values[..., 0] if values.shape[-1] == 1 else np.ascontiguousarray(values).view(np.complex128)[..., 0]
    )
