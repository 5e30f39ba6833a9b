// Sums k row-major partitions, and applies an epilogue. With one partition, it is the stand-alone epilogue.
// The order is fixed: each of WAYS threads sums every WAYSth partition, then their sums are added in turn.
#pragma once
#include "memory.h"
#include "output.h"

namespace tiles {

template <class A, class Acc, class Result, int M, int N, int WAYS, int BLOCK> struct Reduce {
  static constexpr int WIDTH = VECTOR_BITS / BITS<A>, VECTORS = N / WIDTH, RUNS = M * VECTORS;
  static constexpr int THREADS = BLOCK, AHEAD = 4;  // A thread asks for AHEAD partitions at once.
  static constexpr bool DYNAMIC_SHARED = false;
  static_assert(N % WIDTH == 0, "a tile's row is a whole number of vectors");

  struct Arguments {
    Input<A> a;  // Its stride steps through one batch's partitions, then through the next's.
    i32 m, n, k;
    Result output;
  };

  using Sums = Vector<Acc, WIDTH>;

  struct Shared {
    Sums partial[WAYS][WAYS > 1 ? RUNS : 1];
  };

  // Blocks count through columns, rows and batches. Threads take the tile's vectors in turn.
  static DEVICE void run(const Arguments& given, Shared& shared, u32 block, u32 thread) {
    const u32 across = cdiv(given.n, N), down = cdiv(given.m, M), batch = block / across / down;
    const int top = block / across % down * M, left = block % across * N;
    const auto run_at = [&](u32 index) -> Run {
      const int row = index / VECTORS, column = index % VECTORS * WIDTH;
      const int count = row < given.m - top ? least(given.n - left - column, WIDTH) : 0;
      return count > 0 ? Run{batch, top + row, left + column, count} : Run{};
    };

    if constexpr (WAYS > 1) {
      ROLLED for (u32 share = thread; share < WAYS * RUNS; share += THREADS)
        if (const Run run = run_at(share % RUNS); run.count)
          shared.partial[share / RUNS][share % RUNS] = sum(given, run, share / RUNS);
      device::barrier();
    }
    ROLLED for (u32 index = thread; index < RUNS; index += THREADS) {
      const Run run = run_at(index);
      if (!run.count) continue;
      const auto ds = given.output.template fetch<WIDTH, false>(run);
      Sums sums{};
      if constexpr (WAYS == 1) sums = sum(given, run, 0);
      else UNROLLED for (int way = 0; way < WAYS; ++way) add(sums, shared.partial[way][index]);
      given.output.template store_run<false>(run, sums, ds);
    }
  }

  static DEVICE Sums sum(const Arguments& given, Run run, int way) {
    const Input<A>& a = given.a;
    const i64 step = WAYS * a.stride;
    const A* from = a.data + (i64(run.plane) * given.k + way) * a.stride + run.row * a.ld + run.column;
    int left = cdiv(given.k - way, WAYS);
    Sums sums{};
    if (run.count == WIDTH && starts_vector<WIDTH>(from, 0) && step % WIDTH == 0) {
      ROLLED for (; left >= AHEAD; left -= AHEAD, from += AHEAD * step) {
        Vector<A, WIDTH> values[AHEAD];
        UNROLLED for (int i = 0; i < AHEAD; ++i) values[i] = read_vector<WIDTH>(from, i * step);
        UNROLLED for (int i = 0; i < AHEAD; ++i) add(sums, values[i]);
      }
    }
    ROLLED for (; left > 0; --left, from += step) add(sums, gather<WIDTH>(from, 1, run.count));
    return sums;
  }

  template <class T> static DEVICE void add(Sums& sums, const Vector<T, WIDTH>& values) {
    UNROLLED for (int i = 0; i < WIDTH; ++i)
      sums.items[i] = convert<Acc>(number(sums.items[i]) + number(values.items[i]));
  }
};

}  // namespace tiles
