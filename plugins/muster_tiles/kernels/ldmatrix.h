// NVIDIA's atom for the tuned path: two mma.sync side by side, so that one ldmatrix reads either fragment.
#pragma once
#include "mma_sync.h"

namespace tiles {

template <class T> struct WideMma {
  using Half = Instruction<T>;
  static constexpr int M = 16, N = 16, K = 16, SUMS = 8;
  using Sum = f32;
  using A = typename Half::A;
  struct B { typename Half::B halves[2]; };
  struct C { Sum sums[SUMS]; };

  // Four 8x8 blocks, a register each. Each eight lanes name the lines of one, which starts at (down, along)
  // in the atom at (place, k). Where lines run across k, the instruction transposes the block.
  template <class Fragment, class Window>
  static DEVICE Fragment load(const Window& window, int place, int k, int down, int along, u32 lane) {
    const int line = lane % 8;
    const T* from = Window::K_MAJOR ? window.find(place, k, down + line, along)
                                    : window.find(place, k, down, along + line);
    u32 r[4];
#define LDMATRIX(order)                                                                    \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])                            \
               : "r"(u32(__cvta_generic_to_shared(from)))                                  \
               : "memory")
    if constexpr (Window::K_MAJOR) LDMATRIX("");
    else LDMATRIX(".trans");
#undef LDMATRIX
    return {r[0], r[1], r[2], r[3]};
  }

  template <class Window> static DEVICE A load_a(const Window& window, int m, int k, u32 lane) {
    return load<A>(window, m, k, lane / 8 % 2 * 8, lane / 16 * 8, lane);
  }

  template <class Window> static DEVICE B load_b(const Window& window, int n, int k, u32 lane) {
    return load<B>(window, n, k, lane / 16 * 8, lane / 8 % 2 * 8, lane);
  }

  static DEVICE void multiply(const A& a, const B& b, C& c) {
    UNROLLED for (int h = 0; h < 2; ++h) {
      f32* sums = c.sums + 4 * h;
      typename Half::C half{sums[0], sums[1], sums[2], sums[3]};
      Half::multiply(a, b.halves[h], half);
      UNROLLED for (int i = 0; i < 4; ++i) sums[i] = half.sums[i];
    }
  }

  static DEVICE int row(int lane, int i) { return Half::row(lane, i % 4); }
  static DEVICE int column(int lane, int i) { return Half::column(lane, i % 4) + i / 4 * 8; }
};

}  // namespace tiles
