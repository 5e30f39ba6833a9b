// A or B with its scales and zero points. A line is a row of A or a column of B.
#pragma once
#include "narrow.h"
#include "panel.h"

namespace tiles {

enum class Order {
  along_k,   // Each line is contiguous.
  across_k,  // Neighbouring lines are interleaved.
  shuffled,  // AITER's weights: 16 lines take turns, 16 bytes each. `ld` steps over 16 lines.
  swizzled,  // Blackwell's scales, in tiles of 128 lines by 4. `ld` steps over 128 lines.
};

template <class T, Order ORDER> struct Matrix {
  const T* data;
  i64 ld, stride;

  DEVICE i64 index(u32 plane, u32 line, u32 k) const {
    constexpr u32 RUN = 16 / sizeof(T);
    const i64 origin = plane * stride;
    if constexpr (ORDER == Order::along_k) return origin + line * ld + k;
    else if constexpr (ORDER == Order::across_k) return origin + k * ld + line;
    else if constexpr (ORDER == Order::shuffled)
      return origin + line / 16 * ld + (i64(k / RUN) * 16 + line % 16) * RUN + k % RUN;
    else return origin + line / 128 * ld + i64(k / 4) * 512 + line % 32 * 16 + line % 128 / 32 * 4 + k % 4;
  }

  DEVICE f32 at(u32 plane, u32 line, u32 k) const { return number(read(data, index(plane, line, k))); }
};

// When scales are applied: never; to the values, on their way into shared memory; or to each k-tile's sums.
enum class Scaling { none, values, sums };

// A block, which shares a scale and a zero point, is LINES lines by DEPTH.
template <class Stored, Scaling SCALING, class Scales, int LINES, int DEPTH> struct Operand {
  static constexpr int RUN = 8;
  static constexpr bool SCALES_SUMS = SCALING == Scaling::sums;

  Stored stored;
  Scales scales;
  Matrix<u4, Order::across_k> zeros;  // Only scaled values have them.

  // Copy in a k-tile, with zeros from line `lines` and from `depth` on. Threads take runs along k in turn.
  // `line_of(i)` is the line that goes to the panel's ith.
  template <int THREADS, class T, int SPAN, int K, class Line>
  DEVICE void fill(Panel<T, SPAN, K, true>& panel, u32 plane, Line line_of, int lines, int k, int depth,
                   int thread) const {
    static_assert(K % RUN == 0 && (SCALING == Scaling::none || DEPTH % K == 0), "a k-tile lies in one block");
    ROLLED for (u32 run = thread; run < SPAN * (K / RUN); run += THREADS) {
      const int place = run / (K / RUN), start = run % (K / RUN) * RUN;
      const int count = place < lines ? least(depth - k - start, RUN) : 0;
      Vector<T, RUN> values{};
      if (count > 0) values = load<T>(plane, line_of(place), k + start, count);
      write_vector(panel.elements.items, panel.index(place, start), values);
    }
  }

  // The scales of the same k-tile's sums.
  template <int THREADS, int SPAN, class Line>
  DEVICE void fill_scales(f32 (&to)[SPAN], u32 plane, Line line_of, int lines, int k, int thread) const {
    ROLLED for (int place = thread; place < SPAN; place += THREADS)
      to[place] = place < lines ? scales.at(plane, u32(line_of(place)) / LINES, u32(k) / DEPTH) : 0;
  }

  template <class T> DEVICE Vector<T, RUN> load(u32 plane, u32 line, u32 k, int count) const {
    const i64 first = stored.index(plane, line, k);
    f32 scale = 1, zero = 0;
    if constexpr (SCALING == Scaling::values) {
      scale = scales.at(plane, line / LINES, k / DEPTH);
      zero = zeros.at(plane, line / LINES, k / DEPTH);
    }
    const auto value = [&](int i) {
      const auto element = read(stored.data, first + i);
      if constexpr (SCALING == Scaling::values) return convert<T>((f32(number(element)) - zero) * scale);
      else return convert<T>(element);
    };
    // Past the count it reads the last element again, since loads in branches would wait for each other.
    Vector<T, RUN> values{};
    UNROLLED for (int i = 0; i < RUN; ++i) {
      const T own = value(least(i, count - 1));
      values.items[i] = i < count ? own : T{};
    }
    return values;
  }
};

}  // namespace tiles
