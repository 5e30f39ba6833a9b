// An operand's values and its place in memory. values.py and scene.py define both.
#pragma once
#include "numbers.h"

struct Values {
  u64 seed, low, mask, jitter, spread, spread_by_row, is_signed, period, phase, weights[3];
  i64 exponent;
  u64 rows, columns, parts;
  double min, max;
};

DEVICE u64 mix(u64 seed, u64 index) {
  constexpr u64 kGolden = 0x9E3779B97F4A7C15;
  u64 z = (index + seed * kGolden) * kGolden;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

DEVICE double value_at(const Values &v, u64 plane, u64 row, u64 column, u64 part) {
  if (part >= v.parts) return 0;
  if (v.period > 1 && (v.weights[0] * plane + v.weights[1] * row + v.weights[2] * column + v.phase) % v.period)
    return 0;
  const u64 random = mix(v.seed, ((plane * v.rows + row) * v.columns + column) * v.parts + part);
  i64 exponent = v.exponent + i64(random >> 56 & v.jitter);
  if (v.spread) {
    const u64 line = v.spread_by_row ? row : column;
    exponent += line == 0 ? v.spread - 1 : line == 1 ? 0 : (mix(v.seed + 1, line) >> 32) * v.spread >> 32;
  }
  const double magnitude = scaled(double(i64(v.low + (random & v.mask))), exponent);
  const double value = double_of(bits_of(magnitude) | (random >> 63 & v.is_signed) << 63);
  return least(greatest(value, v.min), v.max);
}

struct Layout {
  u64 lead, parts, planes, lines, length, ld, stride, row_major;
};

struct Element {
  bool exists;
  u32 plane, row, column, part;
};

// The element that a number of the window belongs to.
DEVICE Element element_at(const Layout &layout, u64 position) {
  const u32 number = u32(position - layout.lead), index = number >> (layout.parts - 1);
  const u32 plane = layout.planes == 1 ? 0 : index / u32(layout.stride);
  const u32 rest = index - plane * u32(layout.stride);
  const u32 line = rest / u32(layout.ld), offset = rest - line * u32(layout.ld);
  return {position >= layout.lead && plane < layout.planes && line < layout.lines && offset < layout.length, plane,
          layout.row_major ? line : offset, layout.row_major ? offset : line, number & u32(layout.parts - 1)};
}

// A window in 8-byte words, and a private copy of what it held before the launch.
struct Window {
  u64 *live, *image;
  u64 words, span, gap;
};

DEVICE u64 &live_word(const Window &window, u64 word) {
  return window.live[window.gap ? word + u32(word) / u32(window.span) * window.gap : word];
}
