// Combining values that are known only to within a radius. statistics.py defines it.
#pragma once
#include "sums.h"

// A sum, a mean or a norm, given the sum. `floor` is the error of underflows.
DEVICE Ball finished(const Bound &bound, Combining combining, Ball sum, double floor, double count, bool is_whole) {
  double low, high;
  if (combining == kByMean) {
    const double radius = sum.radius / count + floor;
    low = sum.real / count - radius;
    high = sum.real / count + radius;
  } else if (combining == kByNorm2) {
    const double largest = square_root(sum.real + sum.radius + floor), error = bound.function_error * largest;
    low = square_root(greatest(sum.real - sum.radius - floor, 0)) - error;
    high = largest + error;
  } else {
    sum.radius += floor;
    return sum;
  }
  return is_whole ? between(round_down(low), round_up(high)) : between(low, high);
}

// The largest power of two that divides a value; infinity for 0.
DEVICE double lowest_bit(double x) {
  const u64 bits = bits_of(magnitude_of(x));
  if (!bits) return infinity();
  return bits & low_bits(52) ? double_of(bits) - double_of(bits & (bits - 1)) : double_of(bits);
}

DEVICE Partial no_values(Combining statistic) {
  const double nothing = adds(statistic) ? 0 : -infinity();
  return {nothing, nothing, 0, 0, 0, infinity(), 0};
}

DEVICE Partial one_value(Combining statistic, const Ball &x, bool unknown) {
  double low = x.real - x.radius, high = x.real + x.radius, size = x.magnitude + x.radius;
  if (statistic == kByAmax || statistic == kByNorm2) {
    low = greatest(magnitude_of(x.real) - x.radius, 0);
    high = magnitude_of(x.real) + x.radius;
  }
  if (statistic == kByNorm2) {
    low *= low;
    size = high *= high;
  }
  const bool is_negated = seeks_least(statistic);
  return {is_negated ? -high : low, is_negated ? -low : high,   unknown ? not_a_number() : size, 1,
          size > 0 ? 1. : 0.,       x.radius == 0 ? lowest_bit(x.real) : 0, is_infinite(x.real) ? 1. : 0.};
}

// An element's value number t, or 0 if that belongs to another group.
DEVICE const Partial *value_of(const Lines &lines, u32 element, u32 t) {
  const u32 plane = element / u32(lines.per_plane), own = element - plane * u32(lines.per_plane);
  if (lines.group_ids && lines.group_ids[t / u32(lines.per_row)] != int(plane)) return nullptr;
  return lines.partials + plane * lines.plane_step + own * lines.element_step + t * lines.value_step;
}

KERNEL(muster_combine, CombineParams) {
  const Lines &lines = params.lines;
  const u32 chunks = (lines.count + kChunk - 1) / kChunk + !lines.count;
  const bool is_sum = adds(params.statistic);
  FOR_EACH(item, lines.elements * chunks) {
    const u32 element = u32(item) / chunks, first = (u32(item) - element * chunks) * kChunk;
    Partial all = no_values(params.statistic);
    for (u32 t = first; t < first + kChunk && t < lines.count; t++) {
      if (const Partial *one = value_of(lines, element, t)) {
        all.low = is_sum ? all.low + one->low : greatest(all.low, one->low);
        all.high = is_sum ? all.high + one->high : greatest(all.high, one->high);
        all.magnitude = is_sum ? all.magnitude + one->magnitude : greatest_magnitude(all.magnitude, one->magnitude);
        all.count += one->count;
        all.terms += one->terms;
        all.infinite += one->infinite;
        all.unit = least(all.unit, one->unit);
      }
    }
    params.combined[item] = all;
  }
}

DEVICE Limits index_limits(u64 element, u64 count) { return {double(i64(element * count)), double(i64(element * count + count - 1))}; }

DEVICE Limits statistic_limits(const ConcludeParams &params, u64 element) {
  const Bound &bound = params.bound;
  const Partial all = params.combined[element];
  if (all.count == 0) return free_element();
  bool unknown = all.magnitude != all.magnitude;
  if (params.output.candidates) return unknown ? anything() : index_limits(element, params.lines.count);
  Ball ball = seeks_least(params.statistic) ? between(-all.high, -all.low) : between(all.low, all.high);
  if (all.infinite > 0 && !unknown) {
    // A comparison may prefer a NaN or drop it, but cannot make a number out of nothing else.
    if (!adds(params.statistic) && bound.may_give_nan && all.infinite < all.count) return anything();
    if (adds(params.statistic) || bound.may_give_nan) return infinite_limits(bound, params.output.format, not_a_number());
    if (is_infinite(all.low)) return infinite_limits(bound, params.output.format, ball.real);
  }
  if (adds(params.statistic)) {
    const bool is_exact = params.statistic == kBySum && all.unit >= bound.least_normal && all.magnitude <= all.unit * bound.statistic_limit;
    const double roundings = is_exact ? 0 : all.terms + bound.statistic_extra;
    const double zeros = params.statistic == kByMean ? all.count - all.terms : 0;
    const double growth = roundings * bound.statistic_step + zeros * bound.step;
    ball.radius += growth / (1 - growth) * all.magnitude;
    unknown |= !(growth < 1) || !(all.magnitude + ball.radius <= bound.statistic_max);
    ball = finished(bound, params.statistic, ball, roundings * bound.statistic_tiny, all.count, bound.is_integer);
  }
  return limits_of(bound, params.output.format, ball.real, ball.radius, unknown);
}

// As muster_expect, for a statistic.
KERNEL(muster_conclude, ConcludeParams) {
  const Lines &lines = params.lines;
  const Output &output = params.output;
  bool has_judged = params.is_judged_anyway;
  FOR_EACH(position, params.numbers) {
    const Element at = element_at(params.placement, position);
    const Limits limits = at.exists ? statistic_limits(params, at.plane * lines.per_plane + at.row + at.column) : no_element();
    output.limits[position] = limits;
    has_judged |= at.exists && limits.low == limits.low;
  }
  if (has_judged) *output.judged = output.testbed_number;
  FOR_EACH(item, output.candidates ? lines.elements * lines.count : 0) {
    const u32 element = u32(item) / u32(lines.count);
    const Partial *one = value_of(lines, element, u32(item) - element * u32(lines.count));
    const Partial &all = params.combined[element];
    output.candidates[item] = one && one->count > 0 && (one->high >= all.low || (params.bound.may_give_nan && all.infinite > 0));
  }
}
