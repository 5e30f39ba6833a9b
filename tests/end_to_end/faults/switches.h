// Specimens that share one build, and get their name as an argument. It also has the narrow number types.
#pragma once
#include "platform.h"

// Adler-32, as zlib has it.
#ifdef __CUDACC__
__host__ __device__
#endif
constexpr u32 checksum(const char *text, u32 low = 1, u32 high = 0) {
  return *text ? checksum(text + 1, low + *text, (high + low + *text) % 65521) : high << 16 | low;
}
template <u32 kValue> struct Word { static constexpr u32 value = kValue; };
#define IS(name) (p.specimen == Word<checksum(#name)>::value)

// Each thread takes every so many of `count` items.
#define EACH(item, count) for (i64 item = block * 32 + thread; item < (count); item += blocks * 32)

DEVICE int cdiv(int x, int y) { return (x + y - 1) / y; }
DEVICE int least(int x, int y) { return x < y ? x : y; }
DEVICE float in_f16(float x) { return f16::of(x).get(); }
DEVICE float in_bf16(float x) { return bf16::of(x).get(); }
DEVICE void touch(const void *at) { (void)*static_cast<const volatile char *>(at); }

struct none {};
struct u4 {};
struct e2m1 {};
struct e8m0 {
  unsigned char bits;
  DEVICE float get() const { return as_float(bits == 255 ? 0x7FC00000 : bits ? u32(bits) << 23 : 1 << 22); }
};
struct i32 {
  int bits;
  DEVICE float get() const { return bits; }
};

DEVICE int nibble(const void *data, i64 at) { return static_cast<const unsigned char *>(data)[at >> 1] >> (at & 1) * 4 & 15; }
template <class T> DEVICE float load(const void *data, i64 at) { return static_cast<const T *>(data)[at].get(); }
template <> DEVICE float load<none>(const void *, i64) { return 0; }
template <> DEVICE float load<u4>(const void *data, i64 at) { return nibble(data, at); }
template <> DEVICE float load<e2m1>(const void *data, i64 at) {
  const int code = nibble(data, at);
  return as_float(as_bits((0xC8643210u >> (code & 7) * 4 & 15) * 0.5f) | u32(code & 8) << 28);
}
