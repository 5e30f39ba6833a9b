// Conversions. Widening is exact. Narrowing rounds to nearest, ties to even, and wraps on overflow.
#pragma once
#include "architecture.h"
#include "memory.h"

namespace tiles {

// An element's value, in a type that C++ computes with.
template <class T> DEVICE T number(T x) { return x; }
DEVICE i32 number(i4 x) { return x.value; }
DEVICE f32 number(f16 x) { return device::to_f32(x); }
DEVICE f32 number(bf16 x) { return bit_cast<f32>(u32(x.bits) << 16); }
DEVICE f32 number(tf32 x) { return bit_cast<f32>(x.bits & 0xffffe000); }
template <int FRACTION, int BIAS, Specials SPECIALS>
DEVICE f32 number(Minifloat<u8, FRACTION, BIAS, SPECIALS> x) { return x.decode(); }

DEVICE bf16 to_bf16(f32 x) {
  const u32 bits = bit_cast<u32>(x);
  return {u16(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

template <class To, class From> DEVICE To convert(From x) {
  if constexpr (same<To, From>) return x;
  else if constexpr (same<To, f16>) return device::to_f16(f32(number(x)));
  else if constexpr (same<To, bf16>) return to_bf16(f32(number(x)));
  else if constexpr (IS_INTEGER<To> && !IS_INTEGER<From>) return To(device::to_i64(number(x)));
  else return To(number(x));
}

template <class To, class From, int N> DEVICE Vector<To, N> convert_each(const Vector<From, N>& from) {
  if constexpr (same<To, From>) {
    return from;
  } else {
    Vector<To, N> to;
    UNROLLED for (int i = 0; i < N; ++i) to.items[i] = convert<To>(read(from.items, i));
    return to;
  }
}

}  // namespace tiles
