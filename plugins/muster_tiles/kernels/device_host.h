// The CPU as a GPU: a wave has one lane, a block has one wave, and blocks run one after another.
#pragma once
#include "types.h"

namespace tiles::device {

constexpr int LANES = 1;
constexpr int SKEW_BYTES = 16;
constexpr int DIRECT_BYTES = 16;

DEVICE void barrier() {}

DEVICE void copy_direct(void* to, const void* from, int) { __builtin_memcpy(to, from, DIRECT_BYTES); }

DEVICE void copy_or_clear(void* to, const void* from, bool inside) {
  if (inside) copy_direct(to, from, 0);
  else __builtin_memset(to, 0, DIRECT_BYTES);
}

DEVICE void commit_copies() {}
template <int PENDING> DEVICE void await_copies() {}

DEVICE f32 to_f32(f16 x) { return x.decode(); }

DEVICE f16 to_f16(f32 x) {
  const u32 sign = bit_cast<u32>(x) >> 16 & 0x8000, magnitude = bit_cast<u32>(x) & 0x7fffffff;
  if (magnitude > 0x7f800000) return {u16(sign | 0x7e00)};
  // Adding 2^13 times the value's binade makes the CPU itself round to ten fraction bits, ties to even.
  // Subnormals share the spacing of the least normal binade, and everything from 2^16 up is infinite.
  const u32 clamped = least(magnitude, 143u << 23);
  const u32 binade = clamped >> 23 < 113 ? 113 : clamped >> 23;
  const u32 offset = (binade + 13) << 23;
  const u32 significand = bit_cast<u32>(bit_cast<f32>(clamped) + bit_cast<f32>(offset)) - offset;
  return {u16(sign | (((binade - 113) << 10) + significand))};
}

DEVICE i64 to_i64(f32 x) { return __builtin_llrintf(x); }
DEVICE f32 exp(f32 x) { return __builtin_expf(x); }

DEVICE void atomic_add(f32* to, f32 x) { *to += x; }
DEVICE void atomic_add(i32* to, i32 x) { *to = i32(u32(*to) + u32(x)); }
DEVICE void atomic_add(f16* to, f16 x) { *to = to_f16(to_f32(*to) + to_f32(x)); }

}  // namespace tiles::device

#define KERNEL(symbol, Algorithm)                                                                   \
  extern "C" void symbol(const void* parameters, const unsigned* grid, const unsigned*) {           \
    static_assert(Algorithm::THREADS == 1, "a block on the host has one thread");                   \
    Algorithm::Arguments arguments;                                                                 \
    __builtin_memcpy(&arguments, parameters, sizeof arguments);                                     \
    Algorithm::Shared memory;                                                                       \
    for (unsigned block = 0; block < grid[0]; ++block) Algorithm::run(arguments, memory, block, 0); \
  }
