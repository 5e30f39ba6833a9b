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

DEVICE double value_at(const Values &values, u64 plane, u64 row, u64 column, u64 part) {
  const Fill &fill = values.fill;
  if (part >= values.parts) return 0;
  const u64 line = fill.by_row ? row : column;
  if (fill.non_finite != kNever && u32(line) % kNonFinitePeriod == 0)
    return fill.non_finite == kNan ? not_a_number() : u32(line) / kNonFinitePeriod % 2 ? -infinity() : infinity();
  if (fill.period > 1) {
    const u64 key = fill.plane_weight * plane + fill.row_weight * row + fill.column_weight * column + fill.phase;
    if (key % fill.period) return 0;
  }
  const u64 random = mix(fill.seed, ((plane * values.rows + row) * values.columns + column) * values.parts + part);
  i64 exponent = fill.exponent + i64(random >> 56 & fill.jitter);
  if (fill.spread) exponent += spread_at(fill, line);
  const double magnitude = scaled(double(i64(fill.low + (random & fill.mask))), exponent);
  const double value = double_of(bits_of(magnitude) | (random >> 63 & fill.is_signed) << 63);
  return least(greatest(value, values.min), values.max);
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

DEVICE u64 &live_word(const DeviceWindow &window, u64 word) {
  return window.live[window.gap ? word + u32(word) / u32(window.span) * window.gap : word];
}
