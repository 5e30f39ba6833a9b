// Sums k row-major partitions in ascending order, and applies an epilogue. With one partition, it is the
// stand-alone epilogue.
#pragma once
#include "memory.h"
#include "output.h"

namespace tiles {

template <class A, class Acc, class Result, int M, int N, int BLOCK> struct Reduce {
  static constexpr int THREADS = BLOCK, WIDTH = VECTOR_BITS / BITS<A>, VECTORS = N / WIDTH;
  static_assert(N % WIDTH == 0, "a tile's row is a whole number of vectors");

  struct Arguments {
    Input<A> a;  // Its stride steps through one batch's partitions, then through the next's.
    i32 m, n, k;
    Result output;
  };

  struct Shared {};

  // Blocks count through columns, rows and batches. Threads take the tile's vectors in turn.
  static DEVICE void run(const Arguments& given, Shared&, u32 block, u32 thread) {
    const u32 across = cdiv(given.n, N), down = cdiv(given.m, M), batch = block / across / down;
    const int top = block / across % down * M, left = block % across * N;
    ROLLED for (u32 vector = thread; vector < M * VECTORS; vector += THREADS) {
      const int row = vector / VECTORS, column = vector % VECTORS * WIDTH;
      const int count = least(given.n - left - column, WIDTH);
      if (row < given.m - top && count > 0) finish(given, batch, top + row, left + column, count);
    }
  }

  static DEVICE void finish(const Arguments& given, u32 batch, int row, int column, int count) {
    const Input<A>& a = given.a;
    Acc sums[WIDTH]{};
    i64 from = i64(batch) * given.k * a.stride + row * a.ld + column;
    ROLLED for (int partition = 0; partition < given.k; ++partition, from += a.stride) {
      const Vector<A, WIDTH> values = load(a.data, from, count);
      UNROLLED for (int i = 0; i < WIDTH; ++i)
        sums[i] = convert<Acc>(number(sums[i]) + number(values.items[i]));
    }
    UNROLLED for (int i = 0; i < WIDTH; ++i)
      if (i < count) given.output.template store<false>(batch, row, column + i, sums[i]);
  }

  static DEVICE Vector<A, WIDTH> load(const A* data, i64 from, int count) {
    if (count == WIDTH && starts_vector<WIDTH>(data, from)) return read_vector<WIDTH>(data, from);
    Vector<A, WIDTH> values{};
    UNROLLED for (int i = 0; i < WIDTH; ++i)
      if (i < count) values.items[i] = data[from + i];
    return values;
  }
};

}  // namespace tiles
