// The end of every kernel: a finished sum goes through the epilogue, and into the output.
#pragma once
#include "convert.h"
#include "epilogues.h"

namespace tiles {

// `count` neighbours in one row.
struct Run {
  u32 plane;
  int row, column, count;
};

// The output, or a d. Its layout is an argument, so that one binary serves them all.
struct View {
  void* data;
  i64 ld, stride;
  Layout layout;

  DEVICE i64 down() const {
    return layout == Layout::row ? ld : layout == Layout::col || layout == Layout::per_row;
  }

  DEVICE i64 across() const {
    return layout == Layout::col ? ld : layout == Layout::row || layout == Layout::per_col;
  }

  template <class T> DEVICE T* at(u32 plane, int row, int column) const {
    return static_cast<T*>(data) + (plane * stride + row * down() + column * across());
  }

  template <class T> DEVICE T* at(Run run) const { return at<T>(run.plane, run.row, run.column); }
};

// The type that an epilogue works in, given that of its scalars. Integers wrap.
template <class Scalar> struct Arithmetic : Is<Scalar> {};
template <> struct Arithmetic<f16> : Is<f32> {};
template <> struct Arithmetic<i32> : Is<u32> {};

template <Epilogue EPILOGUE_NAME, class Scalar, class D, class Out> struct Output {
  static constexpr int INPUTS = DS<EPILOGUE_NAME>, RUN = VECTOR_BITS / BITS<Out>;
  using T = typename Arithmetic<Scalar>::Type;

  Scalar alpha, beta;
  View views[1 + INPUTS];  // The output, then the ds.

  DEVICE bool is_row_major() const { return views[0].layout == Layout::row; }

  // `d(i)` reads this element of the ith d.
  template <class Acc, class Read> DEVICE Out finish(Acc acc, Read d) const {
    const auto widened = [&](int i) { return convert<T>(d(i)); };
    return convert<Out>(apply<EPILOGUE_NAME>(convert<T>(acc), convert<T>(alpha), convert<T>(beta), widened));
  }

  template <bool ATOMIC, class Acc> DEVICE void store(u32 plane, int row, int column, Acc acc) const {
    const Out result = finish(acc, [&](int i) { return *views[1 + i].template at<D>(plane, row, column); });
    Out* place = views[0].template at<Out>(plane, row, column);
    if constexpr (ATOMIC) device::atomic_add(place, result);
    else *place = result;
  }

  // A run of up to N takes two calls, so that other work can hide the wait for its ds.
  // With WHOLE, the caller promises that it is an aligned vector in every view.
  template <int N> struct Ds { Vector<D, N> values[INPUTS ? INPUTS : 1]; };

  template <int N, bool WHOLE> DEVICE Ds<N> fetch(Run run) const {
    Ds<N> ds{};
    if (EPILOGUE_NAME == Epilogue::linear_combination && convert<T>(beta) == T{}) return ds;
    UNROLLED for (int i = 0; i < INPUTS; ++i) {
      const D* from = views[1 + i].template at<D>(run);
      ds.values[i] = WHOLE ? read_vector<N>(from, 0) : gather<N>(from, views[1 + i].across(), run.count);
    }
    return ds;
  }

  template <bool WHOLE, class Acc, int N>
  DEVICE void store_run(Run run, const Vector<Acc, N>& sums, const Ds<N>& ds) const {
    Vector<Out, N> results;
    UNROLLED for (int j = 0; j < N; ++j)
      results.items[j] = finish(sums.items[j], [&](int i) { return ds.values[i].items[j]; });
    Out* to = views[0].template at<Out>(run);
    if constexpr (WHOLE) write_vector(to, 0, results);
    else scatter(to, views[0].across(), run.count, results);
  }
};

}  // namespace tiles
