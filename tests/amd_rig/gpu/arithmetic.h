// Arithmetic that several kinds of opcode share.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "wave.h"

// The types that a lambda takes and returns.
template <class F> struct Signature : Signature<decltype(&F::operator())> {};

template <class F, class R, class... A> struct Signature<R (F::*)(A...) const> {
  using Pointer = R (*)(A...);
};

template <class F> constexpr typename Signature<F>::Pointer signature_of = nullptr;

// Conversion to an integer truncates and saturates, and NaN becomes 0.
template <class I> I saturated(f64 value) {
  return std::isnan(value)
             ? 0
             : I(std::clamp<f64>(value, std::numeric_limits<I>::min(), std::numeric_limits<I>::max()));
}

// These ignore one NaN, and put -0 below +0.
template <class T> T minimum(T a, T b) { return a != a || b < a || (a == b && std::signbit(f64(b))) ? b : a; }

template <class T> T maximum(T a, T b) { return a != a || b > a || (a == b && std::signbit(f64(a))) ? b : a; }

template <class T> T median(T a, T b, T c) {
  if (a != a || b != b || c != c) return minimum(minimum(a, b), c);
  return maximum(minimum(a, b), minimum(maximum(a, b), c));
}

template <class T> T fused(T a, T b, T c) {
  if constexpr (sizeof(T) == 4) return fmaf(a, b, c);
  return T(fma(f64(a), f64(b), f64(c)));
}

template <class T> T reversed_bits(T value) {
  T result = 0;
  for (size_t bit = 0; bit < 8 * sizeof(T); bit++) result = result << 1 | (value >> bit & 1);
  return result;
}

// These give -1 if no bit is set.
u32 leading_zeros(auto value) { return value ? std::countl_zero(value) : -1; }
u32 trailing_zeros(auto value) { return value ? std::countr_zero(value) : -1; }
inline u32 leading_sign_bits(i32 value) { return leading_zeros(u32(value ^ value >> 31)); }

// A field of bits, which is sign-extended if T is signed.
template <class T> T bit_field(T value, u32 offset, u32 width) {
  if (!width) return 0;
  if (width >= 8 * sizeof(T)) return value >> offset;
  return type_of<T>.is_signed ? sign_extended(value >> offset, width) : value >> offset & low_bits(width);
}

// Calls `enter(name, comparison)` for each comparison of T, such as "lt".
template <class T> void for_each_comparison(auto enter) {
  enter("lt", [](T a, T b) { return a < b; });
  enter("le", [](T a, T b) { return a <= b; });
  enter("gt", [](T a, T b) { return a > b; });
  enter("ge", [](T a, T b) { return a >= b; });
  enter("eq", [](T a, T b) { return a == b; });
  enter("lg", [](T a, T b) { return a < b || a > b; });
  enter(type_of<T>.is_real ? "neq" : "ne", [](T a, T b) { return a != b; });
  if constexpr (type_of<T>.is_real) {
    enter("nlt", [](T a, T b) { return !(a < b); });
    enter("nle", [](T a, T b) { return !(a <= b); });
    enter("ngt", [](T a, T b) { return !(a > b); });
    enter("nge", [](T a, T b) { return !(a >= b); });
    enter("nlg", [](T a, T b) { return !(a < b || a > b); });
    enter("o", [](T a, T b) { return a == a && b == b; });
    enter("u", [](T a, T b) { return a != a || b != b; });
  }
}

// "f32", "u16" and the like.
template <class T> std::string name_of() {
  return (type_of<T>.is_real ? "f" : type_of<T>.is_signed ? "i" : "u") + std::to_string(type_of<T>.bits);
}
