// The element types, under the names that packs give them.
#pragma once
#include "dialect.h"

namespace tiles {

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

template <class T> DEVICE constexpr T least(T a, T b) { return a < b ? a : b; }
DEVICE constexpr u32 cdiv(u32 a, u32 b) { return (a + b - 1) / b; }

template <class To, class From> DEVICE To bit_cast(const From& from) { return __builtin_bit_cast(To, from); }

// What lies beyond the finite numbers: infinities and NaNs, one NaN a sign, or a NaN in place of -0.
enum class Specials { ieee, fn, fnuz };

// A float with fewer exponent bits than f32, which therefore holds all its values as normal numbers.
template <class Bits, int FRACTION, int BIAS, Specials SPECIALS> struct Minifloat {
  Bits bits;

  // Free of branches, so that a CPU decodes several at once.
  DEVICE f32 decode() const {
    constexpr int WIDTH = 8 * sizeof(Bits), SIGN = 1 << (WIDTH - 1);
    constexpr f32 SUBNORMAL_STEP = 1.0f / (1 << (BIAS - 1 + FRACTION));
    const int magnitude = bits & (SIGN - 1);
    const bool special = SPECIALS == Specials::ieee ? magnitude >= SIGN - (1 << FRACTION)
                         : SPECIALS == Specials::fn ? magnitude == SIGN - 1
                                                    : bits == SIGN;
    const u32 normal = (magnitude << (23 - FRACTION)) + ((127 - BIAS) << 23);
    const u32 subnormal = bit_cast<u32>(f32(magnitude) * SUBNORMAL_STEP);
    const u32 if_subnormal = -u32(magnitude < 1 << FRACTION);
    const u32 top = -u32(special) & (SPECIALS == Specials::ieee ? 0x7f800000 : 0x7fc00000);
    const u32 sign = u32(bits & SIGN) << (32 - WIDTH);
    return bit_cast<f32>(sign | top | (subnormal & if_subnormal) | (normal & ~if_subnormal));
  }
};

using f16 = Minifloat<u16, 10, 15, Specials::ieee>;
using e4m3 = Minifloat<u8, 3, 7, Specials::fn>;
using e5m2 = Minifloat<u8, 2, 15, Specials::ieee>;
using e4m3fnuz = Minifloat<u8, 3, 8, Specials::fnuz>;
using e5m2fnuz = Minifloat<u8, 2, 16, Specials::fnuz>;

struct bf16 { u16 bits; };
// Stored as f32. Only the top ten fraction bits count.
struct tf32 { u32 bits; };
// One value. In memory two share a byte, low nibble first.
struct i4 { i8 value; };

struct cf32 {
  f32 real, imag;

  DEVICE cf32 operator+(cf32 z) const { return {real + z.real, imag + z.imag}; }
  DEVICE cf32 operator*(cf32 z) const {
    return {real * z.real - imag * z.imag, real * z.imag + imag * z.real};
  }
  DEVICE bool operator==(cf32 z) const { return real == z.real && imag == z.imag; }
};

template <class T> constexpr int BITS = same<T, i4> ? 4 : 8 * sizeof(T);
template <class T> constexpr bool IS_INTEGER = same<T, i4> || same<T, i8> || same<T, i32> || same<T, u32>;

// The packs pass these numbers as arguments.
enum class Layout : i32 { row = 0, col = 1, per_row = 2, per_col = 3, scalar = 4 };

// Names a type, as the result of a trait.
template <class T> struct Is { using Type = T; };

}  // namespace tiles
