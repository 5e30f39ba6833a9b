// Number formats, and the functions of the epilogues, from arithmetic alone.
#pragma once
#include "portable.h"

DEVICE double infinity() { return double_of(0x7FFull << 52); }
DEVICE double not_a_number() { return double_of(0xFFFull << 51); }
DEVICE bool is_finite(double x) { return magnitude_of(x) < infinity(); }
DEVICE bool is_infinite(double x) { return magnitude_of(x) == infinity(); }
DEVICE double least(double x, double y) { return x < y ? x : y; }
DEVICE double greatest(double x, double y) { return x > y ? x : y; }
DEVICE i64 exponent_of(double x) { return i64(bits_of(x) >> 52 & 0x7FF) - 1023; }
DEVICE u64 low_bits(i64 count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }

// 2^exponent, for an exponent from -1022 to 1023.
DEVICE double power_of_two(i64 exponent) { return double_of(u64(exponent + 1023) << 52); }

// x · 2^exponent, in two steps so that the exponent may lie outside that range.
DEVICE double scaled(double x, i64 exponent) {
  const i64 half = exponent / 2;
  return x * power_of_two(half) * power_of_two(exponent - half);
}

// The bits of an infinity, or of the NaN that NumPy would store.
DEVICE u64 encode_non_finite(const DeviceFormat &format, double value) {
  const u64 sign = 1ull << (format.width - 1), all_ones = sign - 1;
  if (format.specials != kIeee) return format.specials == kFn ? all_ones : sign;
  const u64 infinite = all_ones & ~low_bits(format.fraction_bits);
  return value != value ? infinite | 1ull << (format.fraction_bits - 1) : value < 0 ? sign | infinite : infinite;
}

// The bits of a value that the format holds exactly.
DEVICE u64 encode(const DeviceFormat &format, double value) {
  if (format.is_integer) return u64(i64(value)) & low_bits(format.width);
  if (format.width == 64) return bits_of(value);
  if (value == 0) return bits_of(value) >> 63 << (format.width - 1);
  if (!is_finite(value)) return encode_non_finite(format, value);
  i64 exponent = exponent_of(value);
  if (exponent < format.min_exponent) exponent = format.min_exponent;
  const u64 significand = u32(magnitude_of(value) * power_of_two(format.fraction_bits - exponent));
  const u64 sign = u64(value < 0) << (format.width - 1);
  return sign | ((u64(exponent - format.min_exponent) << format.fraction_bits) + significand);
}

DEVICE double decode(const DeviceFormat &format, u64 bits) {
  if (format.is_integer) {
    const i64 spare = 64 - format.width;
    return format.is_signed ? double(int(i64(bits << spare) >> spare)) : double(u32(bits));
  }
  if (format.width == 64) return double_of(bits);
  const u64 sign = bits >> (format.width - 1);
  const u64 all_ones = low_bits(format.width - 1), rest = bits & all_ones;
  const u64 field = rest >> format.fraction_bits, fraction = rest & low_bits(format.fraction_bits);
  const u64 normal = field != 0;
  double value = double(int(fraction | normal << format.fraction_bits)) *
                 power_of_two(i64(field - normal) + format.min_exponent - format.fraction_bits);
  if (format.specials == kIeee) {
    if (field == all_ones >> format.fraction_bits) value = fraction ? not_a_number() : infinity();
  } else if (format.specials == kFn ? rest == all_ones : format.specials == kFnuz && bits == all_ones + 1) {
    value = not_a_number();
  }
  return double_of(bits_of(value) | sign << 63);
}

// e^x, with x held to ±kLargestExpArgument.
DEVICE double exponential(double x) {
  x = least(greatest(x, -kLargestExpArgument), kLargestExpArgument);
  const double twos = round_down(x * 1.4426950408889634 + 0.5);
  // ln 2 in two parts, the first so short that its product is exact.
  const double rest = x - twos * 0.693145751953125 - twos * 1.4286068203094173e-06;
  constexpr double kInverseFactorials[] = {1. / 479001600, 1. / 39916800, 1. / 3628800, 1. / 362880, 1. / 40320,
                                           1. / 5040,      1. / 720,      1. / 120,     1. / 24,     1. / 6,
                                           1. / 2,         1.,            1.};
  double sum = 0;
  for (double coefficient : kInverseFactorials) sum = sum * rest + coefficient;
  return sum * power_of_two(int(twos));
}

// For x of at least 0, by Newton's method from half of its exponent.
DEVICE double square_root(double x) {
  if (x == 0 || !is_finite(x)) return x;
  const i64 half = x < 0x1p-900 ? 100 : 0;
  x *= power_of_two(2 * half);
  double root = double_of((bits_of(x) >> 1) + (1023ull << 51));
  for (int step = 0; step < 5; step++) root = (root + x / root) / 2;
  return root * power_of_two(-half);
}

DEVICE double round_up(double x) { return -round_down(-x); }

DEVICE double sigmoid(double x) { return 1 / (1 + exponential(-x)); }

// The normal distribution function: 1/2 + density(x) · (x + x³/3 + x⁵/15 + …).
DEVICE double normal_distribution(double x) {
  if (!(magnitude_of(x) < 8.5)) return x > 0;
  double term = x, sum = x;
  for (int odd = 3; magnitude_of(term) > magnitude_of(sum) * 1e-17; odd += 2) {
    term *= x * x / odd;
    sum += term;
  }
  return 0.5 + sum * exponential(-x * x / 2) * 0.3989422804014327;
}
