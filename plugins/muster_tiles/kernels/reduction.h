// The reductions other than a sum, over k row-major partitions. A thread follows one element through them all.
#pragma once
#include "convert.h"

namespace tiles {

// NVRTC lacks the builtin.
#if defined(__CUDA_ARCH__)
DEVICE f32 square_root(f32 x) { return sqrtf(x); }
#else
DEVICE f32 square_root(f32 x) { return __builtin_sqrtf(x); }
#endif

enum class Combine { mean, norm2, max, min, amax };

// It stores the value, the first partition that holds an extreme, or both.
template <Combine HOW, class A, class Out, bool VALUE, bool INDEX, int M, int N, int BLOCK> struct Reduction {
  static constexpr int THREADS = BLOCK;
  static constexpr bool DYNAMIC_SHARED = false;

  template <class T> struct Result {
    T* data;
    i64 ld, stride;

    DEVICE T& at(u32 batch, u32 row, u32 column) const { return data[batch * stride + row * ld + column]; }
  };

  struct Arguments {
    Input<A> a;  // Its stride steps through one batch's partitions, then through the next's.
    Result<Out> values;
    Result<i32> indices;
    i32 m, n, k;
  };

  struct Shared {};

  struct Found {
    f32 value;
    i32 index;
  };

  // Blocks count through columns, rows and batches.
  static DEVICE void run(const Arguments& given, Shared&, u32 block, u32 thread) {
    const u32 across = cdiv(given.n, N), down = cdiv(given.m, M), batch = block / across / down;
    const u32 top = block / across % down * M, left = block % across * N;
    ROLLED for (u32 element = thread; element < M * N; element += THREADS) {
      const u32 row = top + element / N, column = left + element % N;
      if (row >= u32(given.m) || column >= u32(given.n)) continue;
      const Input<A>& a = given.a;
      const A* first = a.data + i64(batch) * given.k * a.stride + row * a.ld + column;
      const Found found = combine(first, a.stride, given.k);
      if constexpr (VALUE) given.values.at(batch, row, column) = convert<Out>(found.value);
      if constexpr (INDEX) given.indices.at(batch, row, column) = found.index;
    }
  }

  static DEVICE Found combine(const A* from, i64 step, int count) {
    Found found{term(*from), 0};
    for (int partition = 1; partition < count; ++partition) {
      const f32 x = term(from[partition * step]);
      if constexpr (HOW == Combine::mean || HOW == Combine::norm2) found.value += x;
      else if (HOW == Combine::min ? x < found.value : x > found.value) found = {x, partition};
    }
    if constexpr (HOW == Combine::mean) found.value /= f32(count);
    if constexpr (HOW == Combine::norm2) found.value = square_root(found.value);
    return found;
  }

  static DEVICE f32 term(A element) {
    const f32 x = number(element);
    return HOW == Combine::norm2 ? x * x : HOW == Combine::amax && x < 0 ? -x : x;
  }
};

}  // namespace tiles
