// CDNA's MFMA ("xdl"), for gfx90a, gfx942 and gfx950. Each instruction is square. A lane takes one row of A
// and one column of B, and the wave's groups of SIDE lanes share out k.
#pragma once
#include "device_amd.h"
#include "memory.h"

namespace tiles {

template <class T> struct Widened : Is<T> {};
template <> struct Widened<i4> : Is<i8> {};

template <class T, class SumType, int SIDE, int DEPTH> struct Fragments {
  static constexpr int M = SIDE, N = SIDE, K = DEPTH, SUMS = M * N / 64, GROUPS = 64 / SIDE, RUN = K / GROUPS;
  using Sum = SumType;
  using A = Vector<T, RUN>;
  using B = A;
  struct C { Registers<Sum, SUMS> sums; };

  template <class Panel> static DEVICE A load_a(const Panel& panel, int m, int k, int lane) {
    return panel.template run<RUN>(m + lane % SIDE, k + lane / SIDE * RUN);
  }

  template <class Panel> static DEVICE B load_b(const Panel& panel, int n, int k, int lane) {
    return load_a(panel, n, k, lane);
  }

  // The groups take turns at the rows: four rows a turn, but one for f64.
  static DEVICE int row(int lane, int i) {
    constexpr int TURN = same<Sum, f64> ? 1 : 4;
    return (i / TURN * GROUPS + lane / SIDE) * TURN + i % TURN;
  }

  static DEVICE int column(int lane, int) { return lane % SIDE; }
};

template <class T, int SIDE> struct Instruction;
template <class T, int SIDE> using Mma = Instruction<T, SIDE % 32 == 0 && !same<T, f64> ? 32 : 16>;

// The last argument is the type in which the builtin takes A and B.
#define MFMA(T, SumType, SIDE, DEPTH, name, ...)                                                          \
  template <> struct Instruction<T, SIDE> : Fragments<T, SumType, SIDE, DEPTH> {                          \
    static DEVICE void multiply(const A& a, const B& b, C& c) {                                           \
      using Operand = __VA_ARGS__;                                                                        \
      c.sums = __builtin_amdgcn_mfma_##name(bit_cast<Operand>(a), bit_cast<Operand>(b), c.sums, 0, 0, 0); \
    }                                                                                                     \
  }

MFMA(f64, f64, 16, 4, f64_16x16x4f64, f64);
MFMA(f32, f32, 16, 4, f32_16x16x4f32, f32);
MFMA(f32, f32, 32, 2, f32_32x32x2f32, f32);
MFMA(f16, f32, 16, 16, f32_16x16x16f16, Registers<_Float16, 4>);
MFMA(f16, f32, 32, 8, f32_32x32x8f16, Registers<_Float16, 4>);
MFMA(bf16, f32, 16, 16, f32_16x16x16bf16_1k, Registers<short, 4>);
MFMA(bf16, f32, 32, 8, f32_32x32x8bf16_1k, Registers<short, 4>);

#if defined(__gfx90a__)
MFMA(i8, i32, 16, 16, i32_16x16x16i8, i32);
MFMA(i8, i32, 32, 8, i32_32x32x8i8, i32);
#else
MFMA(i8, i32, 16, 32, i32_16x16x32_i8, long);
MFMA(i8, i32, 32, 16, i32_32x32x16_i8, long);
#endif

// The same 8-bit instructions read the fnuz formats on gfx942, and the OCP ones on gfx950.
#define MFMA_8_BIT(E4M3, E5M2)                         \
  MFMA(E4M3, f32, 16, 32, f32_16x16x32_fp8_fp8, long); \
  MFMA(E4M3, f32, 32, 16, f32_32x32x16_fp8_fp8, long); \
  MFMA(E5M2, f32, 16, 32, f32_16x16x32_bf8_bf8, long); \
  MFMA(E5M2, f32, 32, 16, f32_32x32x16_bf8_bf8, long)

#if defined(__gfx942__)
MFMA_8_BIT(e4m3fnuz, e5m2fnuz);
MFMA(tf32, f32, 16, 8, f32_16x16x8_xf32, Registers<f32, 2>);
MFMA(tf32, f32, 32, 4, f32_32x32x4_xf32, Registers<f32, 2>);
#elif defined(__gfx950__)
MFMA_8_BIT(e4m3, e5m2);
#endif

}  // namespace tiles
