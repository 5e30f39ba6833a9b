// What the specimens need of the host and of CUDA, and their number types.
#pragma once

typedef long long i64;
typedef unsigned long long u64;
typedef unsigned u32;

#ifdef __CUDACC__
#define DEVICE __device__ inline
#define GLOBAL __device__
#define KERNEL(name) \
  extern "C" __global__ void name(const Params p) { name##_thread(p, blockIdx.x, gridDim.x, threadIdx.x); }
DEVICE float as_float(u32 bits) { return __uint_as_float(bits); }
DEVICE u32 as_bits(float x) { return __float_as_uint(x); }
DEVICE float fast_exp(float x) { return __expf(x); }
DEVICE void abort_kernel() { __trap(); }
DEVICE double seconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now * 1e-9;
}
template <class Word> DEVICE bool swap_if(Word *at, Word expected, Word value) {
  return atomicCAS(at, expected, value) == expected;
}
#else
#include <math.h>
#include <time.h>
#define DEVICE inline
#define GLOBAL static
#define KERNEL(name)                                                            \
  extern "C" void name(const Params *p, const u32 *grid, const u32 *block) {    \
    for (u32 b = 0; b < grid[0]; b++)                                           \
      for (u32 thread = 0; thread < block[0]; thread++) name##_thread(*p, b, grid[0], thread); \
  }
DEVICE float as_float(u32 bits) { return *reinterpret_cast<float *>(&bits); }
DEVICE u32 as_bits(float x) { return *reinterpret_cast<u32 *>(&x); }
DEVICE float fast_exp(float x) { return exp2f(x * 1.442695f); }
DEVICE void abort_kernel() { __builtin_trap(); }
DEVICE double seconds() { return time(nullptr); }
template <class Word> DEVICE bool swap_if(Word *at, Word, Word value) {
  *at = value;
  return true;
}
#endif

DEVICE void spin() {
  for (const double start = seconds(); seconds() - start < 15;) {}
}

// x with `bits` fraction bits, for a value in the normal range.
DEVICE float chopped(float x, int bits) { return as_float(as_bits(x) & ~((1u << (23 - bits)) - 1)); }
DEVICE float nearest(float x, int bits) {
  if (x != x) return x;
  const u32 word = as_bits(x), dropped = 23 - bits;
  return chopped(as_float(word + (1u << (dropped - 1)) - 1 + (word >> dropped & 1)), bits);
}

struct f32 {
  u32 bits;
  DEVICE float get() const { return as_float(bits); }
  DEVICE static f32 of(float x) { return {as_bits(x)}; }
};

struct bf16 {
  unsigned short bits;
  DEVICE float get() const { return as_float(u32(bits) << 16); }
  DEVICE static bf16 of(float x) { return {(unsigned short)(x != x ? 0x7FC0 : as_bits(nearest(x, 7)) >> 16)}; }
};

struct f16 {
  unsigned short bits;
  DEVICE float get() const {
    const u32 sign = u32(bits & 0x8000) << 16, rest = bits & 0x7FFF;
    if (rest >= 0x7C00) return as_float(sign | 0x7F800000 | rest << 13);
    return as_float(sign | as_bits(rest < 0x400 ? rest * 0x1p-24f : as_float((rest << 13) + (112u << 23))));
  }
  DEVICE static f16 of(float x) {
    const u32 sign = as_bits(x) >> 16 & 0x8000;
    const float size = fabsf(x);
    if (x != x) return {0x7E00};
    if (size >= 65520.f) return {(unsigned short)(sign | 0x7C00)};
    if (size < 0x1p-14f) return {(unsigned short)(sign | u32(rintf(size * 0x1p24f)))};
    return {(unsigned short)(sign | (as_bits(nearest(size, 10)) - (112u << 23)) >> 13)};
  }
};

struct e4m3 {
  unsigned char bits;
  DEVICE float get() const {
    const u32 rest = bits & 0x7F;
    const float size = rest == 0x7F ? as_float(0x7FC00000) : rest < 8 ? rest * 0x1p-9f : as_float((rest << 20) + (120u << 23));
    return bits & 0x80 ? -size : size;
  }
};

struct u8 {
  unsigned char bits;
  DEVICE float get() const { return bits; }
  DEVICE static u8 of(float x) { return {(unsigned char)int(rintf(x))}; }
};

struct i8 {
  signed char bits;
  DEVICE float get() const { return bits; }
  DEVICE static i8 of(float x) { return {(signed char)int(rintf(x))}; }
};
