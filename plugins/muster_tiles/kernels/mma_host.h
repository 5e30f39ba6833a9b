// The host's matrix instruction: a 4x4x4 product, whose fragments its one lane holds whole.
#pragma once
#include "memory.h"

namespace tiles {

template <class T> struct Widened : Is<f32> {};
template <> struct Widened<f64> : Is<f64> {};
template <> struct Widened<i8> : Is<u32> {};  // Unsigned sums wrap, as a GPU's signed ones do.
template <> struct Widened<i4> : Is<u32> {};

template <class T, int SIDE> struct Mma {
  static constexpr int M = 4, N = 4, K = 4, SUMS = M * N;
  using Sum = T;
  typedef T Row __attribute__((vector_size(N * sizeof(T))));
  struct A { T values[M][K]; };
  struct B { Row rows[K]; };
  struct alignas(Row) C { T sums[SUMS]; };

  template <class Panel> static DEVICE A load_a(const Panel& panel, int m, int k, int) {
    A a;
#pragma GCC unroll 16
    for (int i = 0; i < M * K; ++i) a.values[i / K][i % K] = panel.at(m + i / K, k + i % K);
    return a;
  }

  template <class Panel> static DEVICE B load_b(const Panel& panel, int n, int k, int) {
    B b;
#pragma GCC unroll 4
    for (int i = 0; i < K; ++i, ++k)
      b.rows[i] = Row{panel.at(n, k), panel.at(n + 1, k), panel.at(n + 2, k), panel.at(n + 3, k)};
    return b;
  }

  static DEVICE void multiply(const A& a, const B& b, C& c) {
    for (int i = 0; i < M; ++i) {
      const T* x = a.values[i];
      Row row;
      __builtin_memcpy(&row, c.sums + i * N, sizeof row);
      row += (x[0] * b.rows[0] + x[1] * b.rows[1]) + (x[2] * b.rows[2] + x[3] * b.rows[3]);
      __builtin_memcpy(c.sums + i * N, &row, sizeof row);
    }
  }

  static DEVICE int row(int, int i) { return i / N; }
  static DEVICE int column(int, int i) { return i % N; }
};

template <class T> using WideMma = Mma<f32, 4>;

}  // namespace tiles
