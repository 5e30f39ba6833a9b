// An operand's values and its place in memory. values.py and muster/model/tensors.py define them.
#pragma once
#include "numbers.h"

DEVICE u64 mix(u64 seed, u64 index) {
  constexpr u64 kGolden = 0x9E3779B97F4A7C15;
  u64 z = (index + seed * kGolden) * kGolden;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

// What a row or a column adds to its exponents. The first takes the top of the range, and the second its bottom.
DEVICE u64 spread_at(const Fill &fill, u64 line) {
  if (line < 2) return line == 0 ? fill.spread - 1 : 0;
  return (mix(fill.seed + 1, line) >> 32) * fill.spread >> 32;
}

// Under structured sparsity, each four places of a line draw one of the fill's sixteen patterns.
DEVICE bool is_kept(const Fill &fill, u64 plane, u64 row, u64 column) {
  const u64 line = fill.is_sparse_in_rows ? row : column;
  const u64 place = (fill.is_sparse_in_rows ? column : row) >> (fill.place_length - 1);
  const u64 pattern = mix(fill.seed + 2, ((plane * 0x10001 + line) << 32) + place / 4) >> 60;
  return u64(fill.kept) >> (pattern * 4 + place % 4) & 1;
}

// How often `lift` is added. Along a stack, half of the peaks lie at its ends or near them, and the others anywhere.
DEVICE i64 lifts_at(const Values &values, u64 plane, u64 row, u64 column) {
  const Fill &fill = values.fill;
  const u32 depth = fill.depth;
  if (!depth) return (i64(row) == fill.lifted_row) + (i64(column) == fill.lifted_column);
  const u32 stack = u32(plane) / depth;
  if (fill.steps) return (u32(plane) - stack * depth) * u64(fill.steps) / depth;
  const u64 random = mix(fill.seed + 3, (stack * values.rows + row) * values.columns + column), kind = random >> 61;
  const u32 drawn = random >> 32 & 31, near = kind < 2 ? 0 : drawn < depth ? drawn : depth - 1;
  const u32 peak = kind >= 4 ? (random & 0xFFFFFFFF) * depth >> 32 : kind % 2 ? depth - 1 - near : near;
  return u32(plane) - stack * depth == peak;
}

// The sign of the infinity that a mask puts at a place, or 0.
DEVICE int mask_sign(const Values &values, u32 plane, u32 row, u32 column) {
  const Fill &fill = values.fill;
  const u32 rows = values.rows, columns = values.columns, depth = fill.depth;
  u32 line = 0, place = row * columns + column, length = rows * columns;
  if (fill.non_finite == kMaskedRows) line = row, place = column, length = columns;
  if (fill.non_finite == kMaskedColumns) line = column, place = row, length = rows;
  if (fill.non_finite == kMaskedStacks) line = plane / depth * length + place, place = plane % depth, length = depth;
  const u32 turn = (line + u32(fill.phase)) % kMasks, kind = turn / 2;
  const int is_one = place == u32(mix(fill.seed + 4, line) >> 32) % length, half = mix(fill.seed + 5, u64(line) * length + place) >> 63;
  const int own = kind == 0 ? 1 : kind == 1 ? !is_one : kind == 2 ? is_one : kind == 5 ? 0 : kind == 4 && is_one ? -1 : half;
  return turn % 2 ? own : -own;
}

// A tensor that has one plane is the same in all.
DEVICE double value_at(const Values &values, u64 plane, u64 row, u64 column, u64 part) {
  const Fill &fill = values.fill;
  if (values.planes == 1) plane = 0;
  if (part >= values.parts) return 0;
  u64 random = mix(fill.seed, ((plane * values.rows + row) * values.columns + column) * values.parts + part);
  const double zero = double_of((random >> 63 & fill.has_negative_zeros) << 63);
  if (fill.kept && !is_kept(fill, plane, row, column)) return zero;
  const u64 line = fill.by_row ? row : column;
  if (fill.non_finite >= kMaskedRows) {
    if (const int sign = mask_sign(values, plane, row, column)) return sign * infinity();
  } else if (fill.non_finite != kNever && u32(line) % kNonFinitePeriod == 0) {
    return fill.non_finite == kNan ? not_a_number() : u32(line) / kNonFinitePeriod % 2 ? -infinity() : infinity();
  }
  if (fill.period > 1) {
    const u64 key = fill.plane_weight * plane + fill.row_weight * row + fill.column_weight * column + fill.phase;
    if (key % fill.period) return fill.is_signed && fill.centre ? int(fill.centre) : zero;
  }
  constexpr u64 kAlternating = 1ull << 56 | 1;
  if (fill.alternates) random = (random & ~kAlternating) | ((plane + row + column + (fill.seed >> 4)) & 1) * kAlternating;
  i64 exponent = fill.exponent + i64(random >> 56 & fill.jitter);
  if (fill.spread) exponent += spread_at(fill, line);
  i64 drawn = fill.low + (random & fill.mask);
  if (fill.lift) drawn += fill.lift * lifts_at(values, plane, row, column);
  const u64 whole = bits_of(double(drawn)) & ~0ull << (52 - fill.precision);
  const u64 sign = fill.is_signed ? random >> 63 : fill.is_negative;
  const double value = scaled(double_of(whole | sign << 63), exponent) + int(fill.centre);
  return value == 0 ? zero : least(greatest(value, values.min), values.max);
}

// A real factor's value, and what the same formula gives if nothing in it cancels.
DEVICE Sum dequantized(const Factor &factor, u64 plane, u32 row, u32 column) {
  const double stored = value_at(factor.stored, plane, row, column, 0);
  double scale = 1, zero = factor.constant_zero, offset = 0;
  if (factor.block_rows) {
    row /= u32(factor.block_rows);
    column /= u32(factor.block_columns);
    if (factor.scale.planes) scale = value_at(factor.scale, plane, row, column, 0);
    if (factor.zero.planes) zero = value_at(factor.zero, plane, row, column, 0);
    if (factor.offset.planes) offset = value_at(factor.offset, plane, row, column, 0);
  }
  return {(stored - zero) * scale + offset,
          (magnitude_of(stored) + magnitude_of(zero)) * magnitude_of(scale) + magnitude_of(offset)};
}

struct Element {
  bool exists;
  u32 plane, row, column, part;
};

// The element that a number of the window belongs to. A window has fewer than 2^32 numbers.
DEVICE Element element_at(const Placement &placement, u64 position) {
  const Geometry &geometry = placement.geometry;
  const u32 number = u32(position - placement.lead), index = number >> (placement.parts - 1);
  const u32 plane = geometry.planes == 1 ? 0 : index / u32(geometry.stride);
  const u32 rest = index - plane * u32(geometry.stride);
  const u32 ld = geometry.ld >> 32 ? ~0u : u32(geometry.ld);
  const u32 line = rest / ld, along = rest - line * ld;
  const u32 row = geometry.row_major ? line : along, column = geometry.row_major ? along : line;
  const bool is_inside = plane < u32(geometry.planes) && row < u32(geometry.rows) && column < u32(geometry.columns);
  return {position >= placement.lead && is_inside, plane, row, column, number & u32(placement.parts - 1)};
}

// Moves from a place along a packed matrix to the element of `values` there. False if that is padding.
DEVICE bool unpack(const FillParams &params, Element &at) {
  u32 offset = at.column, row = 0, column = 0;
  for (u64 i = params.digit_count; i--;) {
    const Digit &digit = params.digits[i];
    const u32 rest = offset / u32(digit.size), index = offset - rest * u32(digit.size);
    row += index * u32(digit.rows);
    column += index * u32(digit.columns);
    offset = rest;
  }
  const Values &core = params.values;
  at = {true, at.plane % u32(core.planes), row % u32(core.rows), column % u32(core.columns), at.part};
  return row < params.rows && column < params.columns;
}

DEVICE u64 &live_word(const DeviceWindow &window, u64 word) {
  return window.live[window.gap ? word + u32(word) / u32(window.span) * window.gap : word];
}
