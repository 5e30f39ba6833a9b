// The end of every kernel: a finished sum goes through the epilogue, and into the output.
#pragma once
#include "convert.h"
#include "epilogues.h"

namespace tiles {

// The output, or a d. Its layout is an argument, so that one binary serves them all.
struct View {
  void* data;
  i64 ld, stride;
  Layout layout;

  template <class T> DEVICE T* at(u32 plane, int row, int column) const {
    const i64 down = layout == Layout::row ? ld : layout == Layout::col || layout == Layout::per_row;
    const i64 across = layout == Layout::col ? ld : layout == Layout::row || layout == Layout::per_col;
    return static_cast<T*>(data) + (plane * stride + row * down + column * across);
  }
};

// The type that an epilogue works in, given that of its scalars. Integers wrap.
template <class Scalar> struct Arithmetic : Is<Scalar> {};
template <> struct Arithmetic<f16> : Is<f32> {};
template <> struct Arithmetic<i32> : Is<u32> {};

template <Epilogue EPILOGUE_NAME, class Scalar, class D, class Out> struct Output {
  Scalar alpha, beta;
  View views[1 + DS<EPILOGUE_NAME>];  // The output, then the ds.

  DEVICE bool is_row_major() const { return views[0].layout == Layout::row; }

  template <bool ATOMIC, class Acc> DEVICE void store(u32 plane, int row, int column, Acc acc) const {
    using T = typename Arithmetic<Scalar>::Type;
    const auto d = [&](int i) { return convert<T>(*views[1 + i].template at<D>(plane, row, column)); };
    const T value = apply<EPILOGUE_NAME>(convert<T>(acc), convert<T>(alpha), convert<T>(beta), d);
    const Out result = convert<Out>(value);
    Out* place = views[0].template at<Out>(plane, row, column);
    if constexpr (ATOMIC) device::atomic_add(place, result);
    else *place = result;
  }
};

}  // namespace tiles
