// The epilogue on values known to within a radius. ball_arithmetic.py and reference.py define it.
#pragma once
#include "numbers.h"

struct Ball {
  double real, imag, radius, magnitude;
};

DEVICE double norm(const Ball &x) { return magnitude_of(x.real) + magnitude_of(x.imag); }

DEVICE Ball between(double low, double high) {
  const double value = low / 2 + high / 2, radius = high / 2 - low / 2;
  return {value, 0, radius + (radius > 0 ? kReferenceStep * magnitude_of(value) : 0), magnitude_of(value)};
}

DEVICE bool fits(const Bound &bound, double x) {
  return x == 0 || (magnitude_of(x) >= bound.least_normal && !(bits_of(x) & low_bits(52 - bound.exact_bits)));
}

DEVICE Ball rounded(const Bound &bound, Ball x, double steps, bool may_be_exact, bool &unknown) {
  const double total = x.magnitude + x.radius;
  unknown |= !(total <= bound.value_max);
  if (bound.is_integer) {
    x.radius += x.real != round_down(x.real);
  } else if (!(may_be_exact && x.radius == 0 && fits(bound, x.magnitude) && fits(bound, x.real) && fits(bound, x.imag))) {
    x.radius += steps * bound.step * total + bound.tiny;
  }
  return x;
}

DEVICE bool is_binary(Opcode opcode) {
  return opcode == kAdd || opcode == kSub || opcode == kMul || opcode == kDiv || opcode == kMin || opcode == kMax;
}

DEVICE Ball binary(const Bound &bound, Opcode opcode, const Ball &x, const Ball &y, bool is_complex, bool &unknown) {
  if (opcode == kMin) return between(least(x.real - x.radius, y.real - y.radius), least(x.real + x.radius, y.real + y.radius));
  if (opcode == kMax)
    return between(greatest(x.real - x.radius, y.real - y.radius), greatest(x.real + x.radius, y.real + y.radius));
  Ball result;
  double steps = 1;
  if (opcode == kMul) {
    result = {x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real,
              norm(x) * y.radius + norm(y) * x.radius + x.radius * y.radius, x.magnitude * y.magnitude};
    steps = is_complex ? 2 : 1;
  } else if (opcode == kDiv) {
    const double smallest = magnitude_of(y.real) - y.radius, value = x.real / y.real;
    unknown |= !(smallest > 0 && y.magnitude <= bound.value_max / 4);
    result = {value, 0, (x.radius + magnitude_of(value) * y.radius) / smallest, x.magnitude / smallest};
    steps = kDivisionSteps;
  } else {
    const double sign = opcode == kAdd ? 1 : -1;
    result = {x.real + sign * y.real, x.imag + sign * y.imag, x.radius + y.radius, x.magnitude + y.magnitude};
  }
  return rounded(bound, result, steps, bound.is_exact && opcode != kDiv, unknown);
}

DEVICE double function(Opcode opcode, double x) {
  if (opcode == kPhi) return normal_distribution(x);
  if (opcode == kExp) return exponential(x);
  const double y = sigmoid(opcode == kTanh ? 2 * x : x);
  return opcode == kTanh ? 2 * y - 1 : y;
}

// A subnormal argument may be taken for 0.
DEVICE Ball root(const Bound &bound, const Ball &x, bool is_reciprocal, bool &unknown) {
  const double smallest = x.real - x.radius;
  const bool is_small = smallest < bound.least_normal;
  unknown |= is_reciprocal ? is_small : smallest < 0;
  const double first = square_root(is_small ? 0 : smallest), last = square_root(magnitude_of(x.real) + x.radius);
  const double low = is_reciprocal ? 1 / last : first, high = is_reciprocal ? 1 / first : last;
  return rounded(bound, between(low - bound.function_error * high, high + bound.function_error * high), 1, false, unknown);
}

DEVICE Ball unary(const Bound &bound, Opcode opcode, const Ball &x, bool &unknown) {
  if (opcode == kNeg) return {-x.real, -x.imag, x.radius, x.magnitude};
  if (opcode == kAbs) return {magnitude_of(x.real), 0, x.radius, x.magnitude};
  if (opcode == kRound) return between(round_up(x.real - x.radius - 0.5), round_down(x.real + x.radius + 0.5));
  if (opcode == kSqrt || opcode == kRsqrt) return root(bound, x, opcode == kRsqrt, unknown);
  const double low = function(opcode, x.real - x.radius);
  const double high = x.radius == 0 ? low : function(opcode, x.real + x.radius);
  double error = bound.function_error;
  if (opcode == kExp) {
    error *= (1 + magnitude_of(x.real) + x.radius) * high;
    unknown |= !(x.real + x.radius < kLargestExpArgument);
  }
  return rounded(bound, between(low - error, high + error), 1, false, unknown);
}

DEVICE Ball selected(const Ball &left, const Ball &right, const Ball &then, const Ball &otherwise) {
  const bool may_be_less = left.real - left.radius < right.real + right.radius;
  const bool may_be_other = left.real + left.radius >= right.real - right.radius;
  const Ball &first = may_be_less ? then : otherwise, &second = may_be_other ? otherwise : then;
  return between(least(first.real - first.radius, second.real - second.radius),
                 greatest(first.real + first.radius, second.real + second.radius));
}

DEVICE bool has_sure_sign(const Ball &x) { return x.radius < magnitude_of(x.real) && x.magnitude <= magnitude_of(x.real) + x.radius; }

// An infinity that every kernel keeps has no radius, and is no overflow. Any other is unknown.
DEVICE Ball carried(Opcode opcode, const Ball *operands, int count, Ball result, bool was_unknown, bool &unknown) {
  const bool scales = opcode == kMul || opcode == kDiv;
  bool meets = !count && is_infinite(result.real);
  bool stays = is_infinite(result.real) && (scales || opcode <= kDup || opcode == kAdd || opcode == kSub || opcode == kNeg || opcode == kAbs);
  for (int i = 0; i < count; i++) {
    meets |= is_infinite(operands[i].real);
    stays &= !scales || has_sure_sign(operands[i]);
  }
  if (meets) unknown = was_unknown || !stays;
  if (meets && stays) result.imag = result.radius = 0;
  return result;
}

// The least value that the output can hold after a kernel has computed x or more.
DEVICE double least_stored(const Bound &bound, const DeviceFormat &format, double x) {
  const bool down = (bound.may_truncate && x > 0) || format.has_unused_bits;
  if (format.is_integer) return down ? round_down(x) : -round_down(0.5 - x);
  if (bound.may_flush && x > 0 && x < power_of_two(format.min_exponent)) return 0;
  if (format.width == 64) return x;
  const i64 exponent = exponent_of(x);
  const i64 spacing = (exponent < format.min_exponent ? format.min_exponent : exponent) - format.precision;
  const double steps = x * power_of_two(-spacing);
  x = (down ? round_down(steps) : -round_down(0.5 - steps)) * power_of_two(spacing);
  if (x > format.max) return bound.may_truncate || format.has_unused_bits ? format.max : infinity();
  return x < -format.max ? -infinity() : x;
}

DEVICE Limits anything() { return {not_a_number(), infinity()}; }
// An element that belongs to no group may even differ between launches.
DEVICE Limits free_element() { return {not_a_number(), -infinity()}; }
DEVICE Limits no_element() { return {infinity(), -infinity()}; }

DEVICE Limits limits_of(const Bound &bound, const DeviceFormat &format, double value, double radius, bool unknown) {
  double low = least_stored(bound, format, value - radius), high = -least_stored(bound, format, -value - radius);
  unknown |= low != low || high != high;
  if (bound.saturates || format.specials == kNone) {
    low = least(greatest(low, format.min), format.max);
    high = least(greatest(high, format.min), format.max);
  } else if (format.is_integer) {
    unknown |= low < -kLargestCast || high > kLargestCast;
  }
  return unknown ? anything() : Limits{low, high};
}

// For an infinity, or for NaN, which stands for anything that is not finite.
DEVICE Limits infinite_limits(const Bound &bound, const DeviceFormat &format, double value) {
  if (format.is_integer || format.specials == kNone || (bound.saturates && value != value)) return anything();
  if (value != value) return {infinity(), value};
  const double nearest = bound.saturates ? format.max : infinity();
  return value > 0 ? Limits{nearest, value} : Limits{value, -nearest};
}

DEVICE bool accepts(const Limits &limits, const DeviceFormat &format, double actual) {
  if (limits.low <= actual && actual <= limits.high) return true;
  if (limits.low != limits.low) return true;
  if (limits.high != limits.high) return !is_finite(actual);
  if (format.is_integer)
    return double(i64(u64(i64(actual - limits.low)) & low_bits(format.width))) <= limits.high - limits.low;
  const bool may_overflow = magnitude_of(limits.low) == infinity() || magnitude_of(limits.high) == infinity();
  return format.specials != kIeee && actual != actual && may_overflow;
}
