// The element types that only quantised operands have.
#pragma once
#include "convert.h"

namespace tiles {

// One value each. In memory two share a byte, low nibble first.
struct u4 { u8 bits; };
struct e2m1 { u8 bits; };
// A power of two.
struct e8m0 { u8 bits; };

DEVICE u8 nibble(u8 pair, i64 index) { return index & 1 ? pair >> 4 : pair & 15; }
DEVICE u4 read(const u4* base, i64 index) { return {nibble(base[index >> 1].bits, index)}; }
DEVICE e2m1 read(const e2m1* base, i64 index) { return {nibble(base[index >> 1].bits, index)}; }

DEVICE i32 number(u4 x) { return x.bits; }

DEVICE f32 number(e2m1 x) {
  constexpr u32 DOUBLED = 0xc8643210;  // Twice each of the eight magnitudes, a nibble for each.
  const f32 magnitude = 0.5f * f32(DOUBLED >> 4 * (x.bits & 7) & 15);
  return bit_cast<f32>(bit_cast<u32>(magnitude) | u32(x.bits & 8) << 28);
}

// The least is subnormal in f32, and the greatest code is NaN.
DEVICE f32 number(e8m0 x) {
  return bit_cast<f32>(u32(x.bits) << 23 | (x.bits == 0 || x.bits == 255 ? 1u << 22 : 0));
}

}  // namespace tiles
