// NVIDIA's mma.sync. A wave is eight groups of four lanes: a group takes a row of A and a column of B,
// and its lanes take turns along k, a register each.
#pragma once
#include "memory.h"

namespace tiles {

template <class T> struct Widened : Is<T> {};
template <> struct Widened<f32> : Is<f64> {};
template <> struct Widened<e4m3fnuz> : Is<f16> {};
template <> struct Widened<e5m2fnuz> : Is<f16> {};
#if __CUDA_ARCH__ < 890
template <> struct Widened<e4m3> : Is<f16> {};
template <> struct Widened<e5m2> : Is<f16> {};
#endif

template <class T, class SumType, int ROWS, int DEPTH, class Register = u32> struct Fragments {
  static constexpr int M = ROWS, N = 8, K = DEPTH, SUMS = M / 4;
  static constexpr int RUN = BITS<Register> / BITS<T>, TURNS = K / (4 * RUN), HALVES = M / 8;
  using Sum = SumType;
  struct A { Register r[TURNS * HALVES]; };
  struct B { Register r[TURNS]; };
  struct C { Sum sums[SUMS]; };

  template <class Panel> static DEVICE Register load(const Panel& panel, int line, int k, int lane) {
    return bit_cast<Register>(panel.template run<RUN>(line + lane / 4, k + lane % 4 * RUN));
  }

  template <class Panel> static DEVICE A load_a(const Panel& panel, int m, int k, int lane) {
    A a;
    UNROLLED for (int i = 0; i < TURNS * HALVES; ++i)
      a.r[i] = load(panel, m + i % HALVES * 8, k + i / HALVES * 4 * RUN, lane);
    return a;
  }

  template <class Panel> static DEVICE B load_b(const Panel& panel, int n, int k, int lane) {
    B b;
    UNROLLED for (int i = 0; i < TURNS; ++i) b.r[i] = load(panel, n, k + i * 4 * RUN, lane);
    return b;
  }

  static DEVICE int row(int lane, int i) { return lane / 4 + i / 2 * 8; }
  static DEVICE int column(int lane, int i) { return lane % 4 * 2 + i % 2; }
};

template <class T> struct Instruction;
template <class T, int SIDE> using Mma = Instruction<T>;

// The instructions that take four registers of A and two of B.
#define MMA_M16N8(T, SumType, DEPTH, types, sum)                                                    \
  template <> struct Instruction<T> : Fragments<T, SumType, 16, DEPTH> {                            \
    static DEVICE void multiply(const A& a, const B& b, C& c) {                                     \
      asm volatile("mma.sync.aligned.m16n8k" #DEPTH ".row.col." types                               \
                   " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"               \
                   : sum(c.sums[0]), sum(c.sums[1]), sum(c.sums[2]), sum(c.sums[3])                 \
                   : "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3]), "r"(b.r[0]), "r"(b.r[1])); \
    }                                                                                               \
  }

MMA_M16N8(tf32, f32, 8, "f32.tf32.tf32.f32", "+f");
MMA_M16N8(f16, f32, 16, "f32.f16.f16.f32", "+f");
MMA_M16N8(bf16, f32, 16, "f32.bf16.bf16.f32", "+f");
MMA_M16N8(e4m3, f32, 32, "f32.e4m3.e4m3.f32", "+f");
MMA_M16N8(e5m2, f32, 32, "f32.e5m2.e5m2.f32", "+f");
MMA_M16N8(i8, i32, 32, "s32.s8.s8.s32", "+r");

template <> struct Instruction<i4> : Fragments<i4, i32, 16, 32> {
  static DEVICE void multiply(const A& a, const B& b, C& c) {
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s4.s4.s32"
                 " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+r"(c.sums[0]), "+r"(c.sums[1]), "+r"(c.sums[2]), "+r"(c.sums[3])
                 : "r"(a.r[0]), "r"(a.r[1]), "r"(b.r[0]));
  }
};

template <> struct Instruction<f64> : Fragments<f64, f64, 8, 4, f64> {
  static DEVICE void multiply(const A& a, const B& b, C& c) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(c.sums[0]), "+d"(c.sums[1])
                 : "d"(a.r[0]), "d"(b.r[0]));
  }
};

}  // namespace tiles
