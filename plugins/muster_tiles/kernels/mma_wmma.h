// RDNA's 16x16x16 WMMA in waves of 32, for gfx1100 and gfx1201. A lane takes one row of A and one column
// of B. On gfx11 both halves of the wave hold all of k; on gfx12 each holds half.
#pragma once
#include "device_amd.h"
#include "memory.h"

namespace tiles {

#if defined(__GFX11__)
constexpr bool HALVES_SHARE_K = false;
#define WMMA_BUILTIN(name) __builtin_amdgcn_wmma_##name##_w32
#else
constexpr bool HALVES_SHARE_K = true;
#define WMMA_BUILTIN(name) __builtin_amdgcn_wmma_##name##_w32_gfx12
#endif

template <class T> struct Widened : Is<T> {};

template <class T, class SumType> struct Fragments {
  static constexpr int M = 16, N = 16, K = 16, SUMS = 8, RUN = HALVES_SHARE_K ? 8 : 16;
  using Sum = SumType;
  using A = Vector<T, RUN>;
  using B = A;
  struct C { Registers<Sum, SUMS> sums; };

  template <class Panel> static DEVICE A load_a(const Panel& panel, int m, int k, int lane) {
    return panel.template run<RUN>(m + lane % 16, HALVES_SHARE_K ? k + lane / 16 * RUN : k);
  }

  template <class Panel> static DEVICE B load_b(const Panel& panel, int n, int k, int lane) {
    return load_a(panel, n, k, lane);
  }

  static DEVICE int row(int lane, int i) { return HALVES_SHARE_K ? lane / 16 * 8 + i : i * 2 + lane / 16; }
  static DEVICE int column(int lane, int) { return lane % 16; }

  template <class Word> static DEVICE auto as(const A& fragment) {
    return bit_cast<Registers<Word, sizeof(A) / sizeof(Word)>>(fragment);
  }
};

template <class T> struct Instruction;
template <class T, int SIDE> using Mma = Instruction<T>;

#define WMMA(T, name, Word)                                          \
  template <> struct Instruction<T> : Fragments<T, f32> {            \
    static DEVICE void multiply(const A& a, const B& b, C& c) {      \
      c.sums = WMMA_BUILTIN(name)(as<Word>(a), as<Word>(b), c.sums); \
    }                                                                \
  }

WMMA(f16, f32_16x16x16_f16, _Float16);
WMMA(bf16, f32_16x16x16_bf16, short);
#if !defined(__GFX11__)
WMMA(e4m3, f32_16x16x16_fp8_fp8, i32);
WMMA(e5m2, f32_16x16x16_bf8_bf8, i32);
#endif

template <> struct Instruction<i8> : Fragments<i8, i32> {
  static DEVICE void multiply(const A& a, const B& b, C& c) {
    constexpr bool SIGNED = true, CLAMP = false;
    c.sums = WMMA_BUILTIN(i32_16x16x16_iu8)(SIGNED, as<i32>(a), SIGNED, as<i32>(b), c.sums, CLAMP);
  }
};

}  // namespace tiles
